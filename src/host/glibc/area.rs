//! A thread area's life: what glibc does for its own threads, done for ours.
//!
//! The creator builds the area and clones. The child enters, runs and exits. Whoever frees the
//! stack releases the area.
//!
//! It mirrors `allocate_stack` in glibc's `nptl/allocatestack.c`, and `start_thread` in
//! `nptl/pthread_create.c`.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::probe::{Glibc, SIGCANCEL, SIGSETXID};
use super::shadow_stack;
use crate::host::{Area, Dtv, HeldSignals, Libc, LibcRefusal, StackOrigin};
use crate::process::Once;
use crate::raw::arch::{self, JumpCalls, Unwinding};
use crate::raw::{CloneArgs, CloneFlags, Entry, Errno, Guard, SignalSet, StackLayout, TidWord};

impl Libc for Glibc {
    type Listed = Listed;

    /// Never `SIGSETXID`: its sender holds the list's lock until every listed thread has answered.
    const HELD_SIGNALS: SignalSet = SignalSet::ASYNCHRONOUS.without(SIGSETXID);

    fn get() -> Result<&'static Self, LibcRefusal> {
        // Racing callers each probe. A lock here could deadlock with the loader's, or across fork.
        static GLIBC: Once<Glibc> = Once::new();
        if let Some(glibc) = GLIBC.get() {
            return Ok(glibc);
        }
        let glibc = Self::probe()?;
        glibc.become_multi_threaded()?;
        Ok(GLIBC.set(glibc))
    }

    fn permitted_mask(mask: SignalSet) -> SignalSet {
        mask.without(SIGCANCEL).without(SIGSETXID)
    }

    fn area_size(&self) -> usize {
        self.layout.area_size()
    }

    fn place(&self, memory: Range<usize>) -> Area {
        Area { thread_pointer: self.layout.thread_pointer_in(memory) }
    }

    fn record_place(&self, area: Area) -> *mut u8 {
        area.thread_pointer.wrapping_add_signed(self.layout.record_place()) as *mut u8
    }

    unsafe fn pthread(&self, area: Area) -> usize {
        self.control_block(area).0
    }

    unsafe fn build(
        &'static self,
        area: Area,
        stack: &StackLayout,
        origin: StackOrigin,
        table: Option<Dtv>,
    ) -> Result<Listed, Errno> {
        let is_mapped_by_us = origin != StackOrigin::Supplied;
        // SAFETY: the area is ours alone until it is linked, and has no thread after that either.
        unsafe {
            self.fill_control_block(area, stack, origin);
            // Listed before its thread-locals are filled in, or a `dlopen` in between would miss it.
            let mut listed = Listed::new(self, area);
            self.fill_tls(area, table)?;
            listed.progress = Progress::HasTls;
            // Reuse an ended thread's state for `getrandom`.
            if let Some(state) = self.random_state {
                state.take_over(self.control_block(area));
            }
            if let Some(rseq) = &self.rseq {
                rseq.reset(area.thread_pointer);
            }

            // The child copies our credentials, so no `setuid` may be half done. The list's lock waits
            // out one in progress. A later one sleeps on a word of this control block, until `enter`.
            let list = self.threads.lock();
            self.hold_off_setuid(area);
            // glibc has a second list, of threads whose stacks it mapped. Only those does `dlopen` make
            // executable, and the child of a fork reuse.
            if origin == StackOrigin::LikeLibcs
                || is_mapped_by_us && self.stack_permissions.may_change
            {
                list.move_among_glibcs_own(self.node(area));
            }
            drop(list);
            if is_mapped_by_us {
                self.stack_permissions.apply(stack);
            }
            Ok(listed)
        }
    }

    unsafe fn clone_thread(
        &self,
        listed: &mut Listed,
        _: &HeldSignals,
        flags: CloneFlags,
        stack: Range<usize>,
        entry: Entry,
        argument: *mut c_void,
    ) -> Result<u32, Errno> {
        let (area, fields) = (listed.area, &self.layout.fields);
        let mut args = CloneArgs::new(flags, stack);
        args.thread_pointer = area.thread_pointer as *mut c_void;
        args.parent_tid = self.control_block(area).address(fields.tid);
        args.child_tid = self.control_block(area).address(fields.tid_word);
        // The system call, in `raw/clone.rs`. It is `clone3` only in a process with a shadow stack.
        // SAFETY: glibc knows the thread pointer, and the caller vouches for the stack and `entry`.
        let tid = unsafe { shadow_stack::clone(&args, entry, argument) }?;
        listed.progress = Progress::HasThread;
        Ok(tid)
    }

    unsafe fn enter(&self, area: Area) -> u32 {
        // SAFETY: the thread is new and the area is its own. `clone` stored the tid before it ran.
        unsafe {
            debug_assert_eq!(arch::thread_pointer(), area.thread_pointer, "CLONE_SETTLS sets it");
            self.admit_setuid(area);
            if let Some(rseq) = &self.rseq {
                rseq.register();
            }
            self.register_robust_list(area);
            // Point at the tables of `isalpha`.
            self.reset_libc_state();
            self.control_block(area).get(self.layout.fields.tid)
        }
    }

    unsafe fn run(&self, _: Area, body: Unwinding, exit: Unwinding, argument: *mut c_void) {
        // `run_then_exit`, in `asm/`, does a `setjmp` and gives glibc the buffer. `pthread_exit` and
        // `pthread_cancel` unwind to that.
        let calls =
            JumpCalls { set_jump: self.symbols.set_jump, register: self.symbols.register_cancel };
        // SAFETY: those are the two functions that the routine expects; the caller vouches for the rest.
        unsafe { arch::run_then_exit(&calls, body, exit, argument) }
    }

    unsafe fn exit(&self, area: Area, finish: unsafe fn(*mut c_void), argument: *mut c_void) {
        // SAFETY: the area is the calling thread's, and each step follows the one that it needs.
        unsafe {
            // All that may allocate, or wait for a thread that a signal has stopped, comes first.
            self.run_destructors();
            // That includes malloc's tcache.
            self.free_buffers();
            self.refuse_cancellation(area);
            self.hand_on_random_state(area);
            // If the main thread has called `pthread_exit`, the last thread calls `exit`.
            self.end_process_if_last();

            let _ = Self::HELD_SIGNALS.block();
            // The tid is about to be free for any new thread, which `pthread_kill` must not hit.
            self.exiting.set(self.control_block(area), &self.symbols);
            // A `setuid` that has picked us already waits for our handler, so stay until that has run.
            self.answer_setuid(area);
            finish(argument);
            // Leave the block as glibc expects an ended thread's.
            self.clear_control_block(area);
        }
    }

    unsafe fn lend(&self, area: Area, _: Range<usize>) -> bool {
        let fields = &self.layout.fields;
        // SAFETY: the control block names just those pages already. Until the thread is joined or
        // detached, only its fork would read the byte.
        unsafe {
            self.control_block(area).set(fields.user_stack.0, fields.glibcs_stack(Guard::Mprotect))
        };
        true
    }

    unsafe fn was_detached(&self, area: Area) -> bool {
        // SAFETY: `exit` calls `finish` late enough for this.
        unsafe { self.settle_detach(area) }
    }

    unsafe fn is_gone(&self, area: Area) -> bool {
        // SAFETY: the area is mapped, and has had a thread.
        unsafe { self.tid_word(area) }.is_clear()
    }

    unsafe fn wait(&self, area: Area, timeout: Option<Duration>) {
        // SAFETY: the area is mapped, and has had a thread.
        let word = unsafe { self.tid_word(area) };
        if timeout.is_some() { word.sleep(timeout) } else { word.wait() }
    }

    unsafe fn release(&self, area: Area) -> Option<Dtv> {
        // SAFETY: the creator linked the area, and after a fork glibc linked it again. Once it is
        // unlinked, the loader no longer finds it.
        unsafe {
            self.threads.lock().unlink(self.node(area));
            // Left only by a thread that made the exit call itself, or that never was.
            self.hand_on_random_state(area);
            self.take_dtv(area)
        }
    }
}

