//! A thread area's life: what musl does for its own threads, done for ours.
//!
//! The creator builds the area and clones. The child runs, and leaves through musl's own
//! `pthread_exit`. Whoever frees the stack releases the area.
//!
//! It mirrors `__pthread_create` and `start` in musl's `src/thread/pthread_create.c`.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::exit::{self, SIGCANCEL, SIGSYNCCALL, SIGTIMER};
use super::layout::{Cleanup, ControlBlock, EXITED, Head, JOINABLE};
use super::probe::{_pthread_cleanup_push, Musl};
use super::tls::{module_count, wait_for_dlopen};
use crate::host::{Area, Dtv, HeldSignals, Libc, LibcRefusal, StackOrigin};
use crate::process::Once;
use crate::raw::arch::Unwinding;
use crate::raw::futex::{self, Kind};
use crate::raw::{self, CloneArgs, CloneFlags, Entry, Errno, SignalSet, StackLayout};

impl Libc for Musl {
    type Listed = Listed;

    const HELD_SIGNALS: SignalSet = exit::HELD_SIGNALS;

    fn get() -> Result<&'static Self, LibcRefusal> {
        // Racing callers each probe. A lock here could deadlock with the loader's, or across fork.
        static MUSL: Once<Musl> = Once::new();
        if let Some(musl) = MUSL.get() {
            return Ok(musl);
        }
        let musl = Self::probe()?;
        musl.become_multi_threaded()?;
        Ok(MUSL.set(musl))
    }

    fn permitted_mask(mask: SignalSet) -> SignalSet {
        mask.without(SIGTIMER).without(SIGCANCEL).without(SIGSYNCCALL)
    }

    fn area_size(&self) -> usize {
        self.tls.area_size()
    }

    fn place(&self, memory: Range<usize>) -> Area {
        Area { thread_pointer: self.tls.thread_pointer_in(memory) }
    }

    fn record_place(&self, area: Area) -> *mut u8 {
        Head::of(area).cast::<u8>().wrapping_add(mem::offset_of!(Head, record_place))
    }

    unsafe fn pthread(&self, area: Area) -> usize {
        Head::of(area) as usize + mem::offset_of!(Head, control_block)
    }

    unsafe fn build(
        &'static self,
        area: Area,
        stack: &StackLayout,
        _: StackOrigin,
        _: Option<Dtv>,
    ) -> Result<Listed, Errno> {
        // SAFETY: the area is ours alone, and the count is the calling thread's.
        unsafe {
            self.fill_head(area, stack);
            let modules = module_count();
            self.tls.fill(area, modules)?;
            Ok(Listed { musl: self, area, modules, has_thread: false })
        }
    }

    unsafe fn clone_thread(
        &self,
        listed: &mut Listed,
        held: &HeldSignals,
        flags: CloneFlags,
        stack: Range<usize>,
        entry: Entry,
        argument: *mut c_void,
    ) -> Result<u32, Errno> {
        let area = listed.area;
        // The list stays locked until the thread is on it, so that nothing can miss it.
        let mut list = self.threads.lock();
        list.count_in();
        // SAFETY: musl knows the thread pointer, and the caller vouches for the stack and `entry`.
        // The child cannot exit before it is linked, since that takes the lock.
        let clone = || unsafe {
            if cfg!(not(target_feature = "crt-static")) {
                // A `dlopen` counts the threads, and later gives thread-locals to each on the list.
                // One that counted before we did has none for this thread, so it must end first.
                list.unlocked(|| held.released(wait_for_dlopen));
                while listed.modules != module_count() {
                    listed.modules = module_count();
                    list.unlocked(|| held.released(|| self.tls.fill(area, listed.modules)))?;
                }
            }
            let new = &raw mut (*Head::of(area)).control_block;
            let mut args = CloneArgs::new(flags, stack);
            args.thread_pointer = area.thread_pointer as *mut c_void;
            args.parent_tid = &raw mut (*new).tid;
            args.child_tid = self.threads.lock.as_ptr();
            let tid = raw::clone(&args, entry, argument)?;
            list.link(new);
            Ok(tid)
        };
        let cloned = clone();
        match cloned {
            Ok(_) => listed.has_thread = true,
            // SAFETY: it was counted in above.
            Err(_) => unsafe { list.count_out() },
        }
        cloned
    }

    unsafe fn enter(&self, area: Area) -> u32 {
        let head = Head::of(area);
        // SAFETY: the area is the thread's own. `clone` stored the tid before it ran.
        unsafe {
            (*head).notes.tid = (*head).control_block.tid;
            (*head).notes.tid
        }
    }

    unsafe fn run(&self, _: Area, body: Unwinding, exit: Unwinding, argument: *mut c_void) {
        let mut cleanup = Cleanup::default();
        // SAFETY: musl's `pthread_exit` does not unwind. It calls the cleanup from where it stands,
        // while this frame is still there; and `exit` does not return.
        unsafe {
            _pthread_cleanup_push(&mut cleanup, exit, argument);
            body(argument);
            exit(argument);
        }
    }

    unsafe fn exit(&self, area: Area, finish: unsafe fn(*mut c_void), argument: *mut c_void) {
        // SAFETY: the probe made the key, and the caller vouches for the rest.
        unsafe { exit::exit(area, finish, argument) }
    }

    unsafe fn lend(&self, area: Area, pages: Range<usize>) -> bool {
        // SAFETY: musl reads the field only once the thread is joined or detached.
        unsafe { (*Head::of(area)).control_block.mapping = [pages.start, pages.len()] };
        true
    }

    /// The thread says EXITED while it holds the list's lock, which the kernel then releases.
    unsafe fn is_gone(&self, area: Area) -> bool {
        let head = Head::of(area);
        // SAFETY: the area is mapped, and the thread noted its tid long before it exited.
        unsafe {
            (*head).control_block.state.load(Acquire) == EXITED
                && !self.threads.is_held_by((*head).notes.tid)
        }
    }

    unsafe fn wait(&self, area: Area, timeout: Option<Duration>) {
        // SAFETY: the area is mapped, and has had a thread.
        let (state, is_gone) =
            unsafe { (&(*Head::of(area)).control_block.state, || self.is_gone(area)) };
        if timeout.is_none() {
            raw::spin_until(is_gone);
        }
        while let now @ 1.. = state.load(Acquire) {
            futex::wait(state, now, Kind::Private, timeout);
            if timeout.is_some() {
                if state.load(Acquire) != EXITED {
                    return;
                }
                // musl wakes one waiter, and only a wait with a timeout can have company.
                futex::wake_all(state, Kind::Private);
            }
        }
        if !is_gone() {
            let _held = HeldSignals::hold(Self::HELD_SIGNALS, None);
            self.threads.wait_for_holder();
        }
    }

    unsafe fn release(&self, area: Area) -> Option<Dtv> {
        // SAFETY: the thread is gone, and `pthread_exit` took it off the list.
        unsafe { self.tls.free(area) };
        None
    }
}

