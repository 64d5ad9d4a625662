//! The fields of a control block that `pthread_create` and the joins use, beyond those that any
//! thread needs.
//!
//! ```text
//! cancelhandling* | flags    result | schedparam* | schedpolicy | start_routine* | arg    res | sigmask
//! ```
//!
//! It mirrors their use in glibc's `nptl/pthread_create.c` and `nptl/pthread_join_common.c`.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use libc::pthread_t;
use linux_raw_sys::general::__NR_set_tid_address;

use super::attributes::{Flags, PthreadAttributes, Scheduling};
use crate::host::glibc::control_block::{ControlBlock, Field};
use crate::host::glibc::layout::{DETACHED, JOINABLE};
use crate::host::glibc::library::Library;
use crate::host::glibc::member::TERMINATED;
use crate::host::glibc::probe::Glibc;
use crate::host::glibc::versions::Version;
use crate::host::refusal::{LibcRefusal, check};
use crate::host::{Area, Libc};
use crate::raw::futex::{self, Kind};
use crate::raw::{Guard, TidWord, page_size, syscall};

/// What the stand-in's threads have in `sigmask`, which only glibc's own first function reads. glibc
/// writes that field for each thread of its own, even on a stack that was once ours, and never this:
/// it has `SIGKILL` and glibc's signal 33 in it.
const MARK: u64 = u64::from_le_bytes(*b"standin!") | 1 << (libc::SIGKILL - 1) | 1 << 32;

/// Reads and writes the control blocks of the process's threads.
///
/// Each `unsafe` method that takes an `id` needs that of a thread which has not been freed.
pub(crate) struct ControlBlocks {
    glibc: &'static Glibc,
    flags: Field<Flags>,
    result: Field<*mut c_void>,
    priority: Field<c_int>,
    policy: Field<c_int>,
    start_routine: Field<*const ()>,
    argument: Field<*mut c_void>,
    mark: Field<u64>,
}

/// Where the joins of glibc's releases differ.
#[derive(Clone, Copy)]
pub(crate) struct JoinRules {
    /// An impossible time is an error. Before, it was as good as none.
    pub(crate) checks_the_time: bool,
    /// A join acts on a pending cancellation even if it need not wait.
    pub(crate) cancels_after_the_end: bool,
}

impl ControlBlocks {
    /// Checks the libc, and tells it that there are threads.
    pub(crate) fn find() -> Result<Self, LibcRefusal> {
        let (library, _) = Library::open()?;
        PthreadAttributes::check_layout(&library)?;
        let priority = library.offset(c"_thread_db_pthread_schedparam_sched_priority", 4)?;
        let start_routine = library.offset(c"_thread_db_pthread_start_routine", 8)?;
        check(start_routine == priority + 8, "start_routine field")?;

        let glibc = Glibc::get()?;
        Ok(Self {
            glibc,
            flags: Field::at(glibc.layout.fields.cancel_handling.end()),
            result: Field::at(priority - 8),
            priority: Field::at(priority),
            policy: Field::at(priority + 4),
            start_routine: Field::at(start_routine),
            argument: Field::at(start_routine + 8),
            mark: Field::at(glibc.layout.fields.resolver.end()),
        })
    }

    /// What glibc takes out of a stack for thread-locals. On x86_64 the control block counts too.
    pub(crate) fn static_tls_size(&self) -> usize {
        let extent = &self.glibc.layout.extent;
        if cfg!(target_arch = "x86_64") { extent.len() } else { extent.end as usize }
    }

    /// The bytes of the thread area at the top of a stack that ends at `top`.
    pub(crate) fn area_size_below(&self, top: usize) -> usize {
        self.glibc.layout.area_size_below(top)
    }

    /// glibc rounds the size of a stack down to a multiple of this.
    pub(crate) fn alignment(&self) -> usize {
        self.glibc.layout.alignment
    }

    /// How glibc tries to make a guard.
    pub(crate) fn usual_guard(&self) -> Guard {
        if self.glibc.version >= Version(42) { Guard::Region } else { Guard::Mprotect }
    }

    pub(crate) fn record_place(&self, area: Area) -> *mut u8 {
        self.glibc.record_place(area)
    }

    pub(crate) fn join_rules(&self) -> JoinRules {
        let version = self.glibc.version;
        JoinRules {
            checks_the_time: version >= Version(41),
            cancels_after_the_end: version >= Version(43),
        }
    }

    /// The scheduling of a thread that the caller makes with `attributes`.
    pub(crate) fn scheduling(&self, attributes: &PthreadAttributes) -> Scheduling {
        let own = ControlBlock::current();
        // SAFETY: the fields are in our own control block, and glibc too reads them with no lock.
        attributes.scheduling(unsafe {
            let (priority, policy) = (own.get(self.priority), own.get(self.policy));
            Scheduling { flags: own.get(self.flags), priority, policy }
        })
    }

    /// Fills in what `pthread_getattr_np` and debuggers report, and marks the thread. Returns the id.
    ///
    /// # Safety
    ///
    /// The area is built, has no thread yet, and has the stack that `attributes` ask for.
    pub(crate) unsafe fn describe(
        &self,
        area: Area,
        attributes: &PthreadAttributes,
        scheduling: Scheduling,
        (routine, argument): (*const (), *mut c_void),
    ) -> pthread_t {
        let new = self.glibc.control_block(area);
        // SAFETY: the area is the caller's. Others may find it on the list, and read the mark.
        unsafe {
            new.set(self.flags, scheduling.flags);
            new.set(self.priority, scheduling.priority);
            new.set(self.policy, scheduling.policy);
            new.set(self.start_routine, routine);
            new.set(self.argument, argument);
            if attributes.is_detached() {
                self.show_as_detached(new.0 as pthread_t);
            }
            if attributes.supplied_stack().is_none() {
                (*new.address(self.glibc.layout.fields.stack_block)).reported_guard =
                    attributes.guard_size().next_multiple_of(page_size());
            }
            AtomicU64::from_ptr(new.address(self.mark)).store(MARK, Release);
        }
        new.0 as pthread_t
    }

