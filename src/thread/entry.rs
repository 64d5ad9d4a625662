//! The child's path.

use std::ffi::c_void;

use linux_raw_sys::general::__NR_prctl;
use linux_raw_sys::prctl::PR_SET_NAME;

use super::identity::Inner;
use super::launch::{Launch, Setup};
use super::packet::Main;
use super::{current, registry, slot};
use crate::glibc;
use crate::overflow::Watch;
use crate::raw::{Verdict, arch, syscall};

/// The entry function of every thread. It starts with signals held.
///
/// # Safety
///
/// `launch` is a boxed [`Launch`], which is this thread's once it passes the gate.
pub(super) unsafe extern "C" fn thread_entry(launch: *mut c_void) {
    let launch = launch.cast::<Launch>();
    // SAFETY: the creator keeps the launch for now, and the slot keeps the thread to its very end.
    let (setup, thread) = unsafe { ((*launch).setup, &*(*launch).setup.thread) };

    // Register rseq, register robust list, signal stack, name.
    // SAFETY: these are the thread's first steps, and the slot keeps both its stacks.
    unsafe {
        setup.glibc.enter();
        introduce(thread, &setup);
    }

    // The handshake, unblock signals, run.
    if thread.handshake.arrive() == Verdict::Run {
        // SAFETY: the thread is whole now, so any handler may run on it.
        unsafe { glibc::permitted_mask(setup.mask).set_mask() };
        thread.safepoint.leave();
        // SAFETY: the creator gave the launch up when it opened the gate.
        run(unsafe { Box::from_raw(launch) }.main);
    }

    // Destructors, shut out signals, trim stack.
    // SAFETY: these are the thread's last steps. Once signals are shut out, none allocates or runs
    // the user's code.
    unsafe {
        setup.glibc.run_destructors();
        setup.glibc.shut_out_signals();
        slot::tidy_own_stack(thread);
        finish(thread);
        setup.glibc.release_malloc_cache();
        setup.glibc.leave();
    }
    // Back in the assembly the thread exits, and the kernel clears the join word.
}

/// Sets up what a thread can only set for itself.
///
/// # Safety
///
/// The thread is new, and both arguments outlive it.
unsafe fn introduce(thread: &Inner, setup: &Setup) {
    thread.set_tid(setup.glibc.own_tid());
    // SAFETY: the caller vouches for the first, and `finish` sees to the second.
    unsafe {
        current::enter(setup.thread);
        thread.membership.publish_own_watch();
    }
    if let Some(stack) = thread.stack {
        // A sandbox may refuse the signal stack. An overflow then kills the process, which is safe.
        // SAFETY: passed on to the caller.
        let _ = unsafe { Watch::begin(stack, thread.name.as_deref(), setup.signal_stack) };
    }
    if let Some(name) = &thread.name {
        set_kernel_name(name);
    }
    if setup.reset_float_state {
        // SAFETY: the default state is the one that Rust assumes.
        unsafe { arch::reset_float_state() };
    }
    thread.parker.connect_unless_out_of_memory();
}

/// Not inlined, so that no closure or result, however large, lies in the entry function's frame.
#[inline(never)]
fn run(main: Main) {
    main();
}

/// Announces the end to everyone who may wait for it.
fn finish(thread: &Inner) {
    let detached = thread.handshake.finish();
    thread.safepoint.enter();
    registry::remove(thread);
    if detached {
        slot::retire_orphan(thread);
    }
}

/// The kernel keeps 15 bytes. We cut between characters.
fn set_kernel_name(name: &str) {
    let mut comm = [0u8; 16];
    let length = (0..comm.len()).rfind(|&end| name.is_char_boundary(end)).unwrap_or(0);
    comm[..length].copy_from_slice(&name.as_bytes()[..length]);
    // SAFETY: the kernel only reads the 16 bytes.
    let _ = unsafe { syscall(__NR_prctl, [PR_SET_NAME as usize, comm.as_ptr() as usize]) };
}
