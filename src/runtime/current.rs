//! The calling thread's handle.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr;

use super::identity::{Inner, Thread};
use super::state::State;
use crate::host::LazyKey;
use crate::process::Generation;
use crate::process::fork::{Registration, Reset};
use crate::raw::arch::Position;

thread_local! {
    /// Kept alive by the registry for a thread of ours, and by [`EXIT`] for any other. It has no
    /// destructor, so it works inside the others'.
    static CURRENT: Cell<*const Inner> = const { Cell::new(ptr::null()) };
    /// What [`on_exit`] is to do first.
    static AT_EXIT: Cell<Option<fn(&Thread)>> = const { Cell::new(None) };
    /// The blocking region that the thread is in, if it had no handle on the way in.
    pub(super) static REGION: Cell<Option<Region>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub(super) struct Region {
    pub(super) state: State,
    pub(super) position: Position,
}

/// A key, since key destructors run after those of thread-locals, which may use the handle.
static EXIT: LazyKey = LazyKey::new(Some(on_exit));

/// The calling thread, whoever made it.
///
/// A global allocator may call it, if the Rust release lets it call [`std::thread::current`].
pub fn current() -> Thread {
    existing().unwrap_or_else(adopt)
}

/// The calling thread, if it has a handle yet.
pub(super) fn existing() -> Option<Thread> {
    let inner = CURRENT.get();
    // SAFETY: the count that keeps `CURRENT` alive is only borrowed.
    (!inner.is_null())
        .then(|| Thread::clone(&ManuallyDrop::new(unsafe { Thread::from_raw(inner) })))
}

/// Like [`existing`], without counting a reference.
pub(super) fn with<T>(f: impl FnOnce(Option<&Inner>) -> T) -> T {
    // SAFETY: it lives until the thread exits, which is after `f` returns.
    f(unsafe { CURRENT.get().as_ref() })
}

/// Whether `thread` is the caller.
pub(crate) fn is_current(thread: &Thread) -> bool {
    ptr::eq(CURRENT.get(), thread.inner())
}

/// Called by a thread of ours: with its own at its start, and with null at its end.
///
/// # Safety
///
/// `thread` is from [`Thread::as_ptr`], and lives until the next call.
pub(super) unsafe fn set(thread: *const Inner) {
    CURRENT.set(thread);
}

/// Has `f` called when the calling thread, which is not one of ours, exits. False if it cannot be.
pub(super) fn at_exit(f: fn(&Thread)) -> bool {
    AT_EXIT.set(Some(f));
    !EXIT.value().is_null()
}

/// Keeps the handle of a thread that forks true in the child. This comes before any thread has one.
#[inline]
pub(super) fn follow_forks() {
    struct Survivor;
    impl Reset for Survivor {
        unsafe fn reset(&self, child: Generation) {
            with(|thread| {
                if let Some(thread) = thread {
                    thread.survive_fork(child);
                }
            });
        }
    }
    static REGISTRATION: Registration = Registration::new();
    REGISTRATION.ensure(&Survivor);
}

#[cold]
fn adopt() -> Thread {
    let thread = Thread::adopted();
    let inner = thread.inner();
    if let Some(region) = REGION.get() {
        inner.state.set(region.state);
        inner.position.set(&region.position);
        inner.safepoint.enter();
    }
    CURRENT.set(thread.clone().into_raw());
    follow_forks();
    // SAFETY: `on_exit` expects this pointer.
    if unsafe { EXIT.set(CURRENT.get().cast()) }.is_err() {
        // The handle will miss the thread's end, so its tid can never be trusted.
        inner.tid.end();
    }
    thread
}

unsafe extern "C" fn on_exit(inner: *mut c_void) {
    // SAFETY: this is the count that `adopt` took.
    let thread = unsafe { Thread::from_raw(inner.cast()) };
    // First, or a stop could take it for a live thread that is not attached.
    thread.inner().state.set(State::Zombie);
    if let Some(at_exit) = AT_EXIT.take() {
        at_exit(&thread);
    }
    thread.inner().tid.end();
    // A signal handler may have adopted a thread of ours that had not yet taken up its own handle.
    if is_current(&thread) {
        CURRENT.set(ptr::null());
    }
}
