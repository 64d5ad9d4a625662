//! What the creator hands to the child.

use std::ffi::c_void;
use std::ptr::NonNull;

use super::identity::{Inner, Thread};
use super::options::Options;
use super::packet::Main;
use crate::glibc::Glibc;
use crate::overflow::SignalStack;
use crate::raw::SignalSet;

pub(super) struct Launch {
    pub(super) setup: Setup,
    pub(super) main: Main,
}

/// The part that the child reads before the gate.
#[derive(Clone, Copy)]
pub(super) struct Setup {
    pub(super) thread: *const Inner,
    pub(super) glibc: &'static Glibc,
    pub(super) signal_stack: SignalStack,
    pub(super) mask: SignalSet,
    pub(super) reset_float_state: bool,
}

/// A launch that the child may be reading, but does not own. Dropping it drops the closure.
pub(super) struct Pending(NonNull<Launch>);

// SAFETY: the closure is `Send`, and nothing reaches it through a shared reference.
unsafe impl Send for Pending {}
// SAFETY: as above.
unsafe impl Sync for Pending {}

impl Pending {
    pub(super) fn new(
        thread: &Thread,
        glibc: &'static Glibc,
        options: &Options,
        signal_stack: SignalStack,
        main: Main,
    ) -> Self {
        let (thread, reset_float_state) = (thread.as_ptr(), options.reset_float_state);
        let setup =
            Setup { thread, glibc, signal_stack, mask: SignalSet::EMPTY, reset_float_state };
        Self(NonNull::from(Box::leak(Box::new(Launch { setup, main }))))
    }

    /// The argument of the entry function, for a thread that is to run with `mask`.
    ///
    /// # Safety
    ///
    /// There is no child yet.
    pub(super) unsafe fn argument(&self, mask: SignalSet) -> *mut c_void {
        // SAFETY: so no one else has the launch.
        unsafe { (*self.0.as_ptr()).setup.mask = mask };
        self.0.as_ptr().cast()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and there is no child, or it is gone without having run.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
