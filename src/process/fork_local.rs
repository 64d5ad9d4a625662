//! A mutex that cannot deadlock across a `fork`.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use super::fork::{self, Generation, Registration, Reset};

/// A mutex that the child of a fork replaces, since a thread that is not there may hold it.
///
/// So `fork` need not take our locks. No thread forks while it holds one itself.
pub(crate) struct ForkLocal<T> {
    mutex: UnsafeCell<Mutex<T>>,
    in_child: fn(Option<T>) -> T,
    registration: Registration,
}

// SAFETY: it is a mutex, except in `reset`, when no other thread uses it.
unsafe impl<T: Send> Sync for ForkLocal<T> {}

impl<T: Send> ForkLocal<T> {
    /// `in_child` makes the child's value from the parent's, which it gets only if the fork found
    /// it unlocked, and so whole. It keeps to the rules of a [`Reset`].
    pub(crate) const fn new(value: T, in_child: fn(Option<T>) -> T) -> Self {
        Self {
            mutex: UnsafeCell::new(Mutex::new(value)),
            in_child,
            registration: Registration::new(),
        }
    }

    /// Does ahead the registration of the first [`lock`](Self::lock).
    #[inline]
    pub(crate) fn prepare(&'static self) {
        self.registration.ensure(self);
    }

    pub(crate) fn lock(&'static self) -> MutexGuard<'static, T> {
        self.prepare();
        fork::catch_up();
        // SAFETY: `reset` is never called while a reference is in use.
        unsafe { &*self.mutex.get() }.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Send> Reset for ForkLocal<T> {
    unsafe fn reset(&self, _: Generation) {
        let mutex = self.mutex.get();
        // SAFETY: no living thread holds the lock or is taking it. The old mutex is read out at
        // most once, and is then overwritten without being dropped.
        unsafe {
            let was_locked = matches!((*mutex).try_lock(), Err(TryLockError::WouldBlock));
            let old = (!was_locked).then(|| mutex.read().into_inner());
            let old = old.map(|old| old.unwrap_or_else(PoisonError::into_inner));
            mutex.write(Mutex::new((self.in_child)(old)));
        }
    }
}