    /// The area that was given to [`describe`](Self::describe). `None` for any other thread.
    pub(crate) unsafe fn marked_area(&self, id: pthread_t) -> Option<Area> {
        // SAFETY: the field is an aligned word of every control block.
        let mark = unsafe { AtomicU64::from_ptr(ControlBlock(id as usize).address(self.mark)) };
        let thread_pointer = (id as usize).wrapping_add_signed(-self.glibc.layout.control_block);
        (mark.load(Acquire) == MARK).then_some(Area { thread_pointer })
    }

    /// The start routine and its argument.
    pub(crate) unsafe fn start(&self, id: pthread_t) -> (*const (), *mut c_void) {
        let control_block = ControlBlock(id as usize);
        // SAFETY: neither changes once the thread exists.
        unsafe { (control_block.get(self.start_routine), control_block.get(self.argument)) }
    }

    /// Where `pthread_exit` and cancellation leave the thread's result.
    pub(crate) fn result(&self, id: pthread_t) -> *mut *mut c_void {
        ControlBlock(id as usize).address(self.result)
    }

    pub(crate) unsafe fn tid_word<'a>(&self, id: pthread_t) -> &'a TidWord {
        // SAFETY: a `TidWord` is an atomic word, and this is the one that `clone` was given.
        unsafe { &*ControlBlock(id as usize).address(self.glibc.layout.fields.tid_word).cast() }
    }

    /// Whether it was detached, by us or by glibc. From 2.43, only until its last steps.
    pub(crate) unsafe fn is_detached(&self, id: pthread_t) -> bool {
        let (control_block, fields) = (ControlBlock(id as usize), &self.glibc.layout.fields);
        // SAFETY: glibc too changes both fields only atomically.
        unsafe {
            match fields.has_join_state() {
                true => {
                    AtomicU32::from_ptr(control_block.address(fields.tid_word)).load(Relaxed)
                        == DETACHED
                }
                false => {
                    AtomicUsize::from_ptr(control_block.address(fields.join_id)).load(Relaxed)
                        == control_block.0
                }
            }
        }
    }

    /// Lets glibc's own calls see that the thread is detached.
    pub(crate) unsafe fn show_as_detached(&self, id: pthread_t) {
        let (control_block, fields) = (ControlBlock(id as usize), &self.glibc.layout.fields);
        // SAFETY: glibc too changes both fields only atomically.
        unsafe {
            if fields.has_join_state() {
                // If the kernel has cleared the word, it must stay clear.
                let state = AtomicU32::from_ptr(control_block.address(fields.tid_word));
                let _ = state.compare_exchange(JOINABLE, DETACHED, Release, Relaxed);
            } else {
                AtomicUsize::from_ptr(control_block.address(fields.join_id))
                    .store(control_block.0, Release);
            }
        }
    }

    /// Has the kernel clear the caller's tid word at its end. A fork asks for `tid` in any case.
    pub(crate) fn watch_own_end(&self) {
        let fields = &self.glibc.layout.fields;
        if fields.has_join_state() {
            let word = ControlBlock::current().address(fields.tid_word);
            // SAFETY: our control block outlives us.
            let _ = unsafe { syscall(__NR_set_tid_address, [word as usize]) };
        }
    }

    /// In the child of a fork, glibc has put the stacks of the threads that stayed behind in its cache: see
    /// its `reclaim_stacks`. This takes ours out again, and gives each to `keep`.
    pub(crate) fn take_stacks_left_behind(&self, keep: impl Fn(Area)) {
        let fields = &self.glibc.layout.fields;
        // SAFETY: each stack in glibc's cache is mapped, and has a control block.
        self.glibc.threads.lock().take_from_cache(|node| unsafe {
            let control_block = ControlBlock(node as usize - fields.list.0);
            let is_glibcs_now = control_block.get(fields.cancel_handling) & TERMINATED != 0;
            keep(self.marked_area(control_block.0 as pthread_t).filter(|_| !is_glibcs_now)?);
            Some(control_block.get(fields.stack_block).size)
        });
    }

    /// Follows a stretch in which the caller could be cancelled at any instruction. Up to 2.40, a
    /// signal that was meant for that stretch would cancel it later, even with cancellation disabled.
    pub(crate) fn await_cancel_signal(&self) {
        const CANCELING: u32 = 1 << 2;
        const CANCELED: u32 = 1 << 3;
        let word = ControlBlock::current().address(self.glibc.layout.fields.cancel_handling);
        // SAFETY: our control block outlives us, and glibc too changes the field only atomically.
        let word = unsafe { AtomicU32::from_ptr(word) };
        let mut state = word.load(Relaxed);
        while state & (CANCELING | CANCELED) == CANCELING && self.glibc.version <= Version(40) {
            futex::wait(word, state, Kind::Private, None);
            state = word.load(Relaxed);
        }
    }

    /// Shows `visit` each thread that has not been freed. It holds glibc's lock, and so must not allocate.
    pub(crate) fn each_thread(&self, mut visit: impl FnMut(pthread_t)) {
        let offset = self.glibc.layout.fields.list.0;
        self.glibc.threads.lock().each(|node| visit((node as usize - offset) as pthread_t));
    }
}
