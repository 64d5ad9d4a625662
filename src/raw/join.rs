//! Waiting until a thread is gone.

use core::hint::spin_loop;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::time::Duration;

use super::arch;
use super::futex::{self, Kind};

/// The word that the kernel clears, through [`CHILD_CLEARTID`](super::CloneFlags::CHILD_CLEARTID),
/// once a thread will never touch its stack again.
///
/// The thread itself cannot give that news: it would still be standing on the stack.
#[derive(Debug)]
#[repr(transparent)]
pub struct JoinWord(AtomicU32);

impl JoinWord {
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

    /// Waits until the thread is gone. It spins first, for about 30 µs, if that has paid off lately.
    pub fn wait(&self) {
        if !self.is_clear() {
            self.spin();
        }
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

    /// A spin saves a sleep and a wake-up when the thread is about to end on another CPU. It is
    /// pure loss when the thread runs long or needs this CPU, so each miss doubles the number of
    /// joins that go straight to sleep, up to `MOST_SKIPPED`.
    fn spin(&self) {
        const NANOSECONDS: u64 = 30_000;
        const MOST_SKIPPED: u32 = 255;
        // Hints for the whole process: a lost update costs one spin more or less.
        static TO_SKIP: AtomicU32 = AtomicU32::new(0);
        static PENALTY: AtomicU32 = AtomicU32::new(0);

        if let Some(left) = TO_SKIP.load(Relaxed).checked_sub(1) {
            return TO_SKIP.store(left, Relaxed);
        }
        // SAFETY: the routine only reads a counter.
        let now = || unsafe { arch::rough_nanoseconds() };
        let (start, penalty) = (now(), PENALTY.load(Relaxed));
        while now().wrapping_sub(start) < NANOSECONDS {
            if self.is_clear() {
                return PENALTY.store(penalty / 2, Relaxed);
            }
            spin_loop();
        }
        TO_SKIP.store(penalty, Relaxed);
        PENALTY.store((2 * penalty + 1).min(MOST_SKIPPED), Relaxed);
    }
}

impl Default for JoinWord {
    fn default() -> Self {
        Self::new()
    }
}
