//! A thread's own steps into and out of glibc. The child's side.

use std::mem::offset_of;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use linux_raw_sys::general::__NR_set_robust_list;

use super::control_block::{ControlBlock, RobustHead, RobustList};
use super::probe::Glibc;
use crate::host::Area;
use crate::raw::{arch, syscall};

/// Bits of `cancelhandling`: the thread has begun to exit, and its control block has been given up.
const EXITING: u32 = 1 << 4;
const TERMINATED: u32 = 1 << 5;

impl Glibc {
    /// Tells the kernel where the thread lists the robust mutexes that it holds.
    ///
    /// # Safety
    ///
    /// `area` is the calling thread's.
    pub(super) unsafe fn register_robust_list(&self, area: Area) {
        let head = self.control_block(area).0
            + self.layout.fields.robust_list.0
            + offset_of!(RobustList, head);
        // Where this fails, it failed for the main thread too, and glibc has no robust mutexes.
        // SAFETY: the area outlives the thread.
        let _ = unsafe { syscall(__NR_set_robust_list, [head, size_of::<RobustHead>()]) };
    }

    /// Clears what came with the leftovers and a program could see.
    ///
    /// # Safety
    ///
    /// The calling thread is new.
    pub(super) unsafe fn reset_libc_state(&self) {
        const HWCAP2_SME: libc::c_ulong = 1 << 23;
        // SAFETY: each call touches only this thread's own state.
        unsafe {
            if cfg!(target_arch = "aarch64") && libc::getauxval(libc::AT_HWCAP2) & HWCAP2_SME != 0 {
                arch::stop_matrix_unit();
            }
            (self.symbols.init_ctype)();
            *(self.symbols.h_errno_location)() = 0;
            *libc::__errno_location() = 0;
        }
    }

    /// Destroys the thread's thread-locals and key values.
    ///
    /// # Safety
    ///
    /// The calling thread is exiting.
    pub(super) unsafe fn run_destructors(&self) {
        // As POSIX asks. Each kind of destructor may leave work for the other.
        const ROUNDS: usize = 4;
        // SAFETY: the values are the exiting thread's own, and glibc destroys them the same way.
        unsafe {
            (self.symbols.call_tls_destructors)();
            for _ in 0..ROUNDS {
                if !self.destroy_key_values() {
                    break;
                }
                (self.symbols.call_tls_destructors)();
            }
        }
    }

    /// Up to 2.42, glibc's `pthread_detach` unlists an exiting thread and frees its thread-locals,
    /// unless it is marked as given up. We still need both, so it is marked until its last step.
    /// This is for a thread that a cancellation or `pthread_exit` has made an exiting one already.
    ///
    /// # Safety
    ///
    /// `area` is the calling thread's.
    pub(super) unsafe fn hold_off_detach(&self, area: Area) {
        // SAFETY: the area outlives the thread.
        let word = unsafe { self.word(area, self.layout.fields.cancel_handling) };
        if word.load(Relaxed) & EXITING != 0 {
            word.fetch_or(TERMINATED, Relaxed);
        }
    }

    /// # Safety
    ///
    /// `area` is the calling thread's, which uses no thread-local after this.
    pub(super) unsafe fn admit_detach(&self, area: Area) {
        // SAFETY: the area outlives the thread.
        unsafe { self.word(area, self.layout.fields.cancel_handling) }
            .fetch_and(!TERMINATED, Release);
    }

    /// Makes `pthread_cancel` and `setuid` pass the thread by, now that its destructors have run.
    /// True if a cancellation or `pthread_exit` brought it here.
    ///
    /// # Safety
    ///
    /// `area` is the calling thread's.
    pub(super) unsafe fn refuse_cancellation(&self, area: Area) -> bool {
        // SAFETY: the area outlives the thread.
        let word = unsafe { self.word(area, self.layout.fields.cancel_handling) };
        // Both at once, for the reason given at `hold_off_detach`.
        word.fetch_or(EXITING | TERMINATED, Relaxed) & EXITING != 0
    }

    /// Frees those of the thread's buffers that we can reach.
    ///
    /// # Safety
    ///
    /// The calling thread has run its destructors.
    pub(super) unsafe fn free_buffers(&self) {
        let (own, fields) = (ControlBlock::current(), &self.layout.fields);
        // SAFETY: all of this is the exiting thread's own, and glibc frees it the same way.
        unsafe {
            self.free_key_blocks();
            // Closing a resolver that was never opened would close descriptor 0.
            if (*own.address(fields.resolver)).name_servers != 0 {
                (self.symbols.close_resolver)(own.address(fields.resolver).cast());
                own.address(fields.resolver).write_bytes(0, 1);
            }
            if !own.get(fields.priorities).is_null() {
                libc::free(own.address(fields.priorities).replace(null_mut()));
            }
        }
    }

    /// Once the main thread has called `pthread_exit`, the last thread to exit ends the process.
    pub(super) fn end_process_if_last(&self) {
        if self.symbols.thread_count.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: no other thread is left to race with.
            unsafe { libc::exit(0) }
        }
    }

    /// Takes the thread off glibc's list.
    ///
    /// # Safety
    ///
    /// `area` is the calling thread's, which makes no further call into glibc.
    pub(super) unsafe fn unlist(&self, area: Area) {
        let fields = &self.layout.fields;
        // SAFETY: the creator linked it. After a fork, glibc linked it again.
        unsafe { self.threads.lock().unlink(self.node(area)) };
        if fields.tid_word.0 != fields.tid.0 {
            // SAFETY: the area outlives the thread. The kernel clears only the tid word.
            unsafe { self.word(area, fields.tid) }.store(0, Relaxed);
        }
    }
}
