//! The creator's path.

use std::io;
use std::sync::Arc;

use super::entry::thread_entry;
use super::error::SpawnError;
use super::gate::Gated;
use super::identity::Thread;
use super::launch::Pending;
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
    // Check options, check libc, watch stack: after the first spawn, the last two are a load each.
    let plan = options.check()?;
    let glibc = Glibc::get()?;
    process::prepare()?;

    // Map stack, guard stack: or take a slot that has both from the cache.
    let mut slot = Lease::take(glibc, &plan, options.supplied_stack.as_mut())?;
    let stack = slot.layout();
    let thread = Thread::allocated(options, stack, scope);
    let launch = Pending::new(&thread, glibc, options, slot.signal_stack(), main);
    let registration = registry::add(&thread);
    if start == Start::AtOnce && options.schedule.is_inherited() {
        // The child will find the gate open, so neither of us makes a futex call.
        thread.inner().handshake.start();
    }

    // Build control block, block signals, clone, restore signals.
    let block = slot.build_control_block(&thread)?;
    let own_mask = glibc::HELD_SIGNALS.block();
    // SAFETY: signals are held, and then set as they were. `Gated` keeps the stack until the thread
    // is gone, and the launch until the thread has passed the gate.
    let tid = unsafe {
        let argument = launch.argument(options.signal_mask.unwrap_or(own_mask));
        let tid = block.clone_thread(stack.usable(), thread_entry, argument);
        own_mask.set_mask();
        tid.map_err(|errno| Step::Clone.failed(errno))?
    };
    thread.inner().set_tid(tid);
    registration.keep();
    let gated = Gated::new(Native::new(thread, slot), launch);

    // Set affinity, set policy, set nice: the thread is still at the gate.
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
