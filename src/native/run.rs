//! The child's path: all that a new thread does, from its first instruction to its last.
//!
//! `L` has the four steps that the layer above adds. Those for a Rust closure are in `runtime/life.rs`.
//!
//! `pthread_exit` and `pthread_cancel` unwind through [`run`] and [`exit`], so neither holds anything
//! that has a destructor.
//!
//! It mirrors `start_thread` in glibc's `nptl/pthread_create.c`.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem;
use std::ptr::NonNull;

use super::record::{OwnedRecord, Record};
use super::routine::{Launch, Life};
use super::{cache, lent, retired, tidy};
use crate::host::{Host, Libc};
use crate::raw::arch::{self, Unwinding};
use crate::raw::{Entry, Verdict};

/// The first function of every thread, as `clone` takes it.
///
/// An `extern "C"` function would catch a C++ exception that escapes the thread, in order to abort.
/// The search for a handler must find none, so that the program's `std::terminate` runs.
pub(super) fn entry<L: Life>() -> Entry {
    // SAFETY: only the assembly calls it, where every unwinder stops.
    unsafe { mem::transmute(thread_entry::<L> as Unwinding) }
}

/// Signals are blocked, since the creator's were.
///
/// # Safety
///
/// `argument` is the thread's [`Record`], whose `life` is an `L`. So it is for each function in this file.
unsafe extern "C-unwind" fn thread_entry<L: Life>(argument: *mut c_void) {
    // SAFETY: the record stays until the thread is gone.
    let record = unsafe { &*argument.cast::<Record>() };

    // What `clone` and the assembly have promised. An aligned local shows an aligned stack pointer.
    let aligned = 0_u128;
    debug_assert!(std::hint::black_box(&raw const aligned).is_aligned());
    debug_assert!(record.stack.usable().contains(&arch::stack_pointer()));

    // SAFETY: each call is made once, on the new thread, in the order that it asks for. The creator
    // keeps the schedule until we are at the gate.
    unsafe {
        // Register rseq, register robust list. Only now may the thread call into the libc.
        let tid = record.host.enter(record.area);

        // Signal stack, name, affinity: all that must be in force before the function's first instruction.
        let mapped = record.mapping.as_ref().map_or(record.stack, |it| it.stack.layout());
        L::initialized(record.life(), tid, &mapped);
        if let Some(self_schedule) = record.self_schedule.get() {
            self_schedule.as_ref().run();
        }

        // Calls `run` and then `exit`, both below. The libc makes a `pthread_exit` inside `run` jump to `exit`.
        record.host.run(record.area, run::<L>, exit::<L>, argument);
    }
    // Back in the assembly the thread exits, and the kernel clears the tid word.
}

/// The handshake, and the thread's function.
unsafe extern "C-unwind" fn run<L: Life>(argument: *mut c_void) {
    // SAFETY: the record stays until the thread is gone.
    let record = unsafe { &*argument.cast::<Record>() };

    // Announce INITIALIZED, and sleep until the creator answers RUNNABLE or cancels the thread.
    if record.handshake.arrive() == Verdict::Stillborn {
        return;
    }
    // Through the gate, the launch is ours: no one can discard it any more.
    let Some((function, argument)) = record.launch.take().map(Launch::into_call) else { return };

    // SAFETY: the thread is whole, so any handler may run on it. The launch and the life were
    // vouched for when the thread was made.
    unsafe {
        // Unblock signals, run.
        Host::permitted_mask(record.mask.get()).set_mask();
        L::runnable(record.life());
        function(argument);
    }
    retired::reap_supplied_stacks();
}

/// The one way out, after a return, a `pthread_exit` or a cancellation.
unsafe extern "C-unwind" fn exit<L: Life>(argument: *mut c_void) {
    // SAFETY: the record stays until the thread is gone.
    let record = unsafe { &*argument.cast::<Record>() };

    // SAFETY: the thread is exiting, and `finish` keeps to the rules for that.
    unsafe {
        L::exiting(record.life());
        // Destructors, block signals, `finish`, leave the libc.
        record.host.exit(record.area, finish::<L>, argument);
    }
}

/// The thread's last steps. None of the program's code runs any more.
unsafe fn finish<L: Life>(argument: *mut c_void) {
    // SAFETY: the record stays until the thread is gone.
    let record = unsafe { &*argument.cast::<Record>() };

    // SAFETY: the destructors have run.
    unsafe { L::zombie(record.life()) };

    // Trim stack. It may be long until the join.
    // SAFETY: the record is the calling thread's, as it is for each call below.
    record.is_tidy.set(unsafe { tidy::trim_own_stack(record, cache::could_hold(record)) });

    // Announce ZOMBIE. Every thread, lent or not, does so in `lent::finish`. True means that no one will
    // join us, so the record is ours. In the child of a fork it just stays.
    // SAFETY: see above. Whoever had the record has left it to us.
    unsafe {
        if lent::finish(record) && record.generation.get().is_current() {
            match record.mapping {
                // A thread cannot free the stack that it stands on, so a later spawn or exit does.
                Some(_) => {
                    retired::retire(OwnedRecord::from_ptr(NonNull::new_unchecked(argument.cast())))
                }
                // All of the thread is in the caller's memory, so the libc only has to forget it.
                None => drop(record.host.release(record.area)),
            }
        }
        // This comes last, so that only the libc's last few frames are left on the stack.
        tidy::zero_own_stack(record);
    }
}
