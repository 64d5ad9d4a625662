//! Keeping signal handlers away from a thread that is being cloned, or that others are waiting on.
//!
//! glibc does so around `create_thread`, in `nptl/pthread_create.c`.

#![allow(unsafe_code)]

use crate::raw::SignalSet;

/// Restores the caller's signal mask when dropped.
///
/// A collector stops threads by a signal, wherever they are, and waits until all have answered. So a
/// thread that holds signals back must not wait for any lock that a stopped thread may have, malloc's
/// above all.
pub(crate) struct HeldSignals {
    #[cfg_attr(not(any(target_env = "musl", feature = "pthread-fallback")), allow(dead_code))]
    held: SignalSet,
    before: SignalSet,
    /// The mask that the new thread is to have once it is through the gate.
    pub(crate) for_child: SignalSet,
}

impl HeldSignals {
    /// Unless the child has a mask of its own, it gets the one that the caller had.
    pub(crate) fn hold(held: SignalSet, for_child: Option<SignalSet>) -> Self {
        let before = held.block();
        Self { held, before, for_child: for_child.unwrap_or(before) }
    }

    /// Lets the signals in while `f` runs.
    #[cfg(any(target_env = "musl", feature = "pthread-fallback"))]
    pub(super) fn released<T>(&self, f: impl FnOnce() -> T) -> T {
        drop(Self { ..*self });
        let result = f();
        let _ = self.held.block();
        result
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        // SAFETY: this is the mask that the thread had.
        unsafe { self.before.set_mask() };
    }
}
