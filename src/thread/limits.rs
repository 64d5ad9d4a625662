//! The limits that a new thread counts against, and how near each is.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::{fmt, iter, mem};

use crate::raw::{Errno, Error, Step};

/// Which limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LimitKind {
    /// `RLIMIT_NPROC`: the threads of the real user. Root is exempt.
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
}

use LimitKind::{
    AddressSpace, CgroupThreads, Data, LockedMemory, Mappings, Pids, SystemThreads, UserThreads,
};

const ON_THREADS: [LimitKind; 4] = [UserThreads, CgroupThreads, SystemThreads, Pids];
const ON_MEMORY: [LimitKind; 4] = [Mappings, AddressSpace, Data, LockedMemory];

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
        }
    }

    fn room(&self) -> u64 {
        self.value.saturating_sub(self.used)
    }

    fn read(kind: LimitKind) -> Option<Self> {
        let own_bytes =
            |field| Some(1024 * status_field(&status(Path::new("/proc/self"))?, field)?);
        let (value, used) = match kind {
            UserThreads => (resource_limit(libc::RLIMIT_NPROC as _)?, Some(user_threads()?)),
            CgroupThreads => return tightest_cgroup(),
            SystemThreads => (number_in("/proc/sys/kernel/threads-max")?, system_threads()),
            Pids => (number_in("/proc/sys/kernel/pid_max")?, system_threads()),
            Mappings => (number_in("/proc/sys/vm/max_map_count")?, own_mappings()),
            AddressSpace => (resource_limit(libc::RLIMIT_AS as _)?, own_bytes("VmSize:")),
            Data => (resource_limit(libc::RLIMIT_DATA as _)?, own_bytes("VmData:")),
            LockedMemory => (resource_limit(libc::RLIMIT_MEMLOCK as _)?, own_bytes("VmLck:")),
        };
        Some(Self { kind, value, used: used.unwrap_or(0) })
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {} ({} in use)", self.name(), self.value, self.used)
    }
}

/// The limit that most likely caused `error`, in a step that asked for `bytes` of memory.
pub(super) fn likely(error: Error, bytes: u64) -> Option<Limit> {
    /// What one stack can take, with a little for those that other threads have let go since.
    const MAPPINGS: u64 = 16;
    let short_of = |kind, needed| Limit::read(kind).filter(|limit| limit.room() < needed);
    match (error.step, error.errno) {
        (Step::Clone, Errno::AGAIN) => {
            ON_THREADS.into_iter().filter_map(Limit::read).min_by_key(Limit::room)
        }
        (Step::LockStack, _) => short_of(Mappings, MAPPINGS).or_else(|| Limit::read(LockedMemory)),
        // After `mlockall`, each new mapping is locked.
        (Step::MapStack | Step::BuildControlBlock, Errno::AGAIN) => Limit::read(LockedMemory),
        (Step::MapStack | Step::GuardStack | Step::BuildControlBlock, Errno::NOMEM) => {
            short_of(AddressSpace, bytes)
                .or_else(|| short_of(Data, bytes))
                .or_else(|| short_of(Mappings, MAPPINGS))
        }
        _ => None,
    }
}

fn resource_limit(resource: libc::c_int) -> Option<u64> {
    // SAFETY: zeroes are a valid `rlimit`, and the call stores one.
    let limit = unsafe {
        let mut limit: libc::rlimit = mem::zeroed();
        (libc::getrlimit(resource as _, &mut limit) == 0).then_some(limit.rlim_cur)
    };
    limit.filter(|limit| *limit != libc::RLIM_INFINITY)
}

fn number_in(file: impl AsRef<Path>) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// It begins with the process's name, which need not be UTF-8.
fn status(process: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(process.join("status")).ok()?).into_owned())
}

fn status_field(status: &str, field: &str) -> Option<u64> {
    status
        .lines()
        .find_map(|line| line.strip_prefix(field))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// `None` for root.
fn user_threads() -> Option<u64> {
    // SAFETY: getuid has no preconditions.
    let user = Some(u64::from(unsafe { libc::getuid() })).filter(|user| *user != 0)?;
    let is_process =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().filter(is_process);
    let own = processes
        .filter_map(|entry| status(&entry.path()))
        .filter(|it| status_field(it, "Uid:") == Some(user));
    Some(own.filter_map(|status| status_field(&status, "Threads:")).sum())
}

/// From "0.10 0.20 0.30 runnable/all last".
fn system_threads() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split(['/', ' ']).nth(4)?.parse().ok()
}

/// Line by line: at the limit there is no mapping left to read it all into.
fn own_mappings() -> Option<u64> {
    let mut maps = BufReader::with_capacity(4096, File::open("/proc/self/maps").ok()?);
    Some(iter::from_fn(|| maps.skip_until(b'\n').ok().filter(|&length| length > 0)).count() as u64)
}

fn tightest_cgroup() -> Option<Limit> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let root = match controllers {
            "" => Path::new("/sys/fs/cgroup"),
            "pids" => Path::new("/sys/fs/cgroup/pids"),
            _ => return None,
        };
        Some(Path::new(group).ancestors().filter_map(move |group| {
            let [value, used] =
                ["pids.max", "pids.current"].map(|file| number_in(root.join(group).join(file)));
            Some(Limit { kind: CgroupThreads, value: value?, used: used? })
        }))
    });
    limits.flatten().min_by_key(Limit::room)
}
