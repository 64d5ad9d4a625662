//! The child's path.
//!
//! `pthread_exit` and cancellation unwind through [`run`] and [`exit`], so neither holds anything
//! that has a destructor.

use std::ffi::c_void;
use std::mem;
use std::ptr::NonNull;

use super::record::{OwnedRecord, Record};
use super::routine::{Launch, Observer};
use super::{cache, lent, retired, tidy};
use crate::host::{Host, Libc};
use crate::raw::arch::Unwinding;
use crate::raw::{Entry, Verdict};

/// The first function of every thread, as `clone` takes it.
///
/// An `extern "C"` function would catch a C++ exception that escapes the thread, in order to abort.
/// The search for a handler must find none, so that the program's `std::terminate` runs.
// SAFETY: only the assembly calls it, where every unwinder stops.
pub(super) const THREAD_ENTRY: Entry = unsafe { mem::transmute(thread_entry as Unwinding) };

/// Signals are blocked, since the creator's were.
///
/// # Safety
///
/// `argument` is the thread's [`Record`], as it is for each function in this file.
unsafe extern "C-unwind" fn thread_entry(argument: *mut c_void) {
    // SAFETY: the record stays until the thread is gone.
    let record = unsafe { &*argument.cast::<Record>() };
    let Observer { events, context } = record.observer;

    // SAFETY: each call is made once, on the new thread, in the order that it asks for. The creator
    // keeps the errand until we are at the gate.
    unsafe {
        // Register rseq, register robust list. Only now may the thread call into the libc.
        let tid = record.host.enter(record.area);

        // Signal stack, name, affinity: all that must be in force before the function's first instruction.
        let mapped = record.mapping.as_ref().map_or(record.stack, |it| it.stack.layout());
        (events.initialized)(context, tid, &mapped);
        if let Some(errand) = record.errand.get() {
            errand.as_ref().run();
        }

        // The libc sits in between, so that a `pthread_exit` inside `run` also leads to `exit`.
        record.host.run(record.area, run, exit, argument);
    }
    // Back in the assembly the thread exits, and the kernel clears the tid word.
}

/// The handshake, and the thread's function.
unsafe extern "C-unwind" fn run(argument: *mut c_void) {
    // SAFETY: the record stays until the thread is gone.
    let record = unsafe { &*argument.cast::<Record>() };
    let Observer { events, context } = record.observer;

    // Announce INITIALIZED, and sleep until the creator answers RUNNABLE or cancels the thread.
    if record.handshake.arrive() == Verdict::Stillborn {
        return;
    }
    // Through the gate, the launch is ours: no one can discard it any more.
    let Some((function, argument)) = record.launch.take().map(Launch::into_call) else { return };

    // SAFETY: the thread is whole, so any handler may run on it. The launch and the observer were
    // vouched for when the thread was made.
    unsafe {
        // Unblock signals, run.
        Host::permitted_mask(record.mask.get()).set_mask();
        (events.runnable)(context);
        function(argument);
    }
    retired::reap_loans();
}

/// The one way out, after a return, a `pthread_exit` or a cancellation.
unsafe extern "C-unwind" fn exit(argument: *mut c_void) {
    // SAFETY: the record stays until the thread is gone.
    let record = unsafe { &*argument.cast::<Record>() };
    let Observer { events, context } = record.observer;

    // SAFETY: the thread is exiting, and `finish` keeps to the rules for that.
    unsafe {
        (events.exiting)(context);
        // Destructors, block signals, `finish`, leave the libc.
        record.host.exit(record.area, finish, argument);
    }
}

/// The thread's last steps. None of the program's code runs any more.
unsafe fn finish(argument: *mut c_void) {
    // SAFETY: the record stays until the thread is gone.
    let record = unsafe { &*argument.cast::<Record>() };
    let Observer { events, context } = record.observer;

    // SAFETY: the destructors have run.
    unsafe { (events.zombie)(context) };

    // Trim stack. It may be long until the join.
    // SAFETY: the record is the calling thread's, as it is for each call below.
    record.is_tidy.set(unsafe { tidy::trim_own_stack(record, cache::could_hold(record)) });

    // Announce ZOMBIE. If no one will join us, the record is ours. In the child of a fork it just stays.
    // SAFETY: see above. Whoever had the record has left it to us.
    unsafe {
        if lent::finish(record) && record.generation.get().is_current() {
            match record.mapping {
                // A thread cannot free the stack that it stands on, so we leave that to the next.
                Some(_) => {
                    retired::retire(OwnedRecord::from_ptr(NonNull::new_unchecked(argument.cast())))
                }
                None => drop(record.host.release(record.area)),
            }
        }
        // This comes last, so that only the libc's last few frames are left on the stack.
        tidy::zero_own_stack(record);
    }
}
