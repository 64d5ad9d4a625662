//! How a process stood at the moment when it was refused a thread.

use libc::{EACCES, EAGAIN, EINVAL, ENOMEM, EPERM, SCHED_FIFO, SCHED_RESET_ON_FORK, SCHED_RR};
use rawthread::Limit;
use syscalls::Sysno;

use super::call::{Call, Op};
use super::flags::Protection;

/// All that is needed to tell the cause. What has no bearing on the call is not read, and left empty.
#[derive(Clone, Debug, Default)]
pub struct Circumstances {
    pub shortage: Option<Shortage>,
    pub has_seccomp_filter: bool,
    pub is_under_selinux: bool,
    pub threads: u64,
    /// `RLIMIT_STACK`.
    pub stack_limit: Option<u64>,
    pub arenas: Arenas,
    pub thread_locals: ThreadLocals,
}

/// What had no room for the call's [`Need`].
#[derive(Clone, Debug)]
pub enum Shortage {
    Limit(Limit),
    /// The architecture has only this many bytes of addresses.
    Addresses(u64),
    /// The machine has only this many bytes of memory and swap.
    Memory(u64),
    /// The process runs on these CPUs, such as `0-3`.
    Cpus(String),
    /// `RLIMIT_RTPRIO`.
    RealTime(u64),
    /// `RLIMIT_NICE`.
    Priority(u64),
}

/// The arenas that glibc's malloc has made for threads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arenas {
    pub count: u64,
    /// The bytes of addresses that they hold, and have never used.
    pub unused: u64,
}

/// The thread-locals of a program and its libraries, of which each thread gets a copy.
#[derive(Clone, Debug, Default)]
pub struct ThreadLocals {
    pub bytes: u64,
    /// The path of the module that has the most, and how many bytes that is.
    pub largest: (String, u64),
}

impl ThreadLocals {
    /// A stack that glibc surely takes. It also wants room for the control block, for libraries that
    /// are loaded later, and 2 KiB to run on.
    pub fn with_overhead(&self) -> u64 {
        let page = rawthread::raw::page_size() as u64;
        self.bytes.saturating_add((8 << 10) + page - 1) / page * page
    }
}

/// What a refused call had asked for, if its error is one that a limit gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Thread,
    /// So many more bytes of addresses, and of writable memory.
    Memory {
        mapped: u64,
        writable: u64,
    },
    /// A new mapping of this many bytes, in a process that locks all its memory.
    Locked(u64),
    Cpus,
    RealTime,
    Priority,
}

impl Need {
    pub fn of(call: &Call) -> Option<Self> {
        let writable = |protection: &Protection, bytes| {
            if protection.contains(Protection::PROT_WRITE) { bytes } else { 0 }
        };
        let is_real_time =
            |policy: u64| matches!(policy as i32 & !SCHED_RESET_ON_FORK, SCHED_FIFO | SCHED_RR);
        Some(match (&call.op, call.errno()?) {
            (Op::Clone(_), EAGAIN) => Self::Thread,
            (Op::Map { length, protection, .. }, ENOMEM) => {
                Self::Memory { mapped: *length, writable: writable(protection, *length) }
            }
            (Op::Map { length, .. }, EAGAIN) => Self::Locked(*length),
            (Op::Protect(span, protection), ENOMEM) => {
                Self::Memory { mapped: 0, writable: writable(protection, span.end - span.start) }
            }
            (Op::Other(Sysno::sched_setaffinity, _), EINVAL) => Self::Cpus,
            (&Op::Other(Sysno::sched_setscheduler, [_, policy, ..]), EPERM)
                if is_real_time(policy) =>
            {
                Self::RealTime
            }
            (Op::Other(Sysno::setpriority, _), EACCES) => Self::Priority,
            _ => return None,
        })
    }

    /// The size of the memory that was asked for.
    pub fn bytes(self) -> Option<u64> {
        match self {
            Self::Memory { mapped, writable } => Some(mapped.max(writable)),
            Self::Locked(bytes) => Some(bytes),
            _ => None,
        }
    }
}
