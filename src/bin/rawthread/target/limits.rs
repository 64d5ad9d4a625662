//! Finds which limit of another process made the kernel refuse a call.
//!
//! A limit is named only if it has no room for what was asked.

use std::fs;
use std::path::Path;

use rawthread::{Limit, LimitKind};

use super::proc::{Fields, ids_in, number_in};
use crate::event::{Need, Tid};
use crate::units::rough_size;

/// Other threads run on while we look, so this many may have ended since the refusal.
const THREADS_SINCE: u64 = 4;
/// As many for mappings, of which a stack takes up to four.
const MAPPINGS_SINCE: u64 = 4 * THREADS_SINCE;

/// A sentence on the limit that left thread `tid` no room for `need`.
pub fn cause(tid: Tid, need: Need) -> Option<String> {
    let process = Process { tid, status: Fields::status(tid)? };
    match need {
        Need::Thread => process.threads(),
        Need::Mapping { bytes, is_writable } => process
            .memory("RLIMIT_AS", "Max address space", "VmSize", bytes)
            .or_else(|| beyond_addresses(bytes))
            .or_else(|| process.mappings())
            .or_else(|| process.writable(if is_writable { bytes } else { 0 })),
        Need::Protection { writable } => process.mappings().or_else(|| process.writable(writable)),
        Need::Locked(bytes) => {
            process.memory("RLIMIT_MEMLOCK", "Max locked memory", "VmLck", bytes)
        }
        Need::Cpus => process.cpus(),
        Need::RealTime => process.soft_limit("Max realtime priority").map(|limit| {
            format!("RLIMIT_RTPRIO is {limit}, the highest real-time priority that it may take.")
        }),
        Need::Priority => process.soft_limit("Max nice priority").map(|limit| {
            let lowest = 20 - limit.min(40) as i64;
            format!("RLIMIT_NICE is {limit}, so it may not lower a nice value below {lowest}.")
        }),
    }
}

/// Why a process may soon be refused a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code)]
pub enum Risk {
    /// A limit has room for only a few more threads.
    NearLimit,
    /// No limit is near, but a seccomp filter may refuse any call. Most containers have one.
    Filtered,
}

/// Whether thread `tid`'s process may soon be refused a thread. It reads a dozen small files, so
/// it may be asked many times a second, but not at every event.
#[allow(dead_code)]
pub fn risk(tid: Tid) -> Option<Risk> {
    const THREADS: u64 = 64;
    const BYTES: u64 = 1 << 30;
    let process = Process { tid, status: Fields::status(tid)? };
    let is_near = |limit: Option<u64>, used: Option<u64>| {
        limit.zip(used).is_some_and(|(limit, used)| used + THREADS >= limit)
    };
    let user = process.soft_limit("Max processes");
    let (cgroup, in_cgroup) = process.tightest_cgroup().unzip();
    let is_near_limit = is_near(cgroup, in_cgroup)
        || is_near(user, machine_threads()) && is_near(user, process.user_threads())
        || process.memory("", "Max address space", "VmSize", BYTES).is_some()
        || process.memory("", "Max data size", "VmData", BYTES).is_some();
    let is_filtered = process.status.number("Seccomp") == Some(2);
    is_near_limit.then_some(Risk::NearLimit).or(is_filtered.then_some(Risk::Filtered))
}

struct Process {
    tid: Tid,
    status: Fields,
}

impl Process {
    /// `None` if it is unlimited.
    fn soft_limit(&self, title: &str) -> Option<u64> {
        let limits = fs::read_to_string(format!("/proc/{}/limits", self.tid)).ok()?;
        let line = limits.lines().find_map(|line| line.strip_prefix(title))?;
        line.split_whitespace().next()?.parse().ok()
    }

    fn memory(&self, name: &str, title: &str, field: &str, asked: u64) -> Option<String> {
        short_of_bytes(name, self.soft_limit(title)?, self.status.bytes(field)?, asked)
    }

    fn writable(&self, bytes: u64) -> Option<String> {
        let strict = || {
            // It is the machine's, and so ours too.
            let limit = Limit::all().into_iter().find(|limit| limit.kind == LimitKind::Commit)?;
            let name = "CommitLimit, which vm.overcommit_memory = 2 enforces,";
            short_of_bytes(name, limit.value, limit.used, bytes)
        };
        let data = || self.memory("RLIMIT_DATA", "Max data size", "VmData", bytes);
        (bytes > 0).then(|| data().or_else(strict).or_else(|| beyond_memory(bytes)))?
    }

