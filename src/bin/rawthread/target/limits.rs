//! Reads how a process stands with its limits: after it was refused a thread, or before it may be.
//!
//! The model tells the cause from that.

use std::time::{Duration, Instant};

use nix::unistd::Pid;
use rawthread::LimitKind;
use rawthread::inspect::limits::Process;

use super::arenas::arenas;
use super::maps::mappings;
use super::proc::{Fields, number_in};
use super::stopped::Stopped;
use super::thread_locals::thread_locals;
use crate::event::{Call, Circumstances, Need, Shortage, Task, Tid};

/// Keeps the last answer for a moment: finding it may read all of `/proc`, and a program may be
/// refused again and again.
#[derive(Default)]
pub struct Refusals(Option<Refusal>);

struct Refusal {
    at: Instant,
    of: (Tid, Need),
    circumstances: Circumstances,
}

impl Refusals {
    /// `task` is stopped, and has just been refused `call`.
    pub fn circumstances(&mut self, task: Task, call: &Call) -> Circumstances {
        const FRESH: Duration = Duration::from_millis(100);
        let read = |need| read(task.tid, need).unwrap_or_default();
        let Some(need) = Need::of(call) else { return read(None) };
        let of = (task.pid, need);
        self.0.take_if(|last| last.of != of || last.at.elapsed() > FRESH);
        let new = || Refusal { circumstances: read(Some(need)), at: Instant::now(), of };
        self.0.get_or_insert_with(new).circumstances.clone()
    }
}

fn read(tid: Tid, need: Option<Need>) -> Option<Circumstances> {
    let process = Process::of(tid)?;
    let shortage = need.and_then(|need| shortage(tid, &process, need));
    let mappings = if need.and_then(Need::bytes).is_some() { mappings(tid) } else { Vec::new() };
    let memory = Stopped(Pid::from_raw(tid));
    Some(Circumstances {
        shortage,
        has_seccomp_filter: process.has_seccomp_filter(),
        is_under_selinux: number_in("/sys/fs/selinux/enforce") == Some(1),
        threads: process.threads(),
        stack_limit: process.stack_limit(),
        arenas: arenas(&mappings, &memory),
        thread_locals: thread_locals(&mappings, &memory),
    })
}

fn shortage(tid: Tid, process: &Process, need: Need) -> Option<Shortage> {
    const ADDRESSES: u64 = if cfg!(target_arch = "x86_64") { 1 << 47 } else { 1 << 48 };
    match need {
        Need::Thread => process.out_of_threads().map(Shortage::Limit),
        Need::Memory { mapped: ADDRESSES.., .. } => Some(Shortage::Addresses(ADDRESSES)),
        Need::Memory { mapped, writable } => {
            let limit =
                process.out_of_memory(mapped, writable).or_else(|| process.out_of_mappings());
            let memory = || largest_writable().filter(|&most| writable > most);
            limit.map(Shortage::Limit).or_else(|| memory().map(Shortage::Memory))
        }
        Need::Locked(bytes) => {
            let limit = process.limit(LimitKind::LockedMemory)?;
            (limit.room() < bytes).then_some(Shortage::Limit(limit))
        }
        Need::Cpus => Some(Shortage::Cpus(Fields::status(tid)?.word("Cpus_allowed_list")?.into())),
        Need::RealTime => process.real_time_limit().map(Shortage::RealTime),
        Need::Priority => process.nice_limit().map(Shortage::Priority),
    }
}

/// By default the kernel refuses only what could never fit.
fn largest_writable() -> Option<u64> {
    number_in("/proc/sys/vm/overcommit_memory").filter(|&mode| mode == 0)?;
    let memory = Fields::read("/proc/meminfo")?;
    Some(memory.bytes("MemTotal")? + memory.bytes("SwapTotal")?)
}

/// Why a process may soon be refused a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Risk {
    /// A limit has room for only a few more threads.
    NearLimit,
    /// No limit is near, but a seccomp filter may refuse any call. Most containers have one.
    Filtered,
}

/// Whether thread `tid`'s process may soon be refused a thread. It reads a dozen small files, so
/// it may be asked many times a second, but not at every event.
pub fn risk(tid: Tid) -> Option<Risk> {
    const THREADS: u64 = 16;
    const BYTES: u64 = 1 << 30;
    let process = Process::of(tid)?;
    let is_near_limit = process.nearly_out_of_threads(THREADS).is_some()
        || process.out_of_memory(BYTES, BYTES).is_some();
    let filtered = process.has_seccomp_filter().then_some(Risk::Filtered);
    is_near_limit.then_some(Risk::NearLimit).or(filtered)
}

/// The same for `vm.max_map_count`, which takes time in proportion to the number of mappings.
pub fn is_nearly_out_of_mappings(tid: Tid) -> bool {
    const MAPPINGS: u64 = 128;
    let limit = Process::of(tid).and_then(|process| process.limit(LimitKind::Mappings));
    limit.is_some_and(|limit| limit.room() < MAPPINGS)
}
