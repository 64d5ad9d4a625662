//! The limits that a new thread counts against, and how near each is.

mod usage;

use std::fmt;

use crate::raw::{Errno, Error, Step, page_size};
use usage::{number_in, own_bytes, resource_limit};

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

use LimitKind::{
    AddressSpace, CgroupThreads, Commit, Data, LockedMemory, Mappings, Pids, SystemThreads,
    UserThreads,
};

const ON_THREADS: [LimitKind; 4] = [UserThreads, CgroupThreads, SystemThreads, Pids];
const ON_MEMORY: [LimitKind; 5] = [Mappings, AddressSpace, Data, LockedMemory, Commit];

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
    /// Every limit that binds this process and can be read.
    pub fn all() -> Vec<Self> {
        ON_THREADS.into_iter().chain(ON_MEMORY).filter_map(Self::read).collect()
    }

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

    fn room(&self) -> u64 {
        self.value.saturating_sub(self.used)
    }

    fn read(kind: LimitKind) -> Option<Self> {
        let rlimit = |resource| resource_limit(resource as _);
        let (value, used) = match kind {
            UserThreads if usage::may_have_any_number_of_threads() => return None,
            UserThreads => (rlimit(libc::RLIMIT_NPROC)?, usage::user_threads()),
            CgroupThreads => usage::tightest_cgroup().map(|(value, used)| (value, Some(used)))?,
            SystemThreads => (number_in("/proc/sys/kernel/threads-max")?, usage::system_threads()),
            Pids => (number_in("/proc/sys/kernel/pid_max")?, usage::system_threads()),
            Mappings => (number_in(MAX_MAP_COUNT)?, usage::own_mappings()),
            AddressSpace => (rlimit(libc::RLIMIT_AS)?, own_bytes("VmSize:")),
            Data => (rlimit(libc::RLIMIT_DATA)?, own_bytes("VmData:")),
            LockedMemory if usage::may_lock_any_amount() => return None,
            LockedMemory => (rlimit(libc::RLIMIT_MEMLOCK)?, own_bytes("VmLck:")),
            Commit => usage::commitments().map(|(value, used)| (value, Some(used)))?,
        };
        Some(Self { kind, value, used: used.unwrap_or(0) })
    }

    /// Whether it can have refused a thread a moment ago. A few may have ended since.
    fn is_out_of_threads(&self) -> bool {
        /// Once the kernel has counted past them, it never gives out the ids below this again.
        const RESERVED_PIDS: u64 = 300;
        let unusable = if self.kind == Pids { RESERVED_PIDS } else { 0 };
        self.room() <= unusable + (self.value / 8).min(64)
    }
}

const MAX_MAP_COUNT: &str = "/proc/sys/vm/max_map_count";

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {} ({} in use)", self.name(), self.value, self.used)?;
        f.write_str(if self.kind == Commit { ", as vm.overcommit_memory = 2" } else { "" })
    }
}

/// The limit that caused `error`, in a step that asked for `bytes` of memory. The kernel does not
/// say, so this is one that can give that error and has no room for the request.
pub(crate) fn likely(error: Error, bytes: u64) -> Option<Limit> {
    match (error.step, error.errno) {
        (Step::Clone, Errno::AGAIN) => out_of_threads(),
        (Step::LockStack, Errno::NOMEM) => out_of_mappings().or_else(|| Limit::read(LockedMemory)),
        (Step::LockStack, errno) if errno.code() == libc::EPERM => {
            Limit::read(LockedMemory).filter(|limit| limit.value == 0)
        }
        (Step::MapStack | Step::BuildControlBlock, Errno::AGAIN) => out_of_locked_memory(bytes),
        (
            Step::MapStack | Step::GuardStack | Step::BuildControlBlock | Step::WatchStack,
            Errno::NOMEM,
        ) => out_of_memory(bytes).or_else(out_of_mappings).or_else(|| {
            // malloc says ENOMEM whatever the kernel said.
            (error.step == Step::BuildControlBlock).then(|| out_of_locked_memory(bytes))?
        }),
        _ => None,
    }
}

fn out_of_threads() -> Option<Limit> {
    let others = [CgroupThreads, SystemThreads, Pids].into_iter().filter_map(Limit::read);
    let tightest = others.filter(Limit::is_out_of_threads).min_by_key(Limit::room);
    match tightest {
        Some(limit) if limit.room() == 0 => Some(limit),
        _ => out_of_user_threads().into_iter().chain(tightest).min_by_key(Limit::room),
    }
}

/// To count the user's threads takes a look at every process, so two bounds are tried first.
fn out_of_user_threads() -> Option<Limit> {
    let value = resource_limit(libc::RLIMIT_NPROC as _)?;
    let with =
        |used| Some(Limit { kind: UserThreads, value, used }).filter(Limit::is_out_of_threads);
    with(usage::system_threads().unwrap_or(value))?;
    if usage::may_have_any_number_of_threads() {
        return None;
    }
    with(usage::own_threads().filter(|own| *own >= value).or_else(usage::user_threads)?)
}

fn out_of_memory(bytes: u64) -> Option<Limit> {
    // With less room than this, the test for mappings would fail too.
    let bytes = bytes.max((MAPPINGS * page_size()) as u64);
    // The kernel checks the machine's sum against a count that lags by up to 0.4 % of its memory.
    let lag = |limit: &Limit| if limit.kind == Commit { limit.value / 128 } else { 0 };
    let mut limits = [AddressSpace, Data, Commit].into_iter().filter_map(Limit::read);
    limits.find(|limit| limit.room() < bytes.saturating_add(lag(limit)))
}

/// What one stack can take, with a little for those that other threads have let go since.
const MAPPINGS: usize = 16;

fn out_of_mappings() -> Option<Limit> {
    let (left, value) = (usage::mappings_left(MAPPINGS)?, number_in(MAX_MAP_COUNT)?);
    Some(Limit { kind: Mappings, value, used: value.saturating_sub(left) })
}

fn out_of_locked_memory(bytes: u64) -> Option<Limit> {
    Limit::read(LockedMemory).filter(|_| usage::is_too_much_to_lock(bytes as usize))
}
