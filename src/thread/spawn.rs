//! The creator's path.

use std::ptr::NonNull;
use std::sync::Arc;
use std::{io, mem};

use super::entry::{Launch, thread_entry};
use super::error::SpawnError;
use super::identity::Thread;
use super::native::Native;
use super::options::Options;
use super::packet::Main;
use super::running::Running;
use super::slot::Lease;
use super::{process, registry};
use crate::glibc::{self, Glibc};
use crate::raw::Step;

/// When the new thread may pass the gate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// As soon as it can.
    AtOnce,
    /// Not before [`Gated::start`].
    OnRequest,
}

/// Makes a kernel thread that will run `main`. On failure, each step undoes itself as it is dropped.
fn create_thread(
    options: &mut Options,
    scope: Option<Arc<Running>>,
    main: Main,
    start: Start,
) -> Result<Gated, SpawnError> {
    let stack = options.check()?;
    let glibc = Glibc::get()?;
    process::prepare()?;

    let mut slot = Lease::take(glibc, &stack, options.supplied_stack.as_mut())?;
    let layout = slot.layout();
    let thread = Thread::allocated(options, layout, scope);
    let mut launch = Launch::new(&thread, glibc, options, slot.signal_stack(), main);
    let registration = registry::add(&thread);
    if start == Start::AtOnce && options.schedule.is_inherited() {
        // The child will find the gate open, so neither of us makes a futex call.
        thread.inner().handshake.start();
    }

    let block = slot.build_control_block(&thread)?;
    let creator_mask = glibc::HELD_SIGNALS.block();
    launch.inherit_mask(creator_mask);
    let launch = Pending(NonNull::from(Box::leak(launch)));
    // SAFETY: signals are held. `Native` keeps the slot, and so the stack, until the thread is
    // gone, and `Gated` keeps the launch until the thread has passed the gate or is gone.
    let tid =
        unsafe { block.clone_thread(layout.usable(), thread_entry, launch.0.as_ptr().cast()) };
    // SAFETY: this is the mask that we had.
    unsafe { creator_mask.set_mask() };
    let tid = tid.map_err(|errno| Step::Clone.failed(errno))?;
    thread.inner().set_tid(tid);
    registration.keep();

    let gated = Gated { native: Some(Native::new(thread, slot)), launch: Some(launch) };
    options.schedule.apply(tid)?;
    Ok(gated)
}

/// [`create_thread`], with a supplied stack going to the thread or back to the caller.
pub(super) fn create(
    mut options: Options,
    scope: Option<Arc<Running>>,
    main: Main,
    start: Start,
) -> io::Result<Gated> {
    match create_thread(&mut options, scope, main, start) {
        Ok(mut gated) => {
            gated.native().keep_supplied_stack(options.supplied_stack);
            Ok(gated)
        }
        Err(error) => Err(error.returning(options.supplied_stack).into()),
    }
}

/// A launch that the child may be reading, but does not own. Dropping it drops the closure.
struct Pending(NonNull<Launch>);

// SAFETY: the closure is `Send`, and nothing reaches it through a shared reference.
unsafe impl Send for Pending {}
// SAFETY: as above.
unsafe impl Sync for Pending {}

impl Drop for Pending {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and there is no child, or it is gone without having run.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// A thread that has not been started. Dropped, it is stillborn: it exits, and then its closure is
/// dropped here.
pub(super) struct Gated {
    native: Option<Native>,
    launch: Option<Pending>,
}

impl Gated {
    pub(super) fn thread(&self) -> &Thread {
        self.native.as_ref().expect("only `start` and `drop` take it").thread()
    }

    fn native(&mut self) -> &mut Native {
        self.native.as_mut().expect("only `start` and `drop` take it")
    }

    /// Opens the gate, and so gives the launch to the child.
    pub(super) fn start(mut self) -> Native {
        mem::forget(self.launch.take());
        let handshake = &self.thread().inner().handshake;
        if !handshake.is_started() {
            handshake.start();
        }
        self.native.take().expect("only `start` and `drop` take it")
    }
}

impl Drop for Gated {
    fn drop(&mut self) {
        if let Some(native) = self.native.take() {
            native.cancel();
        }
    }
}
