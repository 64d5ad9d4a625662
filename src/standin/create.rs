//! `pthread_create`: from glibc's attributes to a native thread, and what that thread runs.
//!
//! It mirrors `__pthread_create_2_1` in glibc's `nptl/pthread_create.c`.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::ptr::{self, NonNull};

use libc::{pthread_attr_t, pthread_t};

use super::pthread::{C11Routine, Pthread, Routine};
use super::summary::{self, Counted, Tally};
use super::{left_behind, next, setup, stack, wait};
use crate::host::{ControlBlocks, PthreadAttributes, Scheduling};
use crate::native::{self, Attributes, Built, Failure, Launch, Lent, Life, Residence, Schedule};
use crate::raw::{CloneFlags, Errno, Step};

/// Which of the two kinds a start routine is.
#[derive(Clone, Copy)]
pub(super) enum Start {
    Posix(Routine),
    C11(C11Routine),
}

/// The arguments of one `pthread_create`, and what follows from them.
struct Request<'a> {
    control_blocks: &'static ControlBlocks,
    id: *mut pthread_t,
    attributes: &'a PthreadAttributes,
    scheduling: Scheduling,
    routine: *const (),
    argument: *mut c_void,
    tally: Option<&'static Tally>,
    /// Set just before the `clone`: how many threads are alive with this one.
    alive: Option<usize>,
}

/// Stands in for `pthread_create`.
pub unsafe fn pthread_create(
    id: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are what glibc's function takes.
    unsafe {
        match setup::prepare() {
            Some(control_blocks) => {
                create(control_blocks, id, attributes, Start::Posix(routine), argument)
            }
            None => next::pthread_create(id, attributes, routine, argument),
        }
    }
}

/// Returns 0, or glibc's error number.
///
/// # Safety
///
/// As for `pthread_create`.
pub(super) unsafe fn create(
    control_blocks: &'static ControlBlocks,
    id: *mut pthread_t,
    attributes: *const pthread_attr_t,
    start: Start,
    argument: *mut c_void,
) -> c_int {
    if attributes.is_null() {
        let mut defaults = MaybeUninit::uninit();
        // SAFETY: the copy is used and destroyed only if it was made.
        return unsafe {
            let mut error = pthread_getattr_default_np(defaults.as_mut_ptr());
            if error == 0 {
                error = create(control_blocks, id, defaults.as_ptr(), start, argument);
                libc::pthread_attr_destroy(defaults.as_mut_ptr());
            }
            error
        };
    }
    // SAFETY: the program has initialised them, and `ControlBlocks::find` has checked their layout.
    let attributes = unsafe { &*attributes.cast::<PthreadAttributes>() };
    let (routine, run) = match start {
        Start::Posix(routine) => (routine as *const (), run::<false> as _),
        Start::C11(routine) => (routine as *const (), run::<true> as _),
    };
    let mut request = Request {
        control_blocks,
        id,
        attributes,
        scheduling: control_blocks.scheduling(attributes),
        routine,
        argument,
        tally: summary::tally_of(routine),
        alive: None,
    };
    // SAFETY: `run` finds all that it needs through its control block, so there is nothing to discard.
    let launch =
        || unsafe { Launch::new(run, |_| (), ptr::from_ref(control_blocks).cast_mut().cast()) };
    // SAFETY: the program vouches for `id`, the routine, and a stack that it supplies.
    let mut attempt = || unsafe { make(&mut request, launch()) };

    left_behind::free_detached();
    let made = attempt().or_else(|failure| match failure.step {
        Step::MapStack if left_behind::free_joinable() => attempt(),
        _ => Err(failure),
    });
    if let Some((tally, alive)) = request.tally.zip(request.alive) {
        match &made {
            Ok(()) => tally.count_made(alive),
            Err(failure) => tally.count_unmade(failure.step != Step::Clone),
        }
    }
    let Err(failure) = made else { return 0 };
    summary::count_failure(&failure);
    match failure.errno {
        Some(Errno::NOMEM) => libc::EAGAIN,
        errno => errno.map_or(libc::EINVAL, Errno::code),
    }
}

