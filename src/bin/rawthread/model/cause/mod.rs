//! Tells why a creation failed, and what to do about it.
//!
//! The limit that had no room is often only the symptom. So we also ask what filled it, or why so
//! much was asked for. Nothing is named that is merely present: most containers have a seccomp
//! filter, and most threads an arena.

#[cfg(test)]
mod tests;

use libc::{EACCES, ENOSYS, EOPNOTSUPP, EPERM};
use nix::errno::Errno;
use rawthread::{Limit, LimitKind};
use syscalls::Sysno;

use crate::event::{Arenas, Call, Circumstances, Need, Op, Shortage, ThreadLocals};
use crate::terminal::printable;
use crate::units::{count, rough_size};

/// In whole sentences.
#[derive(Clone, Debug)]
pub struct Cause {
    pub what: String,
    pub remedy: String,
}

impl Cause {
    /// Why `call` was refused, if that is known.
    pub fn of(call: &Call, circumstances: &Circumstances) -> Option<Self> {
        if let Op::CreatePthread { .. } = call.op {
            return Some(crowded_stack(&circumstances.thread_locals));
        }
        let Some(shortage) = &circumstances.shortage else { return filter(call, circumstances) };
        let asked = Need::of(call).and_then(Need::bytes).unwrap_or(0);
        let symptom = short_of(shortage, asked);
        let is_of_bytes =
            !matches!(shortage, Shortage::Limit(it) if it.kind == LimitKind::Mappings);
        let root = || {
            large_default_stack(asked, circumstances.stack_limit)
                .or_else(|| large_thread_locals(asked, &circumstances.thread_locals))
                .or_else(|| idle_arenas(asked, circumstances))
        };
        Some(match (asked > 0 && is_of_bytes).then(root).flatten() {
            Some(root) => Self { what: format!("{} {}", symptom.what, root.what), ..root },
            None => symptom,
        })
    }

    fn new(what: String, remedy: impl Into<String>) -> Self {
        Self { what, remedy: remedy.into() }
    }
}

/// A filter leaves no sign of its answer. But the kernel itself never gives these errors here.
fn filter(call: &Call, circumstances: &Circumstances) -> Option<Cause> {
    const NAMESPACES: i32 = libc::CLONE_NEWNS
        | libc::CLONE_NEWCGROUP
        | libc::CLONE_NEWUTS
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWNET;
    let errno = call.errno()?;
    let is_unnatural = match (&call.op, errno) {
        (Op::Other(Sysno::sched_setscheduler | Sysno::setpriority, _), EPERM | EACCES) => false,
        (Op::Clone(request), EPERM) => request.flags.bits() & NAMESPACES as u64 == 0,
        (_, EACCES) => !circumstances.is_under_selinux,
        _ => matches!(errno, EPERM | ENOSYS | EOPNOTSUPP),
    };
    let name = call.op.name();
    let fallback = match name {
        "clone3" => {
            ", or have it answer ENOSYS: only then does glibc go on to clone. An old \
                     container runtime has such a profile, so update it"
        }
        _ => "",
    };
    (is_unnatural && circumstances.has_seccomp_filter).then(|| {
        let what = format!("A seccomp filter answers {name} with {:?}.", Errno::from_raw(errno));
        Cause::new(what, format!("Allow the call in the sandbox's profile{fallback}."))
    })
}

fn short_of(shortage: &Shortage, asked: u64) -> Cause {
    const SMALLER: &str = "Ask for a smaller stack.";
    let size = rough_size(asked);
    match *shortage {
        Shortage::Limit(limit) => full(limit, asked),
        Shortage::Addresses(all) => {
            let all = rough_size(all);
            let what =
                format!("A process has at most {all} of addresses, and {size} was asked for.");
            Cause::new(what, SMALLER)
        }
        Shortage::Memory(all) => {
            let what = format!(
                "vm.overcommit_memory = 0 allows no mapping larger than memory and swap, which are \
                 {}, and {size} was asked for.",
                rough_size(all)
            );
            Cause::new(what, SMALLER)
        }
        Shortage::Cpus(ref own) => Cause::new(
            format!("None of the CPUs asked for is open to the process, which runs on {own}."),
            "Choose from the CPUs that sched_getaffinity gives, or widen the cgroup's cpuset.",
        ),
        Shortage::RealTime(limit) => Cause::new(
            format!("RLIMIT_RTPRIO is {limit}, the highest real-time priority that it may take."),
            "Raise `ulimit -r`, or give the program CAP_SYS_NICE.",
        ),
        Shortage::Priority(limit) => {
            let lowest = 20 - limit.clamp(1, 40) as i64;
            Cause::new(
                format!("RLIMIT_NICE is {limit}, so it may not lower a nice value below {lowest}."),
                "Raise `ulimit -e`, or give the program CAP_SYS_NICE.",
            )
        }
    }
}

