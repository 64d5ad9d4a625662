//! The fields of a control block that `pthread_create` and the joins use, beyond those that any
//! thread needs.
//!
//! ```text
//! cancelhandling* | flags      joinid | result | schedparam* | schedpolicy | start_routine | arg
//! ```

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use libc::pthread_t;
use linux_raw_sys::general::{
    __NR_mprotect, __NR_set_tid_address, PROT_EXEC, PROT_READ, PROT_WRITE,
};

use super::attributes::{Flags, PthreadAttributes, Scheduling};
use crate::host::glibc::control_block::{ControlBlock, Field, StackBlock};
use crate::host::glibc::layout::JOINABLE;
use crate::host::glibc::library::Library;
use crate::host::glibc::probe::Glibc;
use crate::host::glibc::versions::Version;
use crate::host::refusal::{Refusal, check};
use crate::host::{Area, Libc};
use crate::raw::futex::{self, Kind};
use crate::raw::{TidWord, page_size, syscall};

/// Its address is in the `start_routine` of each marked control block, and can be no function's.
static MARKER: u8 = 0;
/// `joinstate` of a thread that runs and has been detached.
const DETACHED: u32 = 3;
/// Read, write and execute, as a program header has it and as `mmap` has it.
const EXECUTABLE: u32 = PROT_READ | PROT_WRITE | PROT_EXEC;

/// Reads and writes the control blocks of the process's threads.
///
/// Each `unsafe` method that takes an `id` needs that of a thread which has not been freed.
pub(crate) struct ControlBlocks {
    glibc: &'static Glibc,
    flags: Field<Flags>,
    /// The control block itself, once the thread is detached. Only where there is no `joinstate`.
    join_id: Field<usize>,
    result: Field<*mut c_void>,
    priority: Field<c_int>,
    policy: Field<c_int>,
    start_routine: Field<usize>,
    argument: Field<*mut ()>,
    /// The loader's `_dl_stack_flags`: what the objects loaded so far need of a stack.
    stack_permissions: &'static AtomicU32,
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
    pub(crate) fn find() -> Result<Self, Refusal> {
        let (library, _) = Library::open()?;
        PthreadAttributes::check_layout(&library)?;
        let priority = library.offset(c"_thread_db_pthread_schedparam_sched_priority", 4)?;
        let start_routine = library.offset(c"_thread_db_pthread_start_routine", 8)?;
        check(start_routine == priority + 8, "start_routine field")?;

        // The permissions, a flag and a count lie before the one field that debuggers are told of.
        let slots = library.offset(c"_thread_db_rtld_global__dl_tls_dtv_slotinfo_list", 8)?;
        // SAFETY: the word is inside `_rtld_global`, which lasts as long as the process.
        let stack_permissions = unsafe {
            &*((library.get::<usize>(c"_rtld_global")? + slots - 16) as *const AtomicU32)
        };
        check(stack_permissions.load(Relaxed) <= EXECUTABLE, "record of stack permissions")?;

        let glibc = Glibc::get()?;
        Ok(Self {
            glibc,
            flags: Field::at(glibc.layout.fields.cancel_handling.end()),
            join_id: Field::at(priority - 16),
            result: Field::at(priority - 8),
            priority: Field::at(priority),
            policy: Field::at(priority + 4),
            start_routine: Field::at(start_routine),
            argument: Field::at(start_routine + 8),
            stack_permissions,
        })
    }

    /// What glibc takes out of a stack for thread-locals. On x86_64 the control block counts too.
    pub(crate) fn static_tls_size(&self) -> usize {
        let extent = &self.glibc.layout.extent;
        if cfg!(target_arch = "x86_64") { extent.len() } else { extent.end as usize }
    }

