//! A thread area's life: what glibc does for its own threads, done for ours.
//!
//! The creator builds the area and clones. The child enters, runs and exits. Whoever frees the
//! stack releases the area.

use std::ffi::c_void;
use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use once_cell::race::OnceBox;

use super::messages;
use super::probe::{Glibc, SIGCANCEL, SIGSETXID};
use crate::host::{Area, Libc, Refusal};
use crate::raw::arch::{self, JumpCalls, Unwinding};
use crate::raw::{self, CloneArgs, CloneFlags, Entry, Errno, SignalSet, StackLayout, TidWord};

impl Libc for Glibc {
    type Listed = Listed;

    /// Never `SIGSETXID`: its sender holds the list's lock until every listed thread has answered.
    const HELD_SIGNALS: SignalSet = SignalSet::ASYNCHRONOUS.without(SIGSETXID);

    fn get() -> Result<&'static Self, Refusal> {
        // Racing callers each probe. A lock here could deadlock with the loader's, or across fork.
        static GLIBC: OnceBox<Glibc> = OnceBox::new();
        GLIBC.get_or_try_init(|| {
            let glibc = Self::probe()?;
            glibc.become_multi_threaded()?;
            Ok(Box::new(glibc))
        })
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

    fn annex(&self, area: Area) -> *mut u8 {
        area.thread_pointer.wrapping_add_signed(self.layout.annex()) as *mut u8
    }

    unsafe fn pthread(&self, area: Area) -> usize {
        self.control_block(area).0
    }

    unsafe fn build(&'static self, area: Area, stack: &StackLayout) -> Result<Listed, Errno> {
        // SAFETY: the area is ours alone until it is linked, and has no thread after that either.
        unsafe {
            self.fill_control_block(area, stack);
            // Listed before its thread-locals are filled in, or a `dlopen` in between would miss it.
            let mut listed = Listed::new(self, area);
            self.fill_tls(area)?;
            self.take_over_leftovers(area);
            listed.has_tls = true;
            Ok(listed)
        }
    }

    unsafe fn clone_thread(
        &self,
        listed: Listed,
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

        // The child copies our credentials, so no `setuid` may be half done. The lock waits out one
        // in progress; the futex holds off a later one, without making other creators wait.
        let list = self.threads.lock();
        // SAFETY: the area is mapped, and has no thread yet.
        unsafe { self.hold_off_setuid(area) };
        drop(list);
        // SAFETY: glibc knows the thread pointer, and the caller vouches for the stack and `entry`.
        let cloned = unsafe { raw::clone(&args, entry, argument) };
        match cloned {
            // A thread that exists takes itself off the list.
            Ok(_) => mem::forget(listed),
            // SAFETY: the area is still mapped, since no thread can have freed it.
            Err(_) => unsafe { self.admit_setuid(area) },
        }
        cloned
    }

    unsafe fn enter(&self, area: Area) -> u32 {
        // SAFETY: the thread is new and the area is its own. `clone` stored the tid before it ran.
        unsafe {
            self.admit_setuid(area);
            self.rseq.iter().for_each(|rseq| rseq.register());
            self.register_robust_list(area);
            self.reset_libc_state();
            self.control_block(area).get(self.layout.fields.tid)
        }
    }

    unsafe fn run(&self, _: Area, body: Unwinding, exit: Unwinding, argument: *mut c_void) {
        let calls =
            JumpCalls { set_jump: self.symbols.set_jump, register: self.symbols.register_cancel };
        // SAFETY: those are the two functions that the routine expects; the caller vouches for the rest.
        unsafe { arch::run_then_exit(&calls, body, exit, argument) }
    }

    unsafe fn exit(&self, area: Area, finish: unsafe fn(*mut c_void), argument: *mut c_void) {
        // SAFETY: the area is the calling thread's, and each step follows the one that it needs.
        unsafe {
            self.hold_off_detach(area);
            self.run_destructors();
            if self.refuse_cancellation(area) {
                self.remains.abandon_calls(area);
            }
            self.free_buffers();
            messages::free(self.exiting.end());
            self.end_process_if_last();
            // From here on, a signal handler would find the thread-locals gone. One that ran a moment
            // ago may have made new ones, so their destructors get one more turn.
            let _ = Self::HELD_SIGNALS.block();
            (self.symbols.call_tls_destructors)();
            // The tid is about to be free for any new thread, which `pthread_kill` must not hit.
            self.exiting.set(self.control_block(area), &self.symbols);
            finish(argument);
            // After `finish`, which may free: this ends the thread's use of malloc.
            self.remains.free();
            // Off the list first: a `fork` frees what each listed thread has, and must not find it twice.
            self.unlist(area);
            self.remains.leftovers().inspect(|leftovers| leftovers.hand_on(area));
            self.admit_detach(area);
        }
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

    unsafe fn release(&self, area: Area) -> bool {
        // SAFETY: the area is mapped, and the node is two atomics.
        let has_exited = unsafe { &*self.node(area) }.was_unlinked();
        if has_exited {
            // SAFETY: the thread is gone, and the loader no longer finds the area.
            unsafe { self.free_dynamic_tls(area) };
        }
        has_exited
    }
}

impl Glibc {
    /// # Safety
    ///
    /// The area stays mapped, and is not rebuilt, for as long as the result is used.
    unsafe fn tid_word<'a>(&self, area: Area) -> &'a TidWord {
        // SAFETY: a `TidWord` is an atomic word, and this is the one that `clone` was given.
        unsafe { &*self.control_block(area).address(self.layout.fields.tid_word).cast() }
    }

    /// Frees the thread-locals of libraries that were loaded later, and the loader's table of them.
    ///
    /// # Safety
    ///
    /// The area has its table, is off the list, and no thread uses it.
    unsafe fn free_dynamic_tls(&self, area: Area) {
        // SAFETY: `false` leaves the area itself alone, which is not from malloc.
        unsafe { (self.symbols.deallocate_tls)(area.thread_pointer, false) };
    }
}

/// An area that glibc counts and lists, but that has no thread yet. Dropping it undoes the build.
pub(crate) struct Listed {
    glibc: &'static Glibc,
    area: Area,
    has_tls: bool,
}

impl Listed {
    /// # Safety
    ///
    /// The area has a control block, is on no list, and stays mapped until it is unlinked.
    unsafe fn new(glibc: &'static Glibc, area: Area) -> Self {
        // SAFETY: that is all that `link` asks.
        unsafe { glibc.threads.lock().link(glibc.node(area)) };
        glibc.symbols.thread_count.fetch_add(1, Relaxed);
        Self { glibc, area, has_tls: false }
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let Self { glibc, area, has_tls } = *self;
        glibc.symbols.thread_count.fetch_sub(1, Relaxed);
        // SAFETY: `new` linked the area, and no thread was made to use or unlink it.
        unsafe {
            glibc.threads.lock().unlink(glibc.node(area));
            if has_tls {
                glibc.remains.leftovers().inspect(|leftovers| leftovers.hand_on(area));
                glibc.free_dynamic_tls(area);
            }
        }
    }
}
