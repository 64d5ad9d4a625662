//! The calling thread's signal mask.
//!
//! The kernel's side is `sigprocmask` in `kernel/signal.c`.

#![allow(unsafe_code)]

use linux_raw_sys::general::{
    __NR_rt_sigprocmask, SIG_BLOCK, SIG_SETMASK, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP,
};

use super::syscall;

/// A set of the kernel's 64 signals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct SignalSet(u64);

impl SignalSet {
    /// No signal.
    pub const EMPTY: Self = Self(0);

    /// Every signal.
    pub const ALL: Self = Self(u64::MAX);

    /// Every signal but those that a thread's own instructions raise.
    pub const ASYNCHRONOUS: Self = Self::ALL
        .without(SIGSEGV as i32)
        .without(SIGBUS as i32)
        .without(SIGFPE as i32)
        .without(SIGILL as i32)
        .without(SIGTRAP as i32)
        .without(SIGSYS as i32);

    /// This set and `signal`. A number outside 1 to 64 changes nothing.
    #[must_use]
    pub const fn with(self, signal: i32) -> Self {
        Self(self.0 | bit(signal))
    }

    /// This set less `signal`.
    #[must_use]
    pub const fn without(self, signal: i32) -> Self {
        Self(self.0 & !bit(signal))
    }

    /// The part of this set that is in `other` too.
    #[cfg(feature = "pthread-fallback")]
    pub(crate) const fn within(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Whether `signal` is in the set.
    pub const fn contains(self, signal: i32) -> bool {
        self.0 & bit(signal) != 0
    }

    /// Adds the set to the calling thread's mask, and returns the mask as it was.
    ///
    /// While glibc's signal 33 is blocked, `setuid` and its kin wait for this thread.
    #[must_use = "the old mask is needed to undo this"]
    pub fn block(self) -> Self {
        let mut old = Self::EMPTY;
        let arguments = [SIG_BLOCK as usize, &raw const self as usize, &raw mut old as usize, SIZE];
        // SAFETY: both sets are of the size given. With them the call cannot fail.
        let _ = unsafe { syscall(__NR_rt_sigprocmask, arguments) };
        old
    }

    /// Makes the set the calling thread's mask.
    ///
    /// # Safety
    ///
    /// The handlers that this lets in must be sound here. On a bare thread few are.
    pub unsafe fn set_mask(self) {
        let arguments = [SIG_SETMASK as usize, &raw const self as usize, 0, SIZE];
        // SAFETY: the set is of the size given, and the caller vouches for the handlers.
        let _ = unsafe { syscall(__NR_rt_sigprocmask, arguments) };
    }
}

const SIZE: usize = size_of::<SignalSet>();

const fn bit(signal: i32) -> u64 {
    match signal {
        1..=64 => 1 << (signal - 1),
        _ => 0,
    }
}