    /// What we need for the same.
    pub(crate) fn area_size(&self) -> usize {
        self.glibc.area_size()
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

    /// Fills in what `pthread_getattr_np` reports, and leaves a [`mark`](Self::mark). Returns the id.
    ///
    /// # Safety
    ///
    /// The area is built, has no thread yet, and has the stack that `attributes` ask for.
    pub(crate) unsafe fn describe(
        &self,
        area: Area,
        attributes: &PthreadAttributes,
        scheduling: Scheduling,
        mark: NonNull<()>,
    ) -> pthread_t {
        let new = self.glibc.control_block(area);
        // SAFETY: the area is the caller's. Others may find it on the list, and read the marker.
        unsafe {
            new.set(self.flags, scheduling.flags);
            new.set(self.priority, scheduling.priority);
            new.set(self.policy, scheduling.policy);
            if attributes.is_detached() {
                self.show_as_detached(new.0 as pthread_t);
            }
            let stack = &mut *new.address(self.glibc.layout.fields.stack_block);
            if let Some(memory) = attributes.supplied_stack() {
                *stack = StackBlock { start: memory.start, size: memory.len(), ..*stack };
            } else {
                stack.reported_guard = attributes.guard_size().next_multiple_of(page_size());
                // A small stack has its thread area on top of the size that was asked for. Collectors
                // look for thread-locals in the reported range, but need larger stacks than this.
                if attributes.stack_size() < 64 << 10 {
                    stack.size =
                        stack.size.min(attributes.stack_size().next_multiple_of(page_size()));
                }
                self.permit_execution(area, *stack);
            }
            new.set(self.argument, mark.as_ptr());
            self.marker(new).store(&raw const MARKER as usize, Release);
        }
        new.0 as pthread_t
    }

    /// Makes the stack executable if the program needs that, now or after a `dlopen`.
    ///
    /// # Safety
    ///
    /// The area is built, and `stack` is its own, mapped by us.
    unsafe fn permit_execution(&self, area: Area, stack: StackBlock) {
        // Up to 2.40, `dlopen` changes the permissions and then all the stacks that glibc takes for its
        // own. So we join those, and look only afterwards. The child of a fork may reuse or unmap
        // such a stack, which we have given up there in any case.
        if self.glibc.version <= Version(40) {
            // SAFETY: a built area is listed.
            unsafe { self.glibc.threads.lock().move_among_glibcs_own(self.glibc.node(area)) };
        }
        if self.stack_permissions.load(Relaxed) == EXECUTABLE {
            // SAFETY: this only adds a permission, and one that the main thread's stack was given.
            let _ =
                unsafe { syscall(__NR_mprotect, [stack.start, stack.size, EXECUTABLE as usize]) };
        }
    }

    /// What was given to [`describe`](Self::describe). `None` for any other thread.
    pub(crate) unsafe fn mark(&self, id: pthread_t) -> Option<NonNull<()>> {
        let control_block = ControlBlock(id as usize);
        // SAFETY: both fields are in every control block, and the argument is written before the marker.
        unsafe {
            let is_marked = self.marker(control_block).load(Acquire) == &raw const MARKER as usize;
            is_marked.then(|| NonNull::new(control_block.get(self.argument)))?
        }
    }

    unsafe fn marker<'a>(&self, control_block: ControlBlock) -> &'a AtomicUsize {
        // SAFETY: the field is an aligned word.
        unsafe { AtomicUsize::from_ptr(control_block.address(self.start_routine)) }
    }

    /// Where `pthread_exit` and cancellation leave the thread's result.
    pub(crate) fn result(&self, id: pthread_t) -> *mut *mut c_void {
        ControlBlock(id as usize).address(self.result)
    }

    pub(crate) unsafe fn tid_word<'a>(&self, id: pthread_t) -> &'a TidWord {
        // SAFETY: a `TidWord` is an atomic word, and this is the one that `clone` was given.
        unsafe { &*ControlBlock(id as usize).address(self.glibc.layout.fields.tid_word).cast() }
    }

    /// Lets glibc's own calls see that the thread is detached.
    pub(crate) unsafe fn show_as_detached(&self, id: pthread_t) {
        let (control_block, fields) = (ControlBlock(id as usize), &self.glibc.layout.fields);
        // SAFETY: glibc too changes both fields only atomically.
        unsafe {
            if fields.tid_word.0 == fields.tid.0 {
                AtomicUsize::from_ptr(control_block.address(self.join_id))
                    .store(control_block.0, Relaxed);
            } else {
                // If the kernel has cleared the word, it must stay clear.
                let state = AtomicU32::from_ptr(control_block.address(fields.tid_word));
                let _ = state.compare_exchange(JOINABLE, DETACHED, Relaxed, Relaxed);
            }
        }
    }

    /// Has the kernel clear the caller's tid word at its end. A fork asks for `tid` in any case.
    pub(crate) fn watch_own_end(&self) {
        let word = ControlBlock::current().address(self.glibc.layout.fields.tid_word);
        // SAFETY: our control block outlives us.
        let _ = unsafe { syscall(__NR_set_tid_address, [word as usize]) };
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

    /// Shows `visit` each thread that has not exited. It holds glibc's lock, and so must not allocate.
    pub(crate) fn each_thread(&self, mut visit: impl FnMut(pthread_t)) {
        let offset = self.glibc.layout.fields.list.0;
        self.glibc.threads.lock().each(|node| visit((node as usize - offset) as pthread_t));
    }
}
