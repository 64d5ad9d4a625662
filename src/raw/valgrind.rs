//! Requests to valgrind. Without it they cost a few instructions.

#![allow(unsafe_code)]

use core::arch::asm;

/// Whether the program runs under valgrind.
#[inline]
pub(crate) fn is_running() -> bool {
    const RUNNING_ON_VALGRIND: isize = 0x1001;
    request(&[RUNNING_ON_VALGRIND, 0, 0, 0, 0, 0]) != 0
}

/// Runs `f`, which means to touch a stack below its stack pointer, with valgrind's reports off for the
/// calling thread. Inlined, so that it leaves no frame on a stack that `f` has cleaned.
#[inline(always)]
pub(crate) fn unreported<T>(f: impl FnOnce() -> T) -> T {
    const CHANGE_ERROR_DISABLEMENT: isize = 0x1801;
    request(&[CHANGE_ERROR_DISABLEMENT, 1, 0, 0, 0, 0]);
    let result = f();
    request(&[CHANGE_ERROR_DISABLEMENT, -1, 0, 0, 0, 0]);
    result
}

/// A client request. valgrind recognises the instructions; on a processor they do nothing.
#[inline(always)]
fn request(words: &'static [isize; 6]) -> usize {
    let mut answer = 0;
    // SAFETY: the rotations add up to two whole turns. valgrind reads the words, and answers in a register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words, inout("rdx") answer, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") words, inout("x3") answer, options(nostack),
        );
    }
    answer
}
