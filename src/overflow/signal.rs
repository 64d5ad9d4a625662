//! What our signal handlers share: the handler that was there before, and the saved registers.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use libc::{sigaction, siginfo_t};

/// A handler that was installed with `SA_SIGINFO`.
pub(crate) type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// What is done with `signal` now.
pub(crate) fn action(signal: c_int) -> sigaction {
    // SAFETY: zeroes are a valid action, and this call only reads the current one.
    unsafe {
        let mut action = mem::zeroed();
        sigaction(signal, ptr::null(), &mut action);
        action
    }
}

/// Calls the handler of `action`, in the form that its flags say.
///
/// # Safety
///
/// The program installed it for `signal`, and these are a signal handler's arguments.
pub(crate) unsafe fn call_handler(
    action: &sigaction,
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut c_void,
) {
    // SAFETY: the kernel would call it in the same form, with the same arguments.
    unsafe {
        if action.sa_flags & libc::SA_SIGINFO != 0 {
            mem::transmute::<usize, Handler>(action.sa_sigaction)(signal, info, context);
        } else {
            mem::transmute::<usize, extern "C" fn(c_int)>(action.sa_sigaction)(signal);
        }
    }
}

/// The registers that say where an interrupted thread is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Registers {
    pub(crate) instruction: usize,
    pub(crate) stack_pointer: usize,
    pub(crate) frame_pointer: usize,
    /// On aarch64, where a function that calls no other keeps its return address.
    pub(crate) link: Option<usize>,
}

#[cfg(target_arch = "x86_64")]
pub(crate) fn registers(context: &libc::ucontext_t) -> Registers {
    let register = |index: c_int| context.uc_mcontext.gregs[index as usize] as usize;
    Registers {
        instruction: register(libc::REG_RIP),
        stack_pointer: register(libc::REG_RSP),
        frame_pointer: register(libc::REG_RBP),
        link: None,
    }
}

#[cfg(target_arch = "aarch64")]
pub(crate) fn registers(context: &libc::ucontext_t) -> Registers {
    let saved = &context.uc_mcontext;
    Registers {
        instruction: saved.pc as usize,
        stack_pointer: saved.sp as usize,
        frame_pointer: saved.regs[29] as usize,
        link: Some(saved.regs[30] as usize),
    }
}