impl Musl {
    /// # Safety
    ///
    /// The area is mapped and the caller's alone.
    unsafe fn fill_head(&self, area: Area, stack: &StackLayout) {
        let (head, own) = (Head::of(area), ControlBlock::current());
        // SAFETY: the caller owns the area, zeroes are valid for these parts, and the probe checked
        // the fields. The record is left alone.
        unsafe {
            let new = &raw mut (*head).control_block;
            new.write_bytes(0, 1);
            (&raw mut (*head).keys).write_bytes(0, 1);
            (&raw mut (*head).notes).write_bytes(0, 1);
            (*new).itself = new;
            (*new).canary = (*own).canary;
            (*new).system_call_entry = (*own).system_call_entry;
            (*new).state.store(JOINABLE, Relaxed);
            (*new).stack_top = stack.usable().end;
            (*new).stack_size = stack.usable().len();
            (*new).guard_size = stack.zones().len();
            (*new).keys = &raw const (*head).keys;
            (*new).robust_list = (&raw mut (*new).robust_list).cast();
            (*new).locale = self.threads.globals.locale();
        }
    }
}

/// An area with thread-locals for this many modules. Unless it got a thread, dropping it frees them.
pub(crate) struct Listed {
    musl: &'static Musl,
    area: Area,
    modules: usize,
    has_thread: bool,
}

impl Drop for Listed {
    fn drop(&mut self) {
        if !self.has_thread {
            // SAFETY: the area was never linked, and no thread was made to use it.
            unsafe { self.musl.tls.free(self.area) };
        }
    }
}
