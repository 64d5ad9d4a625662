//! Tells glibc, once, that the process has threads.
//!
//! The step that it sets off is `late_init` in glibc's `nptl/pthread_create.c`.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use linux_raw_sys::general::__NR_rt_sigaction;

use super::control_block::{ControlBlock, header};
use super::probe::{Glibc, SIGSETXID};
use super::versions::Version;
use crate::host::refusal::{LibcRefusal, check};
use crate::raw::syscall;

impl Glibc {
    pub(super) fn become_multi_threaded(&self) -> Result<(), LibcRefusal> {
        self.fail_a_pthread_create()?;
        check(has_handler(SIGSETXID), "handler for signal 33")?;
        // SAFETY: only the thread itself writes its flag.
        let was_alone = unsafe { ControlBlock::current().get(header::MULTIPLE_THREADS) } == 0;
        if was_alone && self.version < Version(36) {
            self.set_hidden_flag();
        }
        // SAFETY: as above; and from now on `getc` and `putc` must lock, as after `pthread_create`.
        unsafe {
            ControlBlock::current().set(header::MULTIPLE_THREADS, 1);
            (self.symbols.enable_stdio_locks)();
        }
        Ok(())
    }

    /// The one step that we cannot do ourselves. Only `pthread_create` installs the handler that
    /// carries `setuid` to other threads, and clears `__libc_single_threaded` as it does. It does
    /// both before it reads its attributes, so we give it an impossible guard: it makes no thread.
    fn fail_a_pthread_create(&self) -> Result<(), LibcRefusal> {
        extern "C" fn never_run(_: *mut c_void) -> *mut c_void {
            ptr::null_mut()
        }
        // SAFETY: an ordinary call, with attributes that are initialised first.
        let answer = unsafe {
            let (mut thread, mut attributes) = mem::zeroed();
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setguardsize(&mut attributes, usize::MAX);
            (self.symbols.pthread_create)(&mut thread, &attributes, never_run, ptr::null_mut())
        };
        check(answer == libc::EINVAL, "answer to an impossible guard size")
    }

    /// Before 2.36, malloc may go by a variable that is not exported. It is set by a `pthread_create`
    /// that gets as far as a stack, and by a thread that cancels itself. Where we do not know its address
    /// we do the second, with cancellation off, and take the request back. With a loader, that would
    /// load `libgcc_s`.
    fn set_hidden_flag(&self) {
        if let Some(flag) = self.multiple_threads {
            return flag.store(1, Relaxed);
        }
        const DISABLE: i32 = 1;
        let (own, requests) = (ControlBlock::current(), self.layout.fields.cancel_handling);
        let mut state = 0;
        // SAFETY: a disabled request is only a bit in this word, and no other thread is there yet
        // to change it.
        unsafe {
            (self.symbols.set_cancel_state)(DISABLE, &mut state);
            let before = own.get(requests);
            (self.symbols.cancel)(own.0);
            own.set(requests, before);
            (self.symbols.set_cancel_state)(state, ptr::null_mut());
        }
    }
}

/// Asks the kernel, since glibc's `sigaction` hides its own signals.
fn has_handler(signal: i32) -> bool {
    // The handler, flags, restorer and mask.
    let mut action = [libc::SIG_DFL; 4];
    // SAFETY: the kernel stores those four words.
    let _ =
        unsafe { syscall(__NR_rt_sigaction, [signal as usize, 0, &raw mut action as usize, 8]) };
    ![libc::SIG_DFL, libc::SIG_IGN].contains(&action[0])
}
