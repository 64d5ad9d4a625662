//! The stack that the fault handler runs on, since the thread's own is full.
//!
//! Rust's std maps one for the same reason, in `sys/pal/unix/stack_overflow.rs`.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::__NR_sigaltstack;

use crate::raw::{Errno, Error, Guard, Stack, StackLayout, StackSizes, syscall};

/// What handlers may use, beyond the kernel's signal frame.
const BUDGET: usize = 64 << 10;

/// A signal stack, or the lack of one. It owns nothing.
#[derive(Clone, Copy)]
pub(crate) struct SignalStack(libc::stack_t);

impl SignalStack {
    /// The most that the kernel needs to deliver a signal on this processor.
    pub(super) fn frame_size() -> usize {
        static SIZE: AtomicUsize = AtomicUsize::new(0);
        if SIZE.load(Relaxed) == 0 {
            // SAFETY: getauxval has no preconditions.
            let size = unsafe { libc::getauxval(libc::AT_MINSIGSTKSZ) } as usize;
            // Kernels that do not say know no processor that needs more.
            SIZE.store(if size == 0 { libc::SIGSTKSZ } else { size }, Relaxed);
        }
        SIZE.load(Relaxed)
    }

    /// The bytes that one needs.
    pub(crate) fn size() -> usize {
        Self::frame_size() + BUDGET
    }

    /// Maps one by itself, for a thread whose stack is not ours.
    pub(crate) fn map() -> Result<Stack, Error> {
        let sizes = StackSizes::new(0).yellow_zone(0).red_zone(0).signal_stack(Self::size());
        let mut stack = Stack::map_unguarded(sizes)?;
        // Not a region: gdb's `gcore` leaves out a whole mapping that holds one.
        stack.guard_signal_stack(Guard::Mprotect)?;
        Ok(stack)
    }

    /// The one in `mapping`.
    pub(crate) fn of(mapping: &StackLayout) -> Self {
        let memory = mapping.signal_stack();
        Self(libc::stack_t { ss_sp: memory.start as *mut _, ss_flags: 0, ss_size: memory.len() })
    }

    /// The calling thread's, whoever made it.
    pub(crate) fn current() -> Self {
        let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
        // SAFETY: the kernel stores one `stack_t`.
        let _ = unsafe { syscall(__NR_sigaltstack, [0, &raw mut stack as usize]) };
        Self(stack)
    }

    pub(super) fn is_disabled(self) -> bool {
        self.0.ss_flags & libc::SS_DISABLE != 0
    }

    /// Makes this the calling thread's.
    ///
    /// # Safety
    ///
    /// The memory is the thread's, until it is replaced or the thread exits.
    pub(crate) unsafe fn install(self) -> Result<(), Errno> {
        // SAFETY: the kernel reads one `stack_t`, and the memory is there for the frames it writes.
        unsafe { syscall(__NR_sigaltstack, [&raw const self.0 as usize, 0]) }.map(drop)
    }

    /// Puts `previous` back. False if this one must stay mapped: it is in use, or other code has
    /// replaced it and may install it again.
    ///
    /// # Safety
    ///
    /// `previous` was the calling thread's when this one was installed.
    pub(crate) unsafe fn uninstall(self, previous: Self) -> bool {
        let current = Self::current();
        if current.0.ss_sp != self.0.ss_sp {
            return current.is_disabled();
        }
        // SAFETY: whoever frees a signal stack first replaces or disables the current one. That is
        // still ours, so `previous` is still good.
        unsafe { previous.install() }.is_ok()
    }
}
