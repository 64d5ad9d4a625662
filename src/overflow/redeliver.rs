//! Hands a signal from the signal stack to a handler that did not ask for one.
//!
//! To call that handler on the other stack would not do: the kernel takes the signal stack to be free
//! whenever the thread is off it, and would put the next signal's frame on top of ours. So we move the
//! frame to where the kernel would have built it, and start the handler as the kernel does. Nothing
//! of ours stays behind: it may return, jump out, unwind or take more signals.
//!
//! ```text
//!   signal stack              interrupted stack
//!   +----------------+        | ...            | <- the interrupted stack pointer
//!   | kernel's frame | -----> | the copy       |
//!   | our handler    |        | their handler  |
//!   :                :        :                :
//! ```
//!
//! It does what the kernel's `get_sigframe` would have, in `arch/*/kernel/signal.c`.

#![allow(unsafe_code)]

use std::arch::asm;
use std::ffi::c_int;
use std::ptr;

use libc::{siginfo_t, ucontext_t};

use super::signal::registers;
use super::watch::Watch;
use crate::raw::arch;

/// Starts `handler` on the interrupted stack. Returns if the caller is on that stack already, or if
/// the handler might run into the thread's yellow zone there: `SIGSEGV` is blocked, so that would be fatal.
/// It also returns on a thread with a shadow stack, where our frames would stay and fail the handler's return.
///
/// # Safety
///
/// The kernel called our handler with these arguments, and no frame since then has anything to drop.
/// The program installed `handler` for `signal`.
pub(super) unsafe fn on_interrupted_stack(
    handler: usize,
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
) {
    /// On x86_64 a function may keep data this far below the stack pointer.
    const BELOW: usize = 128;
    /// What the saved vector registers need.
    const ALIGNMENT: usize = 64;
    // SAFETY: it only reads a register.
    if unsafe { arch::has_shadow_stack() } {
        return;
    }
    // SAFETY: the kernel made the context.
    let (stack, interrupted) = unsafe { ((*context).uc_stack, registers(&*context).stack_pointer) };
    let (bottom, top) = (stack.ss_sp.addr(), stack.ss_sp.addr() + stack.ss_size);
    let frame = frame_start(info, context);
    if !(bottom..top).contains(&frame.addr()) || (bottom + 1..=top).contains(&interrupted) {
        return;
    }
    // SAFETY: this is a handler, on a thread with a signal stack, which the libc therefore knows.
    let zone = unsafe { Watch::find() }.and_then(Watch::stack).map(|it| it.yellow_zone());
    if zone.is_some_and(|zone| (zone.start..zone.end + stack.ss_size).contains(&interrupted)) {
        return;
    }
    let shift = interrupted.wrapping_sub(BELOW).wrapping_sub(top) / ALIGNMENT * ALIGNMENT;
    let copy = frame.wrapping_add(shift);
    // SAFETY: the frame reaches to the top of the signal stack, and what lies below the interrupted
    // stack pointer is free. The copy is a whole frame once it points into itself.
    unsafe {
        ptr::copy(frame, copy, top - frame.addr());
        let (info, context) = (info.wrapping_byte_add(shift), context.wrapping_byte_add(shift));
        adjust_pointers(context, shift);
        enter(handler, signal, info, context);
    }
}

/// The frame begins with the address that a handler returns to, and then has the context.
#[cfg(target_arch = "x86_64")]
fn frame_start(_: *mut siginfo_t, context: *mut ucontext_t) -> *mut u8 {
    context.wrapping_byte_sub(size_of::<usize>()).cast()
}

/// # Safety
///
/// `context` is in a frame that has been moved by `shift`.
#[cfg(target_arch = "x86_64")]
unsafe fn adjust_pointers(context: *mut ucontext_t, shift: usize) {
    // SAFETY: the pointer to the vector registers follows the others. musl's type gives it no name.
    let saved = unsafe { &mut *(&raw mut (*context).uc_mcontext.gregs).add(1).cast::<*mut u8>() };
    if !saved.is_null() {
        *saved = saved.wrapping_byte_add(shift);
    }
}

/// # Safety
///
/// The arguments are in a whole frame, with free stack below it.
#[cfg(target_arch = "x86_64")]
unsafe fn enter(
    handler: usize,
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
) -> ! {
    // SAFETY: these are the registers that the kernel gives a handler.
    unsafe {
        asm!(
            "mov rsp, {frame}",
            "jmp {handler}",
            frame = in(reg) frame_start(info, context),
            handler = in(reg) handler,
            in("rdi") signal, in("rsi") info, in("rdx") context, in("rax") 0,
            options(noreturn),
        )
    }
}

#[cfg(target_arch = "aarch64")]
fn frame_start(info: *mut siginfo_t, _: *mut ucontext_t) -> *mut u8 {
    info.cast()
}

/// After the general registers come records, each headed by a tag and a size. Only one holds a
/// pointer: to further records, when the vector registers are too large for their place.
///
/// # Safety
///
/// `context` is in a frame that has been moved by `shift`.
#[cfg(target_arch = "aarch64")]
unsafe fn adjust_pointers(context: *mut ucontext_t, shift: usize) {
    const EXTRA_CONTEXT: u32 = 0x4558_5401;
    // SAFETY: the records begin at the next multiple of 16 after `pstate`, and end with a tag of 0.
    unsafe {
        let after = (&raw mut (*context).uc_mcontext.pstate).add(1);
        let mut record = after.map_addr(|it| it.next_multiple_of(16)).cast::<[u32; 2]>();
        while let [tag @ 1..=u32::MAX, size] = record.read() {
            if tag == EXTRA_CONTEXT {
                let further = record.add(1).cast::<usize>();
                further.write(further.read().wrapping_add(shift));
            }
            record = record.byte_add(size as usize);
        }
    }
}

/// # Safety
///
/// The arguments are in a whole frame, with free stack below it.
#[cfg(target_arch = "aarch64")]
unsafe fn enter(
    handler: usize,
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
) -> ! {
    /// Where the handler returns to. Unwinders know a signal's frame by the two instructions after
    /// the first, provided that no table covers the address before them.
    #[unsafe(naked)]
    unsafe extern "C" fn signal_return() {
        std::arch::naked_asm!("nop", "mov x8, #{}", "svc #0", const libc::SYS_rt_sigreturn)
    }
    // SAFETY: these are the registers that the kernel gives a handler. `x29` and `x30` of the context
    // lie side by side, and so serve as a frame record. A branch through `x16` may land on `bti c`.
    unsafe {
        asm!(
            "mov sp, x1",
            "mov x29, x3",
            "br x16",
            in("x0") signal, in("x1") info, in("x2") context,
            in("x3") &raw const (*context).uc_mcontext.regs[29],
            in("x16") handler,
            in("x30") signal_return as *const () as usize + 4,
            options(noreturn),
        )
    }
}