fn full(limit: Limit, asked: u64) -> Cause {
    use LimitKind::*;
    let (name, Limit { kind, value, used, .. }) = (limit.name(), limit);
    let held_by = |who| format!("{name} is {value}, and {who} has {used} of them in use.");
    let (what, less) = match kind {
        UserThreads => (held_by("the user"), "fewer threads"),
        CgroupThreads => (held_by("the cgroup"), "fewer threads"),
        SystemThreads | Pids => {
            (format!("{name} is {value}, and {used} threads exist."), "fewer threads")
        }
        Mappings => {
            (format!("{name} is {value}, and the process has {used} mappings."), "fewer threads")
        }
        _ => {
            let strict =
                if kind == Commit { ", which vm.overcommit_memory = 2 enforces," } else { "" };
            let [value, used, asked] = [value, used, asked].map(rough_size);
            let what = format!(
                "{name}{strict} is {value}, of which {used} is in use, and {asked} more was asked for."
            );
            (what, "fewer or smaller stacks")
        }
    };
    let setting = match kind {
        UserThreads => "`ulimit -u` (systemd's LimitNPROC)",
        CgroupThreads => "it (systemd's TasksMax, Docker's --pids-limit)",
        AddressSpace => "`ulimit -v` (systemd's LimitAS)",
        Data => "`ulimit -d` (systemd's LimitDATA)",
        LockedMemory => "`ulimit -l` (systemd's LimitMEMLOCK)",
        Commit => "vm.overcommit_ratio",
        _ => "it with sysctl",
    };
    Cause::new(what, format!("Raise {setting}, or use {less}."))
}

/// glibc takes `RLIMIT_STACK`, which was meant for the main thread, as every thread's default.
fn large_default_stack(asked: u64, stack_limit: Option<u64>) -> Option<Cause> {
    /// No distribution's default is larger.
    const USUAL: u64 = 16 << 20;
    /// For the guard, and rounding to pages.
    const MARGIN: u64 = 128 << 10;
    let limit = stack_limit.filter(|&limit| limit > USUAL && asked.abs_diff(limit) <= MARGIN)?;
    let what = format!(
        "The stack is so large because `ulimit -s` (RLIMIT_STACK) is {}, and glibc gives that much \
         to every thread that asks for no size.",
        rough_size(limit)
    );
    Some(Cause::new(what, "Run it under `ulimit -s 8192`, or give its threads a stack size."))
}

/// A libc enlarges a default stack to hold the thread-locals.
fn large_thread_locals(asked: u64, thread_locals: &ThreadLocals) -> Option<Cause> {
    (asked / 2..asked).contains(&thread_locals.bytes).then(|| {
        let what = format!("Most of that is for thread-locals, which take {}.", sum(thread_locals));
        Cause::new(what, "Keep the large thread-locals on the heap, or raise the limit.")
    })
}

fn crowded_stack(thread_locals: &ThreadLocals) -> Cause {
    let what = format!(
        "Thread-locals take {}. glibc puts them inside the stack, which is too small for that.",
        sum(thread_locals)
    );
    let remedy = format!(
        "Ask for {} more stack than the thread needs, or keep the large thread-locals on the heap.",
        rough_size(thread_locals.with_overhead())
    );
    Cause::new(what, remedy)
}

/// `61 KiB in each thread (60 KiB of them in libblas.so)`.
fn sum(ThreadLocals { bytes, largest: (module, most) }: &ThreadLocals) -> String {
    let [bytes, most] = [*bytes, *most].map(rough_size);
    let module = printable(module.rsplit('/').next().unwrap_or_default());
    format!("{bytes} in each thread ({most} of them in {module})")
}

/// Only `RLIMIT_AS` counts addresses that are reserved and closed.
fn idle_arenas(asked: u64, circumstances: &Circumstances) -> Option<Cause> {
    let Some(Shortage::Limit(limit)) = circumstances.shortage else { return None };
    let Arenas { count: arenas, unused } = circumstances.arenas;
    let stacks = asked.saturating_mul(circumstances.threads);
    let outweigh = unused > stacks && unused >= limit.used / 4;
    (limit.kind == LimitKind::AddressSpace && arenas > 1 && outweigh).then(|| {
        let what = format!(
            "Of what is in use, {} is only reserved, by malloc's {}: glibc gives each thread that \
             allocates 64 MiB of addresses.",
            rough_size(unused),
            count(arenas, "arena")
        );
        Cause::new(what, "Run it with MALLOC_ARENA_MAX=2, or raise `ulimit -v`.")
    })
}
