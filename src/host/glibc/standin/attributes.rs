//! The inside of a `pthread_attr_t`. glibc's getters do not tell a value that was set from a default,
//! and `pthread_create` goes by that.
//!
//! glibc defines it in `sysdeps/nptl/internaltypes.h`.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ops::Range;
use std::{mem, ptr};

use bitflags::bitflags;
use linux_raw_sys::general::{
    __NR_sched_getparam, __NR_sched_getscheduler, __NR_sched_setaffinity, __NR_sched_setscheduler,
};

use crate::host::glibc::library::Library;
use crate::host::refusal::{LibcRefusal, check};
use crate::raw::{Error, SignalSet, Step, syscall};

/// `struct pthread_attr`.
#[repr(C)]
pub(crate) struct PthreadAttributes {
    priority: c_int,
    policy: c_int,
    flags: Flags,
    guard_size: usize,
    /// The high end of a supplied stack.
    stack_top: usize,
    /// 0 for the default.
    stack_size: usize,
    extension: *const Extension,
}

/// `struct pthread_attr_extension`, which is allocated when one of its parts is set.
#[repr(C)]
struct Extension {
    cpus: *const u8,
    cpus_size: usize,
    /// The kernel's part of a `sigset_t`.
    signal_mask: SignalSet,
    _rest_of_mask: [u64; 15],
    has_signal_mask: bool,
}

bitflags! {
    /// In the attributes, and in the control block, from where `pthread_getattr_np` copies them back.
    #[derive(Clone, Copy, PartialEq, Eq)]
    #[repr(transparent)]
    pub(super) struct Flags: u32 {
        const DETACHED = 0x01;
        const EXPLICIT_SCHEDULING = 0x02;
        const SUPPLIED_STACK = 0x08;
        const HAS_PRIORITY = 0x20;
        const HAS_POLICY = 0x40;
        const _ = !0;
    }
}

/// What a control block remembers of its thread's scheduling. The flags say which parts are known.
#[derive(Clone, Copy)]
pub(crate) struct Scheduling {
    pub(super) flags: Flags,
    pub(super) priority: c_int,
    pub(super) policy: c_int,
}

impl PthreadAttributes {
    /// Sets each attribute through glibc, and looks for it here.
    /// Setting the last two would allocate, so those go the other way.
    pub(super) fn check_layout(library: &Library) -> Result<(), LibcRefusal> {
        type Opaque = libc::pthread_attr_t;
        // Looked up, so that the stand-in still loads on a glibc that is too old to have them.
        // SAFETY: these are their types.
        let (get_mask, get_cpus): (
            unsafe extern "C" fn(*const Opaque, *mut [u64; 16]) -> c_int,
            unsafe extern "C" fn(*const Opaque, usize, *mut u64) -> c_int,
        ) = unsafe {
            (
                library.get(c"pthread_attr_getsigmask_np")?,
                library.get(c"pthread_attr_getaffinity_np")?,
            )
        };
        const STACK: Range<usize> = 1 << 20..3 << 20;
        const CPUS: u64 = 5;
        let extension = Extension {
            cpus: ptr::from_ref(&CPUS).cast(),
            cpus_size: size_of::<u64>(),
            signal_mask: SignalSet::EMPTY.with(libc::SIGUSR1),
            _rest_of_mask: [0; 15],
            has_signal_mask: true,
        };
        let (mut mask, mut cpus) = ([0; 16], 0);
        // SAFETY: ordinary calls, and no thread is made with the result. The extension is put in only
        // after all the fields before it have been found in their places, and is not freed.
        let holds = unsafe {
            let mut opaque: Opaque = mem::zeroed();
            let opaque = &raw mut opaque;
            libc::pthread_attr_init(opaque);
            libc::pthread_attr_setdetachstate(opaque, libc::PTHREAD_CREATE_DETACHED);
            libc::pthread_attr_setinheritsched(opaque, libc::PTHREAD_EXPLICIT_SCHED);
            libc::pthread_attr_setschedpolicy(opaque, libc::SCHED_RR);
            libc::pthread_attr_setguardsize(opaque, 12345);
            libc::pthread_attr_setstack(opaque, STACK.start as *mut _, STACK.len());
            let it = opaque.cast::<Self>();
            ((*it).policy, (*it).guard_size) == (libc::SCHED_RR, 12345)
                && (*it)
                    .flags
                    .contains(Flags::DETACHED | Flags::EXPLICIT_SCHEDULING | Flags::HAS_POLICY)
                && (*it).supplied_stack() == Some(STACK)
                && {
                    (*it).extension = &extension;
                    get_mask(opaque, &mut mask) == 0 && get_cpus(opaque, 8, &mut cpus) == 0
                }
        };
        check(holds && (mask[0], cpus) == (1 << (libc::SIGUSR1 - 1), CPUS), "pthread_attr_t")
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.flags.contains(Flags::DETACHED)
    }

