//! One limit, and how much of it is taken.

use std::fmt;

use LimitKind::*;

/// Which limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LimitKind {
    /// `RLIMIT_NPROC`: the threads of the real user. The machine's root is exempt; a user
    /// namespace's is not.
    UserThreads,
    /// `pids.max`: the threads of the cgroup, or of the ancestor with the least room.
    CgroupThreads,
    /// `kernel.threads-max`: the threads of the machine.
    SystemThreads,
    /// `kernel.pid_max`: thread ids.
    Pids,
    /// `vm.max_map_count`: the mappings of the process.
    Mappings,
    /// `RLIMIT_AS`: the bytes that the process has mapped.
    AddressSpace,
    /// `RLIMIT_DATA`: those of them that are private and writable.
    Data,
    /// `RLIMIT_MEMLOCK`: those of them that are locked.
    LockedMemory,
    /// `CommitLimit`, under strict overcommit (`vm.overcommit_memory = 2`): the private, writable
    /// bytes of all processes. What the kernel keeps in reserve counts as used.
    Commit,
}

/// A limit that is in force, as it stood when it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limit {
    /// Which limit.
    pub kind: LimitKind,
    /// What it is set to, in threads, mappings or bytes.
    pub value: u64,
    /// How much of that is taken, as far as `/proc` shows.
    pub used: u64,
}

impl Limit {
    /// The name that it is set by, such as `RLIMIT_AS`.
    pub fn name(&self) -> &'static str {
        match self.kind {
            UserThreads => "RLIMIT_NPROC",
            CgroupThreads => "pids.max",
            SystemThreads => "kernel.threads-max",
            Pids => "kernel.pid_max",
            Mappings => "vm.max_map_count",
            AddressSpace => "RLIMIT_AS",
            Data => "RLIMIT_DATA",
            LockedMemory => "RLIMIT_MEMLOCK",
            Commit => "CommitLimit",
        }
    }

    #[doc(hidden)]
    pub fn new(kind: LimitKind, value: u64, used: u64) -> Self {
        Self { kind, value, used }
    }

    /// How much of it is not taken.
    #[doc(hidden)]
    pub fn room(&self) -> u64 {
        self.value.saturating_sub(self.used)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {} ({} in use)", self.name(), self.value, self.used)?;
        f.write_str(if self.kind == Commit { ", as vm.overcommit_memory = 2" } else { "" })
    }
}
