//! Waiting until a thread is gone.
//!
//! The kernel's side is `mm_release` in `kernel/fork.c`.

#![allow(unsafe_code)]

use core::hint::spin_loop;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Acquire;
use core::time::Duration;

use super::arch;
use super::futex::{self, Kind};
use super::spin_credit::SpinCredit;

/// The word that the kernel clears, through [`CHILD_CLEARTID`](super::CloneFlags::CHILD_CLEARTID),
/// once a thread will never touch its stack again.
///
/// The thread itself cannot give that news: it would still be standing on the stack.
#[derive(Debug)]
#[repr(transparent)]
pub struct TidWord(AtomicU32);

impl TidWord {
    /// A word that is not clear.
    pub const fn new() -> Self {
        Self(AtomicU32::new(u32::MAX))
    }

    /// The address to give to `clone`.
    pub const fn as_ptr(&self) -> *mut u32 {
        self.0.as_ptr()
    }

    /// Whether the thread is gone.
    pub fn is_clear(&self) -> bool {
        self.0.load(Acquire) == 0
    }

    /// Waits until the thread is gone. It spins first, for about 50 µs, if that has paid off lately.
    pub fn wait(&self) {
        spin_until(|| self.is_clear());
        while !self.is_clear() {
            self.sleep(None);
        }
    }

    /// Sleeps once, unless the thread is gone.
    pub(crate) fn sleep(&self, timeout: Option<Duration>) {
        match self.0.load(Acquire) {
            0 => {}
            // The kernel's wake is a shared one: a private wait would never see it.
            value => futex::wait(&self.0, value, Kind::Shared, timeout),
        }
    }
}

/// Spins until a thread `is_gone`, for some tens of microseconds at most, if that has paid off lately.
pub(crate) fn spin_until(is_gone: impl Fn() -> bool) {
    // Counted, not timed: a sandbox may forbid reading the time-stamp counter. The hint alone is
    // no measure, since it takes from 5 to 150 cycles, depending on the processor.
    const TURNS: u32 = 500;
    if !is_gone() && CREDIT.allows_a_spin() {
        CREDIT.record((0..TURNS).any(|_| {
            spin_loop();
            // SAFETY: it touches no memory.
            unsafe { arch::idle() };
            is_gone()
        }));
    }
}

static CREDIT: SpinCredit = SpinCredit::new();

impl Default for TidWord {
    fn default() -> Self {
        Self::new()
    }
}
