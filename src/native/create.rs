//! The creator's path.

use std::ptr::NonNull;

use super::attributes::Attributes;
use super::cache::with_room;
use super::failure::Failure;
use super::join::{Initialized, Thread};
use super::record::Vacant;
use super::routine::{Launch, Observer};
use super::run::THREAD_ENTRY;
use super::schedule::Errand;
use super::{retired, stack};
use crate::host::{HeldSignals, Host, Libc};
use crate::process::fork;
use crate::raw::Step;

/// Where the child finds the gate.
#[derive(Clone, Copy)]
enum Gate<'a> {
    /// It passes with no system call, and the creator makes none to wake it.
    Open,
    /// It runs the errand, if there is one, and waits.
    Closed(Option<&'a Errand<'a>>),
}

/// Makes a kernel thread. If a step fails, the steps before it undo themselves as they are dropped.
///
/// # Safety
///
/// As for [`spawn`]. An errand lasts until the child is at the gate.
unsafe fn make_thread(
    attributes: &Attributes<'_>,
    launch: Launch,
    observer: Observer,
    gate: Gate<'_>,
) -> Result<Thread, Failure> {
    // Check libc. After the first thread, these two are a load each.
    let host = Host::get()?;
    fork::follow().map_err(|errno| Step::WatchStack.failed(errno))?;

    // Map stack, guard stack. Ended threads are freed first, since one of their stacks may do.
    retired::reap();
    let (mapping, stack, origin) = stack::take(host, attributes)?;
    let mut tls_table = mapping.as_ref().and_then(|mapping| mapping.tls_table.take());
    let record = Vacant::new(host, mapping, stack, launch, observer);
    match gate {
        Gate::Open => record.handshake.start(),
        Gate::Closed(errand) => record.errand.set(errand.map(|it| NonNull::from(it).cast())),
    }
    // SAFETY: the caller vouches for the observer.
    unsafe { (observer.events.allocated)(observer.context, &stack) };

    // Build control block. Without one, the child would share our `errno` and our malloc cache.
    let (area, generation) = (record.area, record.generation.get());
    // SAFETY: the area is the record's, which has no thread.
    let mut build = || unsafe { host.build(area, &stack, origin, tls_table.take()) };
    let mut listed = with_room(|| build().map_err(|errno| Step::BuildControlBlock.failed(errno)))?;
    // SAFETY: the caller vouches for the observer.
    unsafe { (observer.events.built)(observer.context, area, &stack, record.notes()) };

    // Block signals. The child inherits the mask, so no handler can run on it while it is half built.
    // This comes after all that may allocate or wait, and ends before a failure is undone.
    let held = HeldSignals::hold(Host::HELD_SIGNALS);
    record.mask.set(attributes.signal_mask.unwrap_or(held.before));

    // Clone. The child begins in `thread_entry`, and may be there before this returns. A lent one may
    // even be freed by then, so we do not look at the record again.
    let (flags, argument) = (attributes.flags, record.as_ptr().as_ptr().cast());
    // With the zones, since a shadow stack is sized by this and must outlast them.
    let whole_depth = stack.zones().start..stack.usable().end;
    // SAFETY: the stack and the record stay until the child is gone.
    unsafe {
        let tid = host
            .clone_thread(&mut listed, &held, flags, whole_depth, THREAD_ENTRY, argument)
            .map_err(|errno| Step::Clone.failed(errno))?;
        Ok(Thread::new(record.keep(), tid, host.pthread(area), generation))
    }
}

/// Makes a thread that runs `launch` as soon as it can.
///
/// # Safety
///
/// The observer's events are sound to call, as [`Events`](super::Events) describes. A supplied stack
/// is the thread's alone until the thread has been joined, or until the loan given to
/// [`detach`](Thread::detach) is dropped.
pub(crate) unsafe fn spawn(
    attributes: &Attributes<'_>,
    launch: Launch,
    observer: Observer,
) -> Result<Thread, Failure> {
    // SAFETY: both ask what the caller has promised, and there is no errand.
    unsafe {
        if attributes.schedule.is_inherited() {
            make_thread(attributes, launch, observer, Gate::Open)
        } else {
            create(attributes, launch, observer).map(Initialized::start)
        }
    }
}

/// Makes a thread that waits at the gate. It may not be there yet when this returns.
///
/// # Safety
///
/// As for [`spawn`].
pub(crate) unsafe fn create(
    attributes: &Attributes<'_>,
    launch: Launch,
    observer: Observer,
) -> Result<Initialized, Failure> {
    let (errand, copy) = (Errand::if_sandboxed(attributes.schedule), launch.copy());
    // SAFETY: the caller vouches for the rest, and we keep the errand until the child has run it.
    let thread =
        unsafe { make_thread(attributes, launch, observer, Gate::Closed(errand.as_ref())) }?;
    let waiting = Initialized::new(thread, copy);

    // Set affinity, set policy, set nice. The gate is closed, so if one fails, the thread never runs.
    match &errand {
        None => attributes.schedule.apply(waiting.thread().tid())?,
        Some(errand) => {
            waiting.wait_until_initialized();
            errand.outcome()?;
        }
    }
    Ok(waiting)
}