impl Glibc {
    /// # Safety
    ///
    /// The area is the calling thread's, or has no thread.
    unsafe fn hand_on_random_state(&self, area: Area) {
        if let Some(state) = self.random_state {
            // SAFETY: it asks just that.
            unsafe { state.hand_on(self.control_block(area)) };
        }
    }

    /// # Safety
    ///
    /// The area stays mapped, and is not rebuilt, for as long as the result is used.
    unsafe fn tid_word<'a>(&self, area: Area) -> &'a TidWord {
        // SAFETY: a `TidWord` is an atomic word, and this is the one that `clone` was given.
        unsafe { &*self.control_block(area).address(self.layout.fields.tid_word).cast() }
    }
}

/// An area that glibc counts and lists. Unless it got a thread, dropping it undoes the build.
pub(crate) struct Listed {
    glibc: &'static Glibc,
    area: Area,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Linked,
    HasTls,
    HasThread,
}

impl Listed {
    /// # Safety
    ///
    /// The area has a control block, is on no list, and stays mapped until it is unlinked.
    unsafe fn new(glibc: &'static Glibc, area: Area) -> Self {
        // SAFETY: that is all that `link` asks.
        unsafe { glibc.threads.lock().link(glibc.node(area)) };
        glibc.symbols.thread_count.fetch_add(1, Relaxed);
        Self { glibc, area, progress: Progress::Linked }
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let Self { glibc, area, progress } = *self;
        if progress == Progress::HasThread {
            return;
        }
        glibc.symbols.thread_count.fetch_sub(1, Relaxed);
        // SAFETY: `new` linked the area, and no thread was made to use it.
        unsafe {
            // First, since a `setuid` that waits for this area has the list's lock.
            glibc.admit_setuid(area);
            match progress {
                Progress::HasTls => drop(glibc.release(area)),
                _ => glibc.threads.lock().unlink(glibc.node(area)),
            }
        }
    }
}
