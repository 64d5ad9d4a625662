//! What a thread runs, and whom it tells how far it has come.

use std::ffi::c_void;
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;

use crate::host::Area;
use crate::raw::StackLayout;
use crate::raw::arch::Unwinding;

/// A function and its argument. It is run once, or else discarded once, when it is dropped.
pub(crate) struct Launch {
    run: Unwinding,
    discard: unsafe fn(*mut c_void),
    argument: *mut c_void,
}

// SAFETY: it may be run or discarded on any thread, and neither is done through a shared reference.
unsafe impl Send for Launch {}
// SAFETY: as above.
unsafe impl Sync for Launch {}

impl Launch {
    /// # Safety
    ///
    /// One call of either function with `argument` is sound, on any thread. `run` does not panic.
    pub(crate) unsafe fn new(
        run: Unwinding,
        discard: unsafe fn(*mut c_void),
        argument: *mut c_void,
    ) -> Self {
        Self { run, discard, argument }
    }

    /// A copy that does nothing unless it is dropped on purpose, in place of this one.
    pub(super) fn copy(&self) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self { ..*self })
    }

    /// Gives up the right to discard, for the one call of the function.
    pub(super) fn into_call(self) -> (Unwinding, *mut c_void) {
        let call = (self.run, self.argument);
        mem::forget(self);
        call
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        // SAFETY: the function has not been run, since `into_call` forgets the launch.
        unsafe { (self.discard)(self.argument) }
    }
}

/// Is told of each [phase](crate::raw::Phase) of a thread, just before the thread reaches it.
#[derive(Clone, Copy)]
pub(crate) struct Observer {
    pub(crate) events: &'static Events,
    /// The first argument of each event.
    pub(crate) context: *const c_void,
}

/// Room in a thread's record for its observer's own use, until the thread is freed.
pub(crate) type Notes = MaybeUninit<[usize; 8]>;

/// None of these may panic.
pub(crate) struct Events {
    /// On the creator, once there is a stack. A later step may fail, and then the child's events never come.
    pub(crate) allocated: unsafe fn(*const c_void, stack: &StackLayout),
    /// On the creator, just before `clone`. The thread area is built, and a `setuid` waits for it.
    pub(crate) built: unsafe fn(*const c_void, Area, stack: &StackLayout, NonNull<Notes>),
    /// On the child, before the gate. It can use the libc, but signals are still blocked.
    pub(crate) initialized: unsafe fn(*const c_void, tid: u32, mapping: &StackLayout),
    /// On the child, just before its function. Not for a thread that is cancelled at the gate.
    pub(crate) runnable: unsafe fn(*const c_void),
    /// On the child, before its destructors. If `pthread_exit` ended it, its frames may not have unwound.
    pub(crate) exiting: unsafe fn(*const c_void),
    /// On the child, after its destructors. It must not allocate, free or run the program's code.
    pub(crate) zombie: unsafe fn(*const c_void),
}
