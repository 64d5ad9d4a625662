//! Gets from a signal handler to the code that the signal interrupted.
//!
//! The kernel saves that code's registers on the stack, and has the handler return to two instructions
//! that call `rt_sigreturn`. Their table may be missing or wrong, and what lies before them may look
//! like a call. So we know them by their bytes.

use std::mem::offset_of;

use super::memory::Memory;
use super::registers::Registers;

/// `mov $15, %rax` and `syscall`.
#[cfg(target_arch = "x86_64")]
const RETURN: ([u8; 7], [u8; 2]) = ([0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0], [0x0f, 0x05]);
/// `mov x8, #139` and `svc #0`.
#[cfg(target_arch = "aarch64")]
const RETURN: ([u8; 4], [u8; 4]) = (0xd280_1168u32.to_le_bytes(), 0xd400_0001u32.to_le_bytes());

/// Where those instructions begin, if `frame` is to return to them, or `is_interrupted` at one of them.
pub(super) fn sigreturn_at(
    memory: &mut impl Memory,
    frame: &Registers,
    is_interrupted: bool,
) -> Option<u64> {
    let (load, call) = RETURN;
    let distances: &[i64] = if is_interrupted { &[0, -(load.len() as i64)] } else { &[1] };
    distances.iter().map(|&it| frame.instruction.wrapping_add_signed(it)).find(|&start| {
        memory.bytes(start) == Some(load)
            && memory.bytes(start.wrapping_add(load.len() as u64)) == Some(call)
    })
}

/// The frame that was interrupted. `frame` is the return from its handler.
pub(super) fn interrupted(memory: &mut impl Memory, frame: &Registers) -> Option<Registers> {
    let context = if cfg!(target_arch = "aarch64") { size_of::<libc::siginfo_t>() } else { 0 };
    let registers = context + offset_of!(libc::ucontext_t, uc_mcontext);
    saved(|offset| memory.word(frame.stack_pointer.checked_add((registers + offset) as u64)?))
}

/// `word_at` takes an offset in `mcontext_t`.
#[cfg(target_arch = "x86_64")]
fn saved(mut word_at: impl FnMut(usize) -> Option<u64>) -> Option<Registers> {
    let mut register = |index: std::ffi::c_int| word_at(8 * index as usize);
    Some(Registers {
        instruction: register(libc::REG_RIP)?,
        stack_pointer: register(libc::REG_RSP)?,
        frame_pointer: register(libc::REG_RBP)?,
        link: None,
    })
}

/// `word_at` takes an offset in `mcontext_t`.
#[cfg(target_arch = "aarch64")]
fn saved(mut word_at: impl FnMut(usize) -> Option<u64>) -> Option<Registers> {
    use libc::mcontext_t;
    Some(Registers {
        instruction: word_at(offset_of!(mcontext_t, pc))?,
        stack_pointer: word_at(offset_of!(mcontext_t, sp))?,
        frame_pointer: word_at(offset_of!(mcontext_t, regs) + 8 * 29)?,
        link: Some(word_at(offset_of!(mcontext_t, regs) + 8 * 30)?),
    })
}