/// # Safety
///
/// As for `pthread_create`.
unsafe fn make(request: &mut Request<'_>, launch: Launch) -> Result<(), Failure> {
    let attributes = Attributes {
        stack: stack::source(request.control_blocks, request.attributes)?,
        residence: Residence::OnDemand,
        flags: CloneFlags::USABLE,
        signal_mask: request.attributes.signal_mask(),
    };
    let built = native::build(&attributes, launch)?;
    // SAFETY: the program vouches for `id`, and for a stack that it supplies.
    unsafe {
        describe(request, &built);
        start(request, built)
    }
}

/// # Safety
///
/// As for `pthread_create`.
unsafe fn start(request: &Request<'_>, built: Built) -> Result<(), Failure> {
    let life = NonNull::from(&StandIn);
    let is_detached = request.attributes.is_detached();
    // A program may take its memory back as soon as a detached thread is done with it.
    let must_let_go_first = is_detached && request.attributes.supplied_stack().is_some();

    // SAFETY: POSIX lends a supplied stack until the thread is joined, or for good. A thread that is not detached has been lent.
    unsafe {
        if !request.attributes.asks_for_scheduling() && !must_let_go_first {
            let thread = built.spawn(life)?;
            if is_detached { thread.detach(None) } else { mem::forget(thread) }
        } else {
            // glibc's rules are looser than those of a `Schedule`. The gate is closed, so if they
            // fail, the thread never runs.
            let waiting = built.create(life, &Schedule::default())?;
            request.attributes.schedule(waiting.thread().tid(), request.scheduling)?;
            if is_detached { waiting.start_detached() } else { mem::forget(waiting.start()) }
        }
    }
    Ok(())
}

/// Creator: finishes the control block. The program must have the id before the thread can run.
///
/// # Safety
///
/// The request's `id` can be written.
unsafe fn describe(request: &mut Request<'_>, built: &Built) {
    let (area, stack) = (built.area(), &built.stack());
    let Request { control_blocks, attributes, routine, argument, .. } = *request;
    let is_ours = attributes.supplied_stack().is_none();
    let (counted, alive) = request.tally.map(|tally| Counted::new(tally, stack, is_ours)).unzip();

    // SAFETY: the notes and the area have no thread yet, and the program vouches for `id`.
    unsafe {
        let lent = Lent::of(control_blocks, area);
        lent.notes().cast::<Option<Counted>>().write(counted);
        if !attributes.is_detached() {
            lent.lend();
        }
        let id = control_blocks.describe(area, attributes, request.scheduling, (routine, argument));
        request.id.write(id);
    }
    request.alive = alive;
}

/// Child: the start routine. `pthread_exit` and cancellation unwind through here, and store the
/// result themselves.
unsafe extern "C-unwind" fn run<const IS_C11: bool>(control_blocks: *mut c_void) {
    // SAFETY: the launch has this argument, and the routine is of the kind that `create` chose this function for.
    unsafe {
        let (control_blocks, id) = (&*control_blocks.cast::<ControlBlocks>(), libc::pthread_self());
        let (routine, argument) = control_blocks.start(id);
        let result = match IS_C11 {
            true => mem::transmute::<*const (), C11Routine>(routine)(argument) as usize as _,
            false => mem::transmute::<*const (), Routine>(routine)(argument),
        };
        // The way out takes locks, and so must not be cancelled at just any instruction.
        wait::defer_cancellation();
        control_blocks.result(id).write(result);
    }
}

/// A thread of the stand-in's takes no step that a pthread does not.
struct StandIn;

impl Life for StandIn {
    /// Its last moment in the summary.
    unsafe fn zombie(_: NonNull<Self>) {
        if let Some(counted) = Pthread::current().as_ref().and_then(Pthread::counted) {
            // SAFETY: the stack is the calling thread's.
            unsafe { counted.end() };
        }
    }
}

unsafe extern "C" {
    fn pthread_getattr_default_np(attributes: *mut pthread_attr_t) -> c_int;
}
