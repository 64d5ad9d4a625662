//! From a `pthread_t` to a thread that the stand-in made.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use libc::pthread_t;

use super::summary::Counted;
use crate::host::ControlBlocks;
use crate::native::{Lent, Notes};
use crate::process::Once;

/// A start routine of `pthread_create`.
pub type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;
/// A start routine of `thrd_create`.
pub type C11Routine = unsafe extern "C-unwind" fn(*mut c_void) -> c_int;

/// Set when the first thread is asked for. `None` inside if the libc was refused.
pub(super) static CONTROL_BLOCKS: Once<Option<ControlBlocks>> = Once::new();

/// `None` while no thread can be ours.
pub(super) fn prepared() -> Option<&'static ControlBlocks> {
    CONTROL_BLOCKS.get()?.as_ref()
}

/// A thread that the stand-in made. All that we know of it lies in its thread area.
#[derive(Clone, Copy)]
pub(super) struct Pthread {
    pub(super) control_blocks: &'static ControlBlocks,
    pub(super) id: pthread_t,
    pub(super) native: Lent,
}

impl Pthread {
    /// `None` for a thread that is not the stand-in's, such as the main thread.
    ///
    /// # Safety
    ///
    /// `id` is 0 or a thread of this process, which is not freed while the result is used.
    pub(super) unsafe fn find(id: pthread_t) -> Option<Self> {
        let control_blocks = prepared().filter(|_| id != 0)?;
        // SAFETY: only `create` marks a control block.
        let native = unsafe { Lent::of(control_blocks, control_blocks.marked_area(id)?) };
        Some(Self { control_blocks, id, native })
    }

    /// The calling thread, if it is ours.
    pub(super) fn current() -> Option<Self> {
        // SAFETY: a thread is not freed while it runs, and the result cannot go to another.
        unsafe { Self::find(libc::pthread_self()) }
    }

    /// `None` unless there is to be a summary.
    pub(super) fn counted(&self) -> Option<&Counted> {
        const { assert!(size_of::<Option<Counted>>() <= size_of::<Notes>()) };
        // SAFETY: `create` wrote the notes before the mark.
        unsafe { self.native.notes().cast::<Option<Counted>>().as_ref() }.as_ref()
    }
}
