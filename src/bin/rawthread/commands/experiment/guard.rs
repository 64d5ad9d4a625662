//! A stack with nothing between it and its neighbour.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::hint::black_box;
use std::slice;

use anyhow::Result;
use nix::errno::Errno;
use rawthread::raw::{CloneArgs, CloneFlags, Guard, Stack, StackSizes, page_size};

use super::task;
use super::trial::Experiment;
use super::trial::Trial::{With, Without};

pub const NO_GUARD: Experiment = Experiment {
    name: "no-guard",
    setup: "The thread recurses past the end of its stack, toward someone else's data.",
    trials: &[With("a guard page", || overflow(1)), Without("a guard page", || overflow(0))],
};

/// The size of the stack and of its neighbour: whole pages of any size.
const SIZE: usize = 64 << 10;
const DATA: u8 = 0x55;

/// ```text
/// low | neighbour | guard, or not | stack | high
/// ```
fn overflow(guard_pages: usize) -> Result<String> {
    let guard = guard_pages * page_size();
    let memory = Stack::map(StackSizes::new(2 * SIZE + guard), Guard::Mprotect)?;
    let usable = memory.layout().usable();
    let (neighbour, stack) = (usable.start, usable.end - SIZE..usable.end);
    // SAFETY: both ranges are inside the new mapping.
    unsafe {
        (neighbour as *mut u8).write_bytes(DATA, SIZE);
        Errno::result(libc::mprotect((neighbour + SIZE) as *mut c_void, guard, libc::PROT_NONE))?;
    }
    let arguments = |_| CloneArgs::new(CloneFlags::MINIMAL, stack);
    // SAFETY: the body only computes, and stops before it leaves the mapping.
    unsafe { task::beside(arguments, || recurse_to(neighbour + SIZE / 2), |_| {}) }?;

    // SAFETY: the thread is gone, and the mapping is still there.
    let data = unsafe { slice::from_raw_parts(neighbour as *const u8, SIZE) };
    let lost = data.iter().filter(|&&byte| byte != DATA).count();
    Ok(format!("no fault, and {lost} bytes of the neighbour were overwritten"))
}

fn recurse_to(address: usize) {
    let frame = [0_u8; 256];
    if black_box(&frame).as_ptr() as usize > address {
        recurse_to(address);
    }
    black_box(&frame);
}
