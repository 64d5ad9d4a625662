//! What a thread runs: its function, and the steps that the layer above adds around that.
//!
//! For a pthread these are `start_routine` and `arg`, and the libc has no layer above.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;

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

/// Room in a thread's record for the stand-in's own use, until the thread is freed.
pub(crate) type Notes = MaybeUninit<[usize; 8]>;

/// What a new thread does at each [phase](crate::raw::Phase), besides the steps in `run.rs`. The Rust
/// API's are in `runtime/life.rs`, and the stand-in has next to none. None of them may panic.
///
/// # Safety
///
/// Each is called on that thread, at most once and in this order, with the pointer that its creator gave.
pub(crate) trait Life {
    /// Before the gate. The thread can use the libc, but signals are still blocked.
    unsafe fn initialized(_: NonNull<Self>, _tid: u32, _mapping: &StackLayout) {}

    /// Just before its function. Not for a thread that is cancelled at the gate.
    unsafe fn runnable(_: NonNull<Self>) {}

    /// Before its destructors. If `pthread_exit` ended it, its frames may not have unwound.
    unsafe fn exiting(_: NonNull<Self>) {}

    /// After its destructors. It must not allocate, free or run the program's code.
    unsafe fn zombie(this: NonNull<Self>);
}
