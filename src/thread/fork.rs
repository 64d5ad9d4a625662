//! State that does not outlive a `fork`.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Tells this process from the one that it was forked from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Generation(pub(super) u32);

static FORKS: AtomicU32 = AtomicU32::new(0);

impl Generation {
    pub(super) fn current() -> Self {
        Self(FORKS.load(Relaxed))
    }

    pub(super) fn is_current(self) -> bool {
        self == Self::current()
    }

    pub(super) fn advance() {
        FORKS.fetch_add(1, Relaxed);
    }
}

/// A mutex that the child of a fork replaces, since a thread that is not there may hold it.
///
/// So `fork` need not take our locks, and cannot deadlock on them.
pub(super) struct ForkLocal<T>(UnsafeCell<Mutex<T>>);

// SAFETY: it is a mutex, except in `replace`, when there is no other thread.
unsafe impl<T: Send> Sync for ForkLocal<T> {}

impl<T> ForkLocal<T> {
    pub(super) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(Mutex::new(value)))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        // SAFETY: `replace` is never called while a reference is in use.
        unsafe { &*self.0.get() }.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Puts in `value`, unlocked, and forgets the old one.
    ///
    /// # Safety
    ///
    /// The caller is the only thread, and does not hold the lock.
    pub(super) unsafe fn replace(&self, value: T) {
        // SAFETY: passed on to the caller.
        unsafe { self.0.get().write(Mutex::new(value)) }
    }
}
