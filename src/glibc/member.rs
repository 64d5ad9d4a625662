//! A thread's first and last steps in libc. The child's side.

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use linux_raw_sys::general::__NR_set_robust_list;

use super::Glibc;
use super::descriptor::{Descriptor, RobustHead, RobustList};
use super::library::Version;
use crate::raw::{arch, syscall};

impl Glibc {
    /// Does what only the thread itself can do, and clears what the block's last thread left in
    /// libc's thread-locals.
    ///
    /// # Safety
    ///
    /// This is the first call into libc of a thread from `Listed::clone_thread`.
    pub(crate) unsafe fn enter(&self) {
        const GLOBAL_LOCALE: libc::locale_t = -1isize as libc::locale_t;
        const HWCAP2_SME: libc::c_ulong = 1 << 23;
        const ENABLED_OR_DEFERRED: c_int = 0;
        let robust_list = self.layout.fields.robust_list.0 + offset_of!(RobustList, head);
        let robust_list = [Descriptor::current().0 + robust_list, size_of::<RobustHead>()];
        // SAFETY: each call touches only this thread's block, which outlives it.
        unsafe {
            if cfg!(target_arch = "aarch64") && libc::getauxval(libc::AT_HWCAP2) & HWCAP2_SME != 0 {
                arch::stop_matrix_unit();
            }
            if let Some(rseq) = &self.rseq {
                rseq.register();
            }
            // Where this fails, it failed for the main thread too, and glibc has no robust mutexes.
            let _ = syscall(__NR_set_robust_list, robust_list);
            libc::uselocale(GLOBAL_LOCALE);
            (self.symbols.init_ctype)();
            while !libc::dlerror().is_null() {}
            // These two lay in the descriptor's tail, which is kept.
            if self.version < Version(36) {
                (self.symbols.set_cancel_type)(ENABLED_OR_DEFERRED, null_mut());
                (self.symbols.set_cancel_state)(ENABLED_OR_DEFERRED, null_mut());
            }
            *(self.symbols.h_errno_location)() = 0;
            *libc::__errno_location() = 0;
        }
    }

    /// The calling thread's tid, which `clone` stored in its descriptor.
    pub(crate) fn own_tid(&self) -> u32 {
        // SAFETY: the field is ours, and was written before the thread ran.
        unsafe { Descriptor::current().get(self.layout.fields.tid) }
    }

    /// Destroys the thread's thread-locals and key values. If it is the last thread, ends the
    /// process.
    ///
    /// # Safety
    ///
    /// The thread is ours and is exiting. It must not allocate afterwards: an allocator would set
    /// up state for it that nothing takes down.
    pub(crate) unsafe fn run_destructors(&self) {
        // As POSIX asks. Each kind of destructor may leave work for the other.
        const ROUNDS: usize = 4;
        let (own, fields) = (Descriptor::current(), &self.layout.fields);
        // SAFETY: all of this is the exiting thread's own, and glibc frees it the same way.
        unsafe {
            (self.symbols.call_tls_destructors)();
            for _ in 0..ROUNDS {
                if !self.destroy_key_values() {
                    break;
                }
                (self.symbols.call_tls_destructors)();
            }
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
        if self.symbols.thread_count.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: no other thread is left to race with.
            unsafe { libc::exit(0) }
        }
    }

    /// Blocks signals for good: a handler would find the thread-locals gone.
    ///
    /// # Safety
    ///
    /// This follows [`run_destructors`](Self::run_destructors).
    pub(crate) unsafe fn shut_out_signals(&self) {
        let _ = super::HELD_SIGNALS.block();
        // A handler may have registered a destructor since, which would go to the block's next thread.
        // SAFETY: the list is the exiting thread's own.
        unsafe { (self.symbols.call_tls_destructors)() };
    }

    /// Takes the thread off glibc's list.
    ///
    /// # Safety
    ///
    /// This is the thread's last call into libc, after [`shut_out_signals`](Self::shut_out_signals).
    pub(crate) unsafe fn leave(&self) {
        let (own, fields) = (Descriptor::current(), &self.layout.fields);
        // SAFETY: the creator linked it. After a fork, glibc linked it again.
        unsafe { self.threads.lock().unlink(own.address(fields.list)) };
        if fields.join_word.0 != fields.tid.0 {
            // SAFETY: the field is ours. The kernel will not clear it, and `pthread_kill` reads it.
            unsafe { AtomicU32::from_ptr(own.address(fields.tid)) }.store(0, Relaxed);
        }
    }
}
