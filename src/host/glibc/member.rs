//! A thread's own steps into and out of glibc, which mirror its `start_thread`. The child's side.
//!
//! That is in `nptl/pthread_create.c`.

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};

use linux_raw_sys::general::__NR_set_robust_list;

use super::control_block::{ControlBlock, RobustHead, RobustList};
use super::layout::{DETACHED, ENDING};
use super::probe::Glibc;
use crate::host::Area;
use crate::raw::{arch, syscall};

/// Bits of `cancelhandling`: the thread has begun to exit, and its control block has been given up.
const EXITING: u32 = 1 << 4;
pub(super) const TERMINATED: u32 = 1 << 5;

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

    /// Sets what has no constant initial value: the tables of `isalpha` and its kin.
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

    /// Frees all that glibc keeps for the thread, and ends its use of malloc.
    ///
    /// # Safety
    ///
    /// The calling thread has run its destructors.
    pub(super) unsafe fn free_buffers(&self) {
        let priorities = ControlBlock::current().address(self.layout.fields.priorities);
        // SAFETY: all of this is the exiting thread's own, and glibc frees it the same way.
        unsafe {
            self.free_key_blocks();
            if !priorities.read().is_null() {
                libc::free(priorities.replace(null_mut()));
            }
            (self.thread_freeres)();
        }
    }

    /// Makes `pthread_cancel` and `setuid` pass the thread by.
    ///
    /// # Safety
    ///
    /// `area` is the calling thread's, which has run its destructors.
    pub(super) unsafe fn refuse_cancellation(&self, area: Area) {
        // SAFETY: the area outlives the thread.
        unsafe { self.word(area, self.layout.fields.cancel_handling) }.fetch_or(EXITING, SeqCst);
    }

    /// The thread's half of the race with glibc's own `pthread_detach`. True if the thread came second.
    ///
    /// # Safety
    ///
    /// `area` is the calling thread's, which [refuses cancellation](Self::refuse_cancellation).
    pub(super) unsafe fn settle_detach(&self, area: Area) -> bool {
        let (own, fields) = (self.control_block(area), &self.layout.fields);
        // SAFETY: the area outlives the thread, and glibc too changes these fields only atomically.
        unsafe {
            if fields.has_join_state() {
                return self.word(area, fields.tid_word).swap(ENDING, AcqRel) == DETACHED;
            }
            // Here both may find that they came second, and one more bit decides.
            AtomicUsize::from_ptr(own.address(fields.join_id)).load(SeqCst) == own.0
                && self.word(area, fields.cancel_handling).fetch_or(TERMINATED, AcqRel) & TERMINATED
                    == 0
        }
    }

    /// Once the main thread has called `pthread_exit`, the last thread to exit ends the process.
    pub(super) fn end_process_if_last(&self) {
        if self.symbols.thread_count.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: no other thread is left to race with.
            unsafe { libc::exit(0) }
        }
    }

    /// Leaves the control block as glibc expects an ended thread's, should it reuse the stack.
    ///
    /// # Safety
    ///
    /// `area` is the calling thread's, which makes no further call into glibc.
    pub(super) unsafe fn clear_control_block(&self, area: Area) {
        let fields = &self.layout.fields;
        // SAFETY: only this thread uses its keys, and the area outlives it.
        unsafe {
            self.control_block(area).address(fields.first_key_block).write_bytes(0, 1);
            // The kernel clears only the tid word.
            if fields.has_join_state() {
                self.word(area, fields.tid).store(0, Relaxed);
            }
        }
    }
}
