//! Stacks for a program that runs code on them, as GCC's nested functions do.
//!
//! It mirrors the choice of a stack's permissions in glibc's `nptl/allocatestack.c`.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{__NR_mprotect, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::library::{IS_STATIC, Library};
use super::versions::Version;
use crate::host::refusal::{LibcRefusal, check};
use crate::raw::{StackLayout, syscall};

/// Read, write and execute, as a program header has it and as `mmap` has it.
const EXECUTABLE: u32 = PROT_READ | PROT_WRITE | PROT_EXEC;

pub(super) struct StackPermissions {
    /// The loader's `_dl_stack_flags`: what the objects loaded so far need of a stack.
    needed: &'static AtomicU32,
    /// Up to 2.40, `dlopen` may change that, and then all the stacks that glibc takes for its own. So
    /// ours go on that list.
    pub(super) may_change: bool,
}

impl StackPermissions {
    pub(super) fn find(library: &Library, version: Version) -> Result<Self, LibcRefusal> {
        // SAFETY: that is the variable's type under either name, and it lasts as long as the process.
        let permissions: &AtomicU32 = unsafe {
            if IS_STATIC {
                let renamed = library.find(c"_dl_stack_prot_flags");
                renamed.map_or_else(|| library.get(c"_dl_stack_flags"), Ok)?
            } else {
                // The permissions, a flag and a count lie before the one field that debuggers are told of.
                let slots =
                    library.offset(c"_thread_db_rtld_global__dl_tls_dtv_slotinfo_list", 8)?;
                &*((library.get::<usize>(c"_rtld_global")? + slots - 16) as *const AtomicU32)
            }
        };
        check(permissions.load(Relaxed) <= EXECUTABLE, "record of stack permissions")?;
        Ok(Self { needed: permissions, may_change: version <= Version(40) })
    }

    /// Makes the stack executable if the program needs that.
    ///
    /// # Safety
    ///
    /// We mapped the stack, and its area is listed, so that no `dlopen` can slip in between.
    pub(super) unsafe fn apply(&self, stack: &StackLayout) {
        if self.needed.load(Relaxed) == EXECUTABLE {
            let (start, end) = (stack.usable().start, stack.thread_area().end);
            // SAFETY: this only adds a permission, and one that the main thread's stack was given.
            let _ = unsafe { syscall(__NR_mprotect, [start, end - start, EXECUTABLE as usize]) };
        }
    }
}