    fn mappings(&self) -> Option<String> {
        let limit = number_in("/proc/sys/vm/max_map_count")?;
        let maps = fs::read(format!("/proc/{}/maps", self.tid)).ok()?;
        let used = maps.iter().filter(|&&byte| byte == b'\n').count() as u64;
        (used + MAPPINGS_SINCE >= limit)
            .then(|| format!("vm.max_map_count is {limit}, and the process has {used} mappings."))
    }

    fn threads(&self) -> Option<String> {
        /// Once the ids have wrapped around, those below this are not given out again.
        const RESERVED_IDS: u64 = 300;
        let machine = |name, file, reserved| {
            Some((name, number_in(file)?, "the machine", machine_threads()? + reserved))
        };
        let user = || {
            let limit = self.soft_limit("Max processes")?;
            Some(("RLIMIT_NPROC", limit, "the user", self.user_threads()?))
        };
        let limits = [
            user(),
            self.tightest_cgroup().map(|(limit, used)| ("pids.max", limit, "the cgroup", used)),
            machine("kernel.threads-max", "/proc/sys/kernel/threads-max", 0),
            machine("kernel.pid_max", "/proc/sys/kernel/pid_max", RESERVED_IDS),
        ];
        let limits = limits.into_iter().flatten();
        let (name, limit, who, used) =
            limits.min_by_key(|&(_, limit, _, used)| limit.saturating_sub(used))?;
        (used + THREADS_SINCE >= limit)
            .then(|| format!("{name} is {limit}, and {who} has {used} of them in use."))
    }

    /// `None` for the machine's root, who is exempt. A container's root may be anyone outside it.
    fn user_threads(&self) -> Option<u64> {
        let user = self.status.number("Uid")?;
        let users = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        if user == 0 && users.split_whitespace().take(2).all(|id| id == "0") {
            return None;
        }
        let processes = ids_in("/proc").ok()?.into_iter().filter_map(Fields::status);
        let own = processes.filter(|status| status.number("Uid") == Some(user));
        Some(own.filter_map(|status| status.number("Threads")).sum())
    }

    /// The limit and the use of its cgroup, or of the ancestor with the least room.
    fn tightest_cgroup(&self) -> Option<(u64, u64)> {
        let groups = fs::read_to_string(format!("/proc/{}/cgroup", self.tid)).ok()?;
        let folders = groups.lines().filter_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
            let root = Path::new("/sys/fs/cgroup").join(controllers);
            let ancestors = Path::new(group).ancestors().map(move |group| root.join(group));
            matches!(controllers, "" | "pids").then_some(ancestors)
        });
        let limits = folders.flatten().filter_map(|folder| {
            number_in(folder.join("pids.max")).zip(number_in(folder.join("pids.current")))
        });
        limits.min_by_key(|&(limit, used)| limit.saturating_sub(used))
    }

    fn cpus(&self) -> Option<String> {
        let own = self.status.word("Cpus_allowed_list")?;
        Some(format!("None of the CPUs asked for is open to the process, which runs on {own}."))
    }
}

fn short_of_bytes(name: &str, limit: u64, used: u64, asked: u64) -> Option<String> {
    (used.saturating_add(asked) > limit).then(|| {
        let [limit, used, asked] = [limit, used, asked].map(rough_size);
        format!("{name} is {limit}, of which {used} is in use, and {asked} more was asked for.")
    })
}

fn beyond_addresses(bytes: u64) -> Option<String> {
    const ADDRESSES: u64 = if cfg!(target_arch = "x86_64") { 1 << 47 } else { 1 << 48 };
    (bytes >= ADDRESSES).then(|| {
        let [all, asked] = [ADDRESSES, bytes].map(rough_size);
        format!("A process has at most {all} of addresses, and {asked} was asked for.")
    })
}

/// By default the kernel refuses only what could never fit.
fn beyond_memory(bytes: u64) -> Option<String> {
    number_in("/proc/sys/vm/overcommit_memory").filter(|&mode| mode == 0)?;
    let memory = Fields::read("/proc/meminfo")?;
    let all = memory.bytes("MemTotal")? + memory.bytes("SwapTotal")?;
    (bytes > all).then(|| {
        let [all, asked] = [all, bytes].map(rough_size);
        format!(
            "vm.overcommit_memory = 0 allows no mapping larger than memory and swap, which are \
             {all}, and {asked} was asked for."
        )
    })
}

/// From "0.10 0.20 0.30 runnable/all last".
fn machine_threads() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split(['/', ' ']).nth(4)?.parse().ok()
}
