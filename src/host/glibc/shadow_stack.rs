//! The one case where a thread comes from `clone3`.
//!
//! While a shadow stack is on, the kernel maps one for each new thread. `clone3` tells it the size of the
//! thread's stack. `clone` does not, so the kernel goes by `ulimit -s`, and a thread with a larger stack
//! would overflow its shadow stack first. glibc turns them on only where the user asks, and musl never.
//!
//! The kernel's side is `shstk_alloc_thread_stack` in `arch/x86/kernel/shstk.c`.

#![allow(unsafe_code)]

use std::ffi::c_void;

use crate::raw::{self, CloneArgs, Entry, Errno, arch};

/// # Safety
///
/// As for [`raw::clone`].
pub(super) unsafe fn clone(
    args: &CloneArgs,
    entry: Entry,
    argument: *mut c_void,
) -> Result<u32, Errno> {
    // SAFETY: both calls ask the same, and only one makes a thread.
    unsafe {
        match arch::has_shadow_stack().then(|| raw::clone3(args, entry, argument)) {
            None | Some(Err(Errno::NOSYS)) => raw::clone(args, entry, argument),
            Some(outcome) => outcome,
        }
    }
}
