//! Noticing a `fork`, and state that does not outlive one.

use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use crate::glibc;
use crate::raw::Errno;

/// How many forks lie between this process and the first.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// How many threads are inside `fork`. In a child it is not 0 until the child has started again.
static FORKING: AtomicU32 = AtomicU32::new(0);
/// The process that they are in.
static PARENT: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// The calling thread's share of `FORKING`.
    static OWN_FORKS: Cell<u32> = const { Cell::new(0) };
}

/// Has `fork` call us from now on. This comes before any use of a [`ForkLocal`]. Racing callers each
/// do it, which is harmless.
pub(super) fn follow() -> Result<(), Errno> {
    static DONE: AtomicBool = AtomicBool::new(false);
    extern "C" fn before() {
        // We may be inside another library's handler, in a child that forks again.
        catch_up();
        PARENT.store(std::process::id(), Relaxed);
        OWN_FORKS.set(OWN_FORKS.get() + 1);
        FORKING.fetch_add(1, Release);
    }
    extern "C" fn in_parent() {
        if let Some(rest) = OWN_FORKS.get().checked_sub(1) {
            OWN_FORKS.set(rest);
            FORKING.fetch_sub(1, Relaxed);
        }
    }
    if !DONE.load(Acquire) {
        glibc::pin_own_library();
        // SAFETY: the handlers take none of our locks, and never unwind.
        match unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) } {
            0 => DONE.store(true, Release),
            code => return Err(Errno::from_code(code)),
        }
    }
    Ok(())
}

/// Starts again, if the caller is the thread that forked and has not done so yet.
///
/// # Safety
///
/// The process is the child of a fork.
unsafe extern "C" fn in_child() {
    if OWN_FORKS.take() != 0 {
        let generation = Generation(FORKS.fetch_add(1, Relaxed) + 1);
        // SAFETY: any other thread is new, and `catch_up` keeps it from our state.
        unsafe { super::process::start_again(generation) };
        FORKING.store(0, Release);
    }
}

/// Another library's fork handler may run before ours, and spawn. So each use of our state first
/// looks whether it is in a child that has not started again.
#[inline]
fn catch_up() {
    while FORKING.load(Acquire) != 0 && std::process::id() != PARENT.load(Relaxed) {
        match OWN_FORKS.get() {
            0 => std::thread::yield_now(),
            // SAFETY: the process has another id than the one that forked.
            _ => unsafe { in_child() },
        }
    }
}

/// Tells this process from the one that it was forked from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Generation(pub(super) u32);

impl Generation {
    pub(super) fn current() -> Self {
        catch_up();
        Self(FORKS.load(Relaxed))
    }

    pub(super) fn is_current(self) -> bool {
        self == Self::current()
    }
}

/// A mutex that the child of a fork replaces, since a thread that is not there may hold it.
///
/// So `fork` need not take our locks, and cannot deadlock on them.
pub(super) struct ForkLocal<T>(UnsafeCell<Mutex<T>>);

// SAFETY: it is a mutex, except in `replace`, when no other thread uses it.
unsafe impl<T: Send> Sync for ForkLocal<T> {}

impl<T> ForkLocal<T> {
    pub(super) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(Mutex::new(value)))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        catch_up();
        // SAFETY: `replace` is never called while a reference is in use.
        unsafe { &*self.0.get() }.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// In the child of a fork, before [`replace`](Self::replace): whether the fork found it locked.
    pub(super) fn was_locked(&self) -> bool {
        // SAFETY: as in `lock`.
        matches!(unsafe { &*self.0.get() }.try_lock(), Err(TryLockError::WouldBlock))
    }

    /// Puts in `value`, unlocked, and forgets the old one.
    ///
    /// # Safety
    ///
    /// No living thread holds the lock or is taking it.
    pub(super) unsafe fn replace(&self, value: T) {
        // SAFETY: passed on to the caller.
        unsafe { self.0.get().write(Mutex::new(value)) }
    }
}
