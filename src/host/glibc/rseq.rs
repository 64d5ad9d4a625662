//! The rseq area, where the kernel keeps a thread's CPU number, which `sched_getcpu` reads (glibc 2.35).
//!
//! It mirrors glibc's `sysdeps/unix/sysv/linux/rseq-internal.h`. The kernel's side is `kernel/rseq.c`.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::__NR_rseq;

use super::exiting::{Exiting, INNER_RSEQ_AREA};
use super::layout::{Layout, contains};
use super::library::Library;
use crate::host::refusal::{LibcRefusal, check};
use crate::raw::{arch, syscall};

/// What must precede an abort handler. All threads of a process use glibc's choice.
const SIGNATURE: usize = if cfg!(target_arch = "x86_64") { 0x5305_3053 } else { 0xd428_bc00 };
/// The kernel takes no smaller rseq area.
const LEAST_SIZE: usize = 32;

// `cpu_id` before the kernel has written it.
const TO_REGISTER: i32 = -1;
const OFF: i32 = -2;

pub(super) struct Rseq {
    /// From the thread pointer.
    offset: isize,
    size: usize,
    /// Whether glibc tells programs where it is.
    is_public: bool,
}

impl Rseq {
    pub(super) fn find(
        library: &Library,
        layout: &Layout,
        exiting: &Exiting,
    ) -> Result<Option<Self>, LibcRefusal> {
        // SAFETY: these are public constants of these types.
        let found = unsafe {
            (library.find::<&isize>(c"__rseq_offset"), library.find::<&u32>(c"__rseq_size"))
        };
        let (Some(&offset), Some(&size)) = found else { return Ok(Self::hidden(layout, exiting)) };
        let size = LEAST_SIZE.max(size as usize);
        check(contains(&layout.extent, &(offset..offset + size as isize)), "rseq area")?;
        Ok(Some(Self { offset, size, is_public: true }))
    }

    /// The 2.34 of RHEL 9.0 ends its control block with an rseq area, and exports no word of it. Left at
    /// zero, it would put every thread on CPU 0. In another 2.34 the same bytes are padding, so we do not
    /// register them, and only mark them as off: `sched_getcpu` then asks the kernel.
    fn hidden(layout: &Layout, exiting: &Exiting) -> Option<Self> {
        let (start, size) =
            (exiting.end_of_buffers().next_multiple_of(INNER_RSEQ_AREA), INNER_RSEQ_AREA);
        let offset = layout.control_block + start as isize;
        (start + size <= layout.control_block_size()).then_some(Self {
            offset,
            size,
            is_public: false,
        })
    }

    /// Creator: clears the rseq area. The new thread is to register it if the caller has its own.
    ///
    /// # Safety
    ///
    /// `thread_pointer` is that of a thread area that no thread uses.
    pub(super) unsafe fn reset(&self, thread_pointer: usize) {
        // SAFETY: `find` saw that it lies inside any thread area.
        unsafe {
            let wanted = self.is_public && self.cpu_id(arch::thread_pointer()).load(Relaxed) >= 0;
            (thread_pointer.wrapping_add_signed(self.offset) as *mut u8).write_bytes(0, self.size);
            self.cpu_id(thread_pointer).store(if wanted { TO_REGISTER } else { OFF }, Relaxed);
        }
    }

    /// Child: registers the rseq area.
    ///
    /// # Safety
    ///
    /// The calling thread is new, and its thread area was [`reset`](Self::reset).
    pub(super) unsafe fn register(&self) {
        // SAFETY: the thread area outlives the thread, so the kernel may write to it until the end.
        unsafe {
            let own = arch::thread_pointer();
            let arguments = [own.wrapping_add_signed(self.offset), self.size, 0, SIGNATURE];
            if self.cpu_id(own).load(Relaxed) == TO_REGISTER
                && syscall(__NR_rseq, arguments).is_err()
            {
                self.cpu_id(own).store(OFF, Relaxed);
            }
        }
    }

    /// # Safety
    ///
    /// `thread_pointer` is that of a thread area.
    unsafe fn cpu_id(&self, thread_pointer: usize) -> &AtomicI32 {
        // SAFETY: it is the rseq area's second word.
        unsafe {
            AtomicI32::from_ptr(thread_pointer.wrapping_add_signed(self.offset + 4) as *mut i32)
        }
    }
}