    pub(crate) fn guard_size(&self) -> usize {
        self.guard_size
    }

    /// The size that was set, or else the default.
    pub(crate) fn stack_size(&self) -> usize {
        let mut size = self.stack_size;
        if size == 0 {
            // SAFETY: these are glibc's own attributes.
            unsafe { libc::pthread_attr_getstacksize(ptr::from_ref(self).cast(), &mut size) };
        }
        size
    }

    pub(crate) fn supplied_stack(&self) -> Option<Range<usize>> {
        let memory = || self.stack_top.saturating_sub(self.stack_size())..self.stack_top;
        self.flags.contains(Flags::SUPPLIED_STACK).then(memory)
    }

    /// `None` for the creator's.
    pub(crate) fn signal_mask(&self) -> Option<SignalSet> {
        self.extension().filter(|it| it.has_signal_mask).map(|it| it.signal_mask)
    }

    /// Whether there is anything for [`schedule`](Self::schedule) to do.
    pub(crate) fn asks_for_scheduling(&self) -> bool {
        self.flags.contains(Flags::EXPLICIT_SCHEDULING) || self.affinity().is_some()
    }

    /// Set affinity, set policy, for the thread `tid`.
    pub(crate) fn schedule(&self, tid: u32, scheduling: Scheduling) -> Result<(), Error> {
        if let Some((cpus, size)) = self.affinity() {
            // SAFETY: the kernel reads that many bytes, which glibc allocated.
            unsafe { syscall(__NR_sched_setaffinity, [tid as usize, size, cpus as usize]) }
                .map_err(|errno| Step::SetAffinity.failed(errno))?;
        }
        if self.flags.contains(Flags::EXPLICIT_SCHEDULING) {
            let Scheduling { priority, policy, .. } = scheduling;
            let arguments = [tid as usize, policy as usize, &raw const priority as usize];
            // SAFETY: a `sched_param` is one `int`, which the kernel only reads.
            unsafe { syscall(__NR_sched_setscheduler, arguments) }
                .map_err(|errno| Step::SetPolicy.failed(errno))?;
        }
        Ok(())
    }

    /// A new thread's scheduling. It is its creator's, unless one part is set and is to be used; then
    /// the kernel tells the other part.
    pub(super) fn scheduling(&self, creator: Scheduling) -> Scheduling {
        let both = Flags::HAS_PRIORITY | Flags::HAS_POLICY;
        let mut new = Scheduling { flags: (self.flags - both) | (creator.flags & both), ..creator };
        if self.flags.contains(Flags::EXPLICIT_SCHEDULING) && self.flags.intersects(both) {
            if self.flags.contains(Flags::HAS_POLICY) {
                new.policy = self.policy;
            } else if !new.flags.contains(Flags::HAS_POLICY) {
                // SAFETY: the call only returns a number.
                new.policy = unsafe { syscall(__NR_sched_getscheduler, [0]) }.unwrap_or(0) as c_int;
            }
            if self.flags.contains(Flags::HAS_PRIORITY) {
                new.priority = self.priority;
            } else if !new.flags.contains(Flags::HAS_PRIORITY) {
                // SAFETY: the kernel stores one `int`.
                let _ =
                    unsafe { syscall(__NR_sched_getparam, [0, &raw mut new.priority as usize]) };
            }
            new.flags |= both;
        }
        new
    }

    fn affinity(&self) -> Option<(*const u8, usize)> {
        self.extension().filter(|it| !it.cpus.is_null()).map(|it| (it.cpus, it.cpus_size))
    }

    fn extension(&self) -> Option<&Extension> {
        // SAFETY: it is null, or belongs to these attributes.
        unsafe { self.extension.as_ref() }
    }
}
