//! The handler for `SIGSEGV` and `SIGBUS`.
//!
//! It mirrors `handle_stack_overflow` in HotSpot's `os/posix/os_posix.cpp`.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libc::{SIG_DFL, SIG_IGN, SIGBUS, SIGSEGV, sigaction, siginfo_t};
use once_cell::race::OnceBox;

use super::redeliver;
use super::report::{Cause, report_and_abort};
use super::{Handler, SignalStack, Watch, action, call_handler, registers};
use crate::host::handler_word;
use crate::process::fork;
use crate::raw::Errno;

/// Takes a fault if it is a stack overflow of the calling thread.
///
/// A program that installs its own handler for `SIGSEGV` after the first spawn replaces ours. It
/// should use `SA_SIGINFO | SA_ONSTACK` and call this first. If the answer is true, the yellow zone
/// has been opened, and the handler must return at once. On the red zone this does not return.
///
/// # Safety
///
/// The caller is a signal handler, and passes on its three arguments.
pub unsafe fn handle_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) -> bool {
    // SAFETY: the kernel made both for this handler.
    let (info, context) = unsafe { (&*info, &*context.cast::<libc::ucontext_t>()) };
    // A thread with no signal stack is not one that we watch, and may be a bare one.
    if !matches!(signal, SIGSEGV | SIGBUS) || was_sent(info) || context.uc_stack.ss_size == 0 {
        return false;
    }
    // SAFETY: this is a handler, on a thread of the libc.
    let Some(watch) = (unsafe { Watch::find() }) else { return false };
    let Some(stack) = watch.stack() else { return false };
    // SAFETY: faults have an address.
    let address = unsafe { info.si_addr() } as usize;

    if stack.yellow_zone().contains(&address) {
        return match watch.open_zone(&stack) {
            Ok(()) => true,
            Err(errno) => report_and_abort(watch, &stack, address, Cause::StuckZone(errno)),
        };
    }
    if stack.red_zone().contains(&address) {
        report_and_abort(watch, &stack, address, Cause::RedZone);
    }
    // A signal whose frame does not fit comes as a fault with no address. That signal is lost, so
    // the thread cannot go on as if nothing had happened.
    let floor = watch.open_stack().unwrap_or_default().start;
    let cramped = stack.red_zone().start..floor + SignalStack::frame_size() + 256;
    let stack_pointer = registers(context).stack_pointer;
    if info.si_code == libc::SI_KERNEL && cramped.contains(&stack_pointer) {
        report_and_abort(watch, &stack, stack_pointer, Cause::SignalFrame);
    }
    false
}

/// Whether the signal came from `kill` or its kin, not from an instruction.
fn was_sent(info: &siginfo_t) -> bool {
    info.si_code <= 0
}

/// The handler that we replaced for one signal.
struct Previous {
    signal: c_int,
    action: OnceBox<sigaction>,
    /// Whether it has asked for the default action from now on.
    spent: AtomicBool,
}

static PREVIOUS: [Previous; 2] = [Previous::of(SIGSEGV), Previous::of(SIGBUS)];

/// Installs the handler, once in a process. Threads may race to do so.
pub(crate) fn install_handler() -> Result<(), Errno> {
    static DONE: AtomicBool = AtomicBool::new(false);
    if DONE.load(Acquire) {
        return Ok(());
    }
    // That also keeps a shared library that holds the handler loaded.
    fork::follow()?;
    handler_word::prepare()?;
    for previous in &PREVIOUS {
        let current = action(previous.signal);
        if current.sa_sigaction != on_fault as Handler as usize {
            previous.action.get_or_init(|| Box::new(current));
            previous.replace();
        }
    }
    DONE.store(true, Release);
    Ok(())
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: these are a signal handler's arguments.
    unsafe {
        if !handle_fault(signal, info, context) {
            PREVIOUS[usize::from(signal == SIGBUS)].pass_on(info, context);
        }
    }
}

impl Previous {
    const fn of(signal: c_int) -> Self {
        Self { signal, action: OnceBox::new(), spent: AtomicBool::new(false) }
    }

    fn ours_is_installed(&self) -> bool {
        action(self.signal).sa_sigaction == on_fault as Handler as usize
    }

    /// Puts our handler in its place, with the mask that it expects to be called under.
    fn replace(&self) {
        let Some(mut ours) = self.action.get().copied() else { return };
        ours.sa_sigaction = on_fault as Handler as usize;
        ours.sa_flags &= libc::SA_NODEFER | libc::SA_RESTART;
        ours.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
        // SAFETY: `on_fault` is sound on any thread.
        unsafe { sigaction(self.signal, &ours, ptr::null_mut()) };
    }

    /// Does with the signal what would have been done without us.
    ///
    /// # Safety
    ///
    /// These are a signal handler's arguments.
    unsafe fn pass_on(&self, info: *mut siginfo_t, context: *mut c_void) {
        let previous = self.action.get().filter(|action| {
            let is_handler = action.sa_sigaction > SIG_IGN;
            !self.spent.fetch_or(is_handler && action.sa_flags & libc::SA_RESETHAND != 0, Relaxed)
        });
        // SAFETY: the program installed that handler for this signal, and no frame of ours has
        // anything to drop.
        unsafe {
            let sent = was_sent(&*info);
            match previous.map(|action| (action.sa_sigaction, action)) {
                Some((SIG_IGN, _)) if sent => {}
                None | Some((SIG_DFL | SIG_IGN, _)) => {
                    // On return a fault happens again, now fatally. Other signals must be repeated.
                    libc::signal(self.signal, SIG_DFL);
                    if sent || (*info).si_code == libc::SI_KERNEL || self.signal == SIGBUS {
                        libc::raise(self.signal);
                    }
                }
                Some((handler, previous)) => {
                    // A later handler that calls ours has chosen the stack, and wants us to return.
                    if previous.sa_flags & libc::SA_ONSTACK == 0 && self.ours_is_installed() {
                        redeliver::on_interrupted_stack(handler, self.signal, info, context.cast());
                    }
                    call_handler(previous, self.signal, info, context);
                    // std's handler steps aside for any signal it does not know, and takes ours
                    // with it. After a signal that was only sent, the process lives on.
                    if sent && action(self.signal).sa_sigaction == SIG_DFL {
                        self.spent.store(true, Relaxed);
                        self.replace();
                    }
                }
            }
        }
    }
}
