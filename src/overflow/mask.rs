//! Lets a fault reach the handler on a thread that blocks every signal, as all do in a program that
//! reads its signals with `sigwait` or `signalfd`. The kernel kills a process whose fault is blocked.

#![allow(unsafe_code)]

use std::cell::Cell;

use linux_raw_sys::general::{__NR_rt_sigprocmask, SIG_UNBLOCK};

use crate::raw::{SignalSet, syscall};

const FAULTS: SignalSet = SignalSet::EMPTY.with(libc::SIGSEGV);

thread_local! {
    /// Whether `SIGSEGV` was open when we last looked. Looking takes a system call, so we then stop.
    static IS_OPEN: Cell<bool> = const { Cell::new(false) };
}

/// Blocks `SIGSEGV` again when dropped.
pub(super) struct FaultsUnblocked(());

impl FaultsUnblocked {
    /// `None` if it was not blocked.
    #[inline]
    pub(super) fn new() -> Option<Self> {
        if IS_OPEN.replace(true) { None } else { Self::unblock() }
    }

    fn unblock() -> Option<Self> {
        let (faults, mut before) = (FAULTS, SignalSet::EMPTY);
        let (new, old) = (&raw const faults as usize, &raw mut before as usize);
        // SAFETY: both sets are of the size given, and our handler is sound on any thread.
        let _ = unsafe {
            syscall(__NR_rt_sigprocmask, [SIG_UNBLOCK as usize, new, old, size_of::<SignalSet>()])
        };
        before.contains(libc::SIGSEGV).then(|| Self(()))
    }
}

impl Drop for FaultsUnblocked {
    fn drop(&mut self) {
        IS_OPEN.set(false);
        let _ = FAULTS.block();
    }
}
