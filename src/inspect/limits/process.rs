//! The limits of one process, and which of them has run out.

#![allow(unsafe_code)]

use std::fs;
use std::path::{Path, PathBuf};

use linux_raw_sys::general::{
    CAP_IPC_LOCK, CAP_SYS_ADMIN, CAP_SYS_NICE, CAP_SYS_RESOURCE, RLIMIT_AS, RLIMIT_DATA,
    RLIMIT_MEMLOCK, RLIMIT_NICE, RLIMIT_NPROC, RLIMIT_RTPRIO, RLIMIT_STACK,
};

use super::files::{each_line, number_after, number_in};
use super::limit::LimitKind::*;
use super::limit::{Limit, LimitKind};
use super::machine::{self, MAX_MAP_COUNT, Namespace, OWN_FOLDER, OWN_STATUS, SPARE_MAPPINGS};
use super::status::Status;

/// A resource limit: its number, and its title in `/proc/PID/limits`.
type Resource = (u32, &'static str);

const USER_THREADS: Resource = (RLIMIT_NPROC, "Max processes");
const PID_MAX: &str = "/proc/sys/kernel/pid_max";

/// A process, as one of its threads sees it: each has its own user, cgroup and capabilities.
pub struct Process {
    /// `None` for the calling thread.
    tid: Option<i32>,
    status: Status,
}

impl Limit {
    /// Every limit that binds this process and can be read.
    pub fn all() -> Vec<Self> {
        let on_threads = [UserThreads, CgroupThreads, SystemThreads, Pids];
        let on_memory = [Mappings, AddressSpace, Data, LockedMemory, Commit];
        let own = Process::own();
        on_threads.into_iter().chain(on_memory).filter_map(|kind| own.limit(kind)).collect()
    }
}

impl Process {
    /// The caller's. Without `/proc` its limits are known, but not what it uses.
    pub fn own() -> Self {
        Self { tid: None, status: Status::read(OWN_STATUS).unwrap_or_default() }
    }

    /// That of thread `tid`, unless it is gone.
    pub fn of(tid: i32) -> Option<Self> {
        Some(Self { tid: Some(tid), status: Status::read(format!("/proc/{tid}/status"))? })
    }

    /// `None` if it is not set, does not bind this process, or cannot be read.
    pub fn limit(&self, kind: LimitKind) -> Option<Limit> {
        let Status { mapped, writable, locked, real_user, .. } = self.status;
        let (value, used) = match kind {
            UserThreads => (self.most_user_threads()?, machine::threads_of_real_user(real_user?)?),
            CgroupThreads => return self.tightest_cgroup(),
            SystemThreads => (number_in("/proc/sys/kernel/threads-max")?, machine::all_threads()?),
            Pids => (number_in(PID_MAX)?, machine::ids_in_use()?),
            Mappings => (number_in(MAX_MAP_COUNT)?, self.mappings()?),
            AddressSpace => (self.soft_limit((RLIMIT_AS, "Max address space"))?, mapped),
            Data => (self.soft_limit((RLIMIT_DATA, "Max data size"))?, writable),
            LockedMemory if self.is_capable(CAP_IPC_LOCK) => return None,
            LockedMemory => (self.soft_limit((RLIMIT_MEMLOCK, "Max locked memory"))?, locked),
            Commit => return self.commitments(),
        };
        Some(Limit { kind, value, used })
    }

    /// The limit that can have refused a thread a moment ago.
    pub fn out_of_threads(&self) -> Option<Limit> {
        // The kernel refuses only when there is no room at all, but threads may have ended since.
        self.short_of_threads(|value| (value / 8).min(64), Count::Exact)
    }

    /// A limit that has room for `threads` at most. This is quick, and may miss the threads of a
    /// user's set-user-id programs.
    pub fn nearly_out_of_threads(&self, threads: u64) -> Option<Limit> {
        self.short_of_threads(|_| threads, Count::Quick)
    }

    /// A limit that has no room for `mapped` more bytes of addresses, or `writable` more bytes
    /// that are private and writable.
    pub fn out_of_memory(&self, mapped: u64, writable: u64) -> Option<Limit> {
        let asked = [(AddressSpace, mapped), (Data, writable), (Commit, writable)];
        asked.into_iter().filter(|&(_, bytes)| bytes > 0).find_map(|(kind, bytes)| {
            // The kernel checks the machine's sum against a count that lags by up to 0.4 % of memory.
            let lag = |limit: &Limit| if kind == Commit { limit.value / 128 } else { 0 };
            self.limit(kind).filter(|limit| limit.room() < bytes.saturating_add(lag(limit)))
        })
    }

    /// `vm.max_map_count`, if it has no room for a stack. At the limit this takes tens of milliseconds.
    pub fn out_of_mappings(&self) -> Option<Limit> {
        self.limit(Mappings).filter(|limit| limit.room() < SPARE_MAPPINGS)
    }

    /// `RLIMIT_STACK`, which glibc takes for the size of a thread's stack.
    pub fn stack_limit(&self) -> Option<u64> {
        self.soft_limit((RLIMIT_STACK, "Max stack size"))
    }

    /// `RLIMIT_RTPRIO`, if it binds.
    pub fn real_time_limit(&self) -> Option<u64> {
        let limit = self.soft_limit((RLIMIT_RTPRIO, "Max realtime priority"));
        limit.filter(|&limit| limit < 99 && !self.is_capable(CAP_SYS_NICE))
    }

    /// `RLIMIT_NICE`, if it binds.
    pub fn nice_limit(&self) -> Option<u64> {
        let limit = self.soft_limit((RLIMIT_NICE, "Max nice priority"));
        limit.filter(|&limit| limit < 40 && !self.is_capable(CAP_SYS_NICE))
    }

    /// How many threads it has.
    pub fn threads(&self) -> u64 {
        self.status.threads
    }

    /// Whether a seccomp filter judges its calls.
    pub fn has_seccomp_filter(&self) -> bool {
        self.status.has_seccomp_filter
    }

    /// The tightest of the limits whose room is no more than `slack` gives for their value.
    fn short_of_threads(&self, slack: impl Fn(u64) -> u64, count: Count) -> Option<Limit> {
        /// Once the kernel has counted past them, it never gives out the ids below this again.
        const RESERVED_PIDS: u64 = 300;
        let is_short = |limit: &Limit| {
            let unusable = if limit.kind == Pids { RESERVED_PIDS } else { 0 };
            limit.room() <= unusable + slack(limit.value)
        };
        // To count some of the threads takes a look at every process. If all of them would fit,
        // there is no need.
        let all = machine::all_threads().unwrap_or(u64::MAX);
        let may_be_short = |kind, value| is_short(&Limit { kind, value, used: all });
        let pids = number_in(PID_MAX).filter(|&value| may_be_short(Pids, value)).map(|_| Pids);
        let kinds = [CgroupThreads, SystemThreads].into_iter().chain(pids);
        let tightest =
            kinds.filter_map(|it| self.limit(it)).filter(is_short).min_by_key(Limit::room);
        if tightest.is_some_and(|limit| limit.room() == 0) {
            return tightest;
        }
        let of_user = || {
            let value = self.most_user_threads().filter(|&it| may_be_short(UserThreads, it))?;
            let with = |used| Some(Limit { kind: UserThreads, value, used }).filter(is_short);
            let Status { pid, real_user, threads, .. } = self.status;
            let others = || machine::threads_of_effective_user(real_user?, pid);
            let quick = with(threads + if threads < value { others()? } else { 0 });
            match count {
                Count::Quick => quick,
                Count::Exact => quick.or_else(|| self.limit(UserThreads).filter(is_short)),
            }
        };
        of_user().into_iter().chain(tightest).min_by_key(Limit::room)
    }

    /// `RLIMIT_NPROC`, if it binds.
    fn most_user_threads(&self) -> Option<u64> {
        let value = self.soft_limit(USER_THREADS)?;
        let is_exempt = machine::is_root(self.status.real_user?)
            || self.is_capable(CAP_SYS_RESOURCE)
            || self.is_capable(CAP_SYS_ADMIN);
        (!is_exempt).then_some(value)
    }

    /// `None` if it is unlimited.
    fn soft_limit(&self, (resource, title): Resource) -> Option<u64> {
        // Anyone may read the file, but `prlimit` is refused for a process that changed its user.
        if self.tid.is_some() {
            return number_after(title, self.folder().join("limits"));
        }
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call stores one `rlimit`.
        let is_read = unsafe { libc::getrlimit(resource as _, &mut limit) } == 0;
        (is_read && limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
    }

    fn is_capable(&self, capability: u32) -> bool {
        self.status.capabilities & 1 << capability != 0
            && !Namespace::User.is_nested_for(&self.folder())
    }

    fn mappings(&self) -> Option<u64> {
        let mut count = 0;
        each_line(self.folder().join("maps"), |_| count += 1).map(|()| count)
    }

    /// The `pids.max` of its cgroup, or of the ancestor with the least room.
    fn tightest_cgroup(&self) -> Option<Limit> {
        let groups = fs::read_to_string(self.folder().join("cgroup")).ok()?;
        let limits = groups.lines().filter_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
            let root = Path::new(match controllers {
                // It is outside our cgroup namespace, so the folders that we have are not its own.
                _ if Path::new(group).starts_with("..") => return None,
                "" => "/sys/fs/cgroup",
                _ if controllers.split(',').any(|it| it == "pids") => "/sys/fs/cgroup/pids",
                _ => return None,
            });
            Some(Path::new(group).ancestors().filter_map(move |group| {
                let number = |file| number_in(root.join(group).join(file));
                let (value, used) = (number("pids.max")?, number("pids.current")?);
                Some(Limit { kind: CgroupThreads, value, used })
            }))
        });
        limits.flatten().min_by_key(Limit::room)
    }

    /// Under strict overcommit: the limit, and what is promised or is kept back from this process.
    fn commitments(&self) -> Option<Limit> {
        number_in("/proc/sys/vm/overcommit_memory").filter(|mode| *mode == 2)?;
        let kib = |title, file| Some(number_after(title, file)? << 10);
        let for_root = match self.is_capable(CAP_SYS_ADMIN) {
            true => 0,
            false => kib("", "/proc/sys/vm/admin_reserve_kbytes")?,
        };
        let for_others = kib("", "/proc/sys/vm/user_reserve_kbytes")?.min(self.status.mapped / 32);
        let used = kib("Committed_AS:", "/proc/meminfo")? + for_root + for_others;
        Some(Limit { kind: Commit, value: kib("CommitLimit:", "/proc/meminfo")?, used })
    }

    fn folder(&self) -> PathBuf {
        self.tid.map_or_else(|| OWN_FOLDER.into(), |tid| format!("/proc/{tid}").into())
    }
}

/// How to count a user's threads.
#[derive(Clone, Copy)]
enum Count {
    Quick,
    Exact,
}
