//! The calling thread's handle.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr;

use super::identity::{Inner, Thread};
use super::{attach, fork};
use crate::glibc::LazyKey;

thread_local! {
    /// Kept alive by the slot for a thread of ours, and by [`EXIT`] for any other. It has no
    /// destructor, so it works inside the others'.
    static CURRENT: Cell<*const Inner> = const { Cell::new(ptr::null()) };
}

/// A key, since key destructors run after those of thread-locals, which may use the handle.
static EXIT: LazyKey = LazyKey::new(Some(on_exit));

/// The calling thread, whoever made it.
///
/// On a thread that rawthread did not make, the first call allocates, so a global allocator must not
/// be the one to make it.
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

pub(super) fn is(thread: &Inner) -> bool {
    ptr::eq(CURRENT.get(), thread)
}

/// Called by a new thread of ours.
///
/// # Safety
///
/// `thread` is from [`Thread::as_ptr`], and lives until the calling thread is gone.
pub(super) unsafe fn enter(thread: *const Inner) {
    CURRENT.set(thread);
}

/// Whether [`on_exit`] will run for the calling thread.
pub(super) fn exit_is_followed() -> bool {
    !EXIT.value().is_null()
}

#[cold]
fn adopt() -> Thread {
    let thread = Thread::adopted();
    CURRENT.set(thread.clone().into_raw());
    // Without memory for either of these, the handle misses a fork, or the thread's end.
    let _ = fork::follow();
    // SAFETY: `on_exit` expects this pointer.
    let _ = unsafe { EXIT.set(CURRENT.get().cast()) };
    thread
}

unsafe extern "C" fn on_exit(inner: *mut c_void) {
    // SAFETY: this is the count that `adopt` took.
    let thread = unsafe { Thread::from_raw(inner.cast()) };
    attach::detach_at_exit(&thread);
    let _ = thread.inner().handshake.finish();
    CURRENT.set(ptr::null());
}
