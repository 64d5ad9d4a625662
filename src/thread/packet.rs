//! Carries a closure to its thread, and its result back.

use std::any::Any;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::Result;

use super::hooks;
use super::running::Running;
use crate::overflow::{self, Watch};

/// All that a thread runs of its owner's code, with the types erased. It catches their panics; one
/// from dropping a result that a hook's panic replaces aborts the process.
pub(super) type Main = Box<dyn FnOnce() + Send>;

/// Where the result waits. The thread and its handle each hold it.
pub(super) struct Packet<T> {
    result: Mutex<Option<Result<T>>>,
    scope: Option<Arc<Running>>,
}

/// Wraps `f` so that it leaves its result in the packet.
///
/// # Safety
///
/// What `f` and `T` borrow outlives both halves.
pub(super) unsafe fn wrap<F, T>(f: F, scope: Option<Arc<Running>>) -> (Main, Arc<Packet<T>>)
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    scope.iter().for_each(|scope| scope.one_more());
    let packet = Arc::new(Packet { result: Mutex::new(None), scope });
    let theirs = Arc::clone(&packet);
    let main: Box<dyn FnOnce() + Send + '_> = Box::new(move || {
        let mut hooks = hooks::Entered::default();
        let result = catch_unwind(AssertUnwindSafe(|| {
            hooks.enter();
            __rust_begin_short_backtrace(f)
        }));
        // What follows, from hooks to destructors, has nowhere to unwind to.
        Watch::with(Watch::stop_delivery);
        theirs.put(result, hooks.leave());
    });
    // SAFETY: only the lifetime changes, and the caller vouches for that.
    (unsafe { mem::transmute::<Box<dyn FnOnce() + Send + '_>, Main>(main) }, packet)
}

/// A panic's short backtrace ends at a frame of this name.
#[inline(never)]
fn __rust_begin_short_backtrace<T>(f: impl FnOnce() -> T) -> T {
    let result = f();
    // Keeps the call from becoming a jump.
    std::hint::black_box(());
    result
}

impl<T> Packet<T> {
    fn put(&self, result: Result<T>, hook_panic: Option<Box<dyn Any + Send>>) {
        let mut slot = self.result.lock().unwrap_or_else(PoisonError::into_inner);
        if let (Ok(_), Some(payload)) = (slot.insert(result), hook_panic) {
            *slot = Some(Err(payload));
        }
    }

    /// The result, once the thread has been joined.
    pub(super) fn take(&self) -> Result<T> {
        let result = self.result.lock().unwrap_or_else(PoisonError::into_inner).take();
        result.expect("a thread leaves a result before it exits")
    }
}

impl<T> Drop for Packet<T> {
    fn drop(&mut self) {
        let result = self.result.get_mut().unwrap_or_else(PoisonError::into_inner);
        let unseen_panic = matches!(result, Some(Err(_)));
        // The scope must not end before what the result borrows is let go, even by unwinding.
        if catch_unwind(AssertUnwindSafe(|| overflow::critical(|| *result = None))).is_err() {
            eprintln!("fatal: a thread's result panicked when it was dropped");
            std::process::abort();
        }
        if let Some(scope) = &self.scope {
            scope.result_dropped(unseen_panic);
        }
    }
}
