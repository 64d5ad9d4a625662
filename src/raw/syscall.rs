//! System calls that touch neither `errno` nor any other thread-local.

#![allow(unsafe_code)]

use linux_raw_sys::general::{__NR_getpid, __NR_gettid, __NR_tgkill};

use super::{Errno, arch};

/// Makes system call `number` with up to six arguments.
///
/// # Safety
///
/// The call must be sound with these arguments, as for any foreign function.
pub unsafe fn syscall<const N: usize>(number: u32, arguments: [usize; N]) -> Result<usize, Errno> {
    const { assert!(N <= 6, "a system call takes at most six arguments") };
    let mut registers = [0; 6];
    registers[..N].copy_from_slice(&arguments);
    // SAFETY: the caller vouches for the call.
    Errno::check(unsafe { arch::syscall(number as usize, &registers) })
}

/// The kernel's id for the calling thread.
pub fn tid() -> u32 {
    // SAFETY: gettid only returns a number.
    unsafe { arch::syscall(__NR_gettid as usize, &[0; 6]) as u32 }
}

/// Sends `signal` to a thread of this process; 0 only asks whether there is one.
pub(crate) fn signal_thread(tid: u32, signal: u32) -> Result<(), Errno> {
    // SAFETY: neither call touches memory.
    unsafe {
        let process = syscall(__NR_getpid, [])?;
        syscall(__NR_tgkill, [process, tid as usize, signal as usize]).map(drop)
    }
}
