//! `rawthread doctor`: what this machine supports, and how many threads fit.

#![allow(unsafe_code)]

mod capacity;

use std::ffi::c_void;
use std::io::{self, Write};
use std::ptr::null_mut;

use anyhow::{Error, Result};
use clap::Args;
use nix::errno::Errno;
use rawthread::inspect::limits::{Namespace, Process, is_pid_max_nested};
use rawthread::raw::{self, CloneArgs, CloneFlags};
use rawthread::{Limit, LimitKind, SpawnError, SpawnMethod};
use serde::Serialize;

use self::capacity::{Capacity, Cost, FEW_STACKS, Room};
use crate::machine::Machine;
use crate::render::json;
use crate::terminal::{BAD, BOLD, FAINT, GOOD, hanging, paint};
use crate::units::{parse_stack_size, rough_size, size};

const LABEL: usize = 15;
/// That of `std::thread`, and so of ours.
const DEFAULT_STACK: usize = 2 << 20;

#[derive(Args)]
#[command(after_help = "\
Examples:
  rawthread doctor
  rawthread doctor --stack-size 64k        how many small threads fit")]
pub struct Options {
    /// Count threads with stacks of this size, such as 64k or "8 MiB", in place of each kind's default
    #[arg(long, value_name = "SIZE", value_parser = parse_stack_size)]
    stack_size: Option<usize>,
    /// Write JSON
    #[arg(long)]
    json: bool,
}

/// All that `doctor` says. `docs/command-line.md` documents it as JSON.
#[derive(Serialize)]
struct Diagnosis {
    format: &'static str,
    version: u64,
    machine: Machine,
    clone3: Verdict,
    guard_regions: Verdict,
    libc_checks: Verdict,
    /// The call that makes our threads. `None` if there are only bare ones.
    spawn_method: Option<&'static str>,
    strict_overcommit: bool,
    #[serde(flatten)]
    ours: Capacity,
    pthread: Pthreads,
    /// Why fewer threads may fit than the limits say.
    warnings: Vec<&'static str>,
}

#[derive(Serialize)]
struct Pthreads {
    #[serde(flatten)]
    capacity: Capacity,
    /// The limit that the size of the stack comes from.
    stack_size_from: Option<&'static str>,
    /// Why not even one could be made.
    refusal: Option<String>,
}

#[derive(Serialize)]
struct Verdict {
    ok: bool,
    reason: Option<String>,
}

pub fn run(&Options { stack_size, json }: &Options) -> Result<()> {
    let mut out = anstream::stdout();
    let (machine, clone3) = (Machine::this()?, try_clone3());
    let regions = "Linux 6.13 added MADV_GUARD_INSTALL; guards are made by mprotect";
    let guard_regions = raw::guard_regions_work().then_some(()).ok_or(regions.to_owned()).into();
    let (spawn_method, libc_checks) = match rawthread::spawn_method() {
        Ok(SpawnMethod::PthreadCreate { reason, .. }) => {
            (Some("pthread_create"), Err(reason.to_owned()))
        }
        Ok(_) => (Some("clone"), Ok(())),
        Err(refusal) => (None, Err(refusal.to_string())),
    };

    // Read first, or the stack that is measured would count as in use.
    let limits = Limit::all();
    let strict_overcommit = limits.iter().any(|limit| limit.kind == LimitKind::Commit);
    // This comes before ours, which leaves an arena behind, and a stack that libc cannot reclaim.
    let pthread = Pthreads::count(stack_size, &limits, clone3.err())?;
    let stack_size = stack_size.unwrap_or(DEFAULT_STACK);
    let count =
        if spawn_method.is_some() { Capacity::of_threads } else { Capacity::of_bare_threads };
    let ours = count(stack_size, &limits).map_err(|error| none_fits(error, stack_size))?;
    let diagnosis = Diagnosis {
        format: "rawthread-doctor",
        version: 1,
        machine,
        clone3: clone3.map_err(refusal_of_clone3).into(),
        guard_regions,
        libc_checks: libc_checks.into(),
        spawn_method,
        strict_overcommit,
        ours,
        pthread,
        warnings: warnings(&limits),
    };
    if json {
        json::write(&mut out, &diagnosis)?;
        return Ok(writeln!(out)?);
    }
    Ok(diagnosis.write(&mut out)?)
}

fn none_fits(error: Error, stack_size: usize) -> Error {
    let spawn = error.downcast_ref::<io::Error>().and_then(|it| it.get_ref()?.downcast_ref());
    let is_forbidden = spawn.is_some_and(|it: &SpawnError| it.errno() == Some(libc::EPERM));
    error.context(match is_forbidden && Process::own().has_seccomp_filter() {
        true => "a seccomp filter allows no thread".to_owned(),
        false => format!("not even one thread with a stack of {} fits", size(stack_size as u64)),
    })
}

impl Pthreads {
    fn count(stack_size: Option<usize>, limits: &[Limit], clone3: Option<Errno>) -> Result<Self> {
        let (capacity, error) = Capacity::of_pthreads(stack_size, limits)?;
        let is_from_limit = cfg!(target_env = "gnu")
            && stack_size.is_none()
            && Process::own().stack_limit().is_some_and(|limit| {
                limit.next_multiple_of(raw::page_size() as u64) == capacity.stack_size
            });
        let refusal = error.map(|error| match (&capacity.limits[0], clone3) {
            (Room { name, threads_left: 0, .. }, _) => format!("{name} has no room for one"),
            (_, Some(errno)) if errno == error => format!(
                "{} to clone3, and glibc goes on to clone only after ENOSYS",
                refusal_of_clone3(errno)
            ),
            _ => format!("pthread_create answers {error:?}"),
        });
        Ok(Self { capacity, stack_size_from: is_from_limit.then_some("RLIMIT_STACK"), refusal })
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let stack = rough_size(self.capacity.stack_size);
        let answer = match &self.refusal {
            Some(why) => format!("No pthread with a {stack} stack can be made: {why}."),
            None => answer(&self.capacity, "pthreads"),
        };
        writeln!(out, "\n{}", hanging("", 0, &answer))?;
        let note = "glibc takes that size from `ulimit -s`, for each thread that asks for none.";
        self.stack_size_from.iter().try_for_each(|_| writeln!(out, "{}", paint(FAINT, note)))
    }
}

fn answer(capacity: &Capacity, kind: &str) -> String {
    let Capacity { threads_left, stack_size, limits, .. } = capacity;
    let (stack, first) = (size(*stack_size), limits[0].name);
    format!("At most {threads_left} more {kind} with {stack} stacks fit: {first} binds first.")
}

fn warnings(limits: &[Limit]) -> Vec<&'static str> {
    let has = |kind| limits.iter().any(|limit| limit.kind == kind);
    let all = [
        (
            is_pid_max_nested(),
            "kernel.pid_max is only this pid namespace's. Those of the namespaces around it bind too, \
             and cannot be read from here.",
        ),
        (
            Namespace::Pid.is_nested() && has(LimitKind::UserThreads),
            "RLIMIT_NPROC may also count the user's threads outside this pid namespace.",
        ),
        (
            Namespace::Cgroup.is_nested(),
            "A pids.max above this cgroup namespace binds too, and cannot be read from here.",
        ),
        (
            cfg!(target_env = "gnu") && has(LimitKind::AddressSpace),
            "Each thread that allocates may take 64 MiB more of RLIMIT_AS, for an arena of malloc's. \
             MALLOC_ARENA_MAX=2 prevents that.",
        ),
    ];
    all.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect()
}

impl Diagnosis {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Machine { kernel, architecture, libc, page_size } = &self.machine;
        let checks = if cfg!(target_env = "musl") { "musl checks" } else { "glibc checks" };
        let overcommit = match self.strict_overcommit {
            true => "strict (vm.overcommit_memory = 2): each stack counts in full, used or not",
            false => "allowed: a stack takes memory only as it is used",
        };
        for (name, fact) in [
            ("kernel", format!("Linux {kernel} on {architecture}")),
            ("libc", libc.clone()),
            ("page size", size(*page_size)),
            ("overcommit", overcommit.to_owned()),
            ("clone3", self.clone3.text("available", "unavailable")),
            ("guard regions", self.guard_regions.text("available", "unavailable")),
            (checks, self.libc_checks.text("pass", "fail")),
            (
                "threads from",
                self.spawn_method.unwrap_or("nowhere: only bare threads work").to_owned(),
            ),
        ] {
            let label = paint(BOLD, format_args!("{name:LABEL$}"));
            writeln!(out, "{}", hanging(&label, LABEL, &fact))?;
        }

        self.write_limits(out)?;
        let kind = if self.spawn_method.is_some() { "threads" } else { "bare threads" };
        let Cost { mappings, bytes, later_mappings, .. } = self.ours.each_thread;
        let mut each =
            format!("Each takes {mappings} mappings and {} of address space.", size(bytes));
        if later_mappings < mappings {
            each +=
                &format!("\nAfter the first {FEW_STACKS}, each takes {later_mappings} mappings.");
        }
        let ours = answer(&self.ours, kind);
        writeln!(out, "\n{}\n{}", hanging("", 0, &ours), paint(FAINT, each))?;
        self.pthread.write(out)?;
        self.warnings.iter().try_for_each(|warning| writeln!(out, "\n{}", hanging("", 0, warning)))
    }

    fn write_limits(&self, out: &mut impl Write) -> io::Result<()> {
        let row = |name: &str, cells: [&str; 4]| {
            cells.iter().fold(format!("{name:22}"), |row, cell| format!("{row}{cell:>16}"))
        };
        let heading = row("limit", ["set to", "in use", "threads left", "pthreads left"]);
        writeln!(out, "\n{}", paint(BOLD, heading))?;
        for &Room { name, value, used, is_bytes, threads_left } in &self.ours.limits {
            let [value, used] =
                [value, used].map(|n| if is_bytes { size(n) } else { n.to_string() });
            let same = self.pthread.capacity.limits.iter().find(|limit| limit.name == name);
            let pthreads = same.map_or("-".to_owned(), |limit| limit.threads_left.to_string());
            writeln!(out, "{}", row(name, [&value, &used, &threads_left.to_string(), &pthreads]))?;
        }
        Ok(())
    }
}

impl From<Result<(), String>> for Verdict {
    fn from(outcome: Result<(), String>) -> Self {
        Self { ok: outcome.is_ok(), reason: outcome.err() }
    }
}

impl Verdict {
    fn text(&self, yes: &str, no: &str) -> String {
        self.reason.as_ref().map_or(paint(GOOD, yes), |why| format!("{}: {why}", paint(BAD, no)))
    }
}

/// Asks for what no kernel grants. One that has the call says EINVAL.
fn try_clone3() -> Result<(), Errno> {
    extern "C" fn never_run(_: *mut c_void) {}
    let impossible = CloneArgs::new(CloneFlags::THREAD, 0..0);
    // SAFETY: `THREAD` without `SIGHAND` makes no thread.
    match unsafe { raw::clone3(&impossible, never_run, null_mut()) } {
        Ok(_) | Err(raw::Errno::INVAL) => Ok(()),
        Err(errno) => Err(Errno::from_raw(errno.code())),
    }
}

fn refusal_of_clone3(errno: Errno) -> String {
    let who = match (Process::own().has_seccomp_filter(), errno) {
        (false, _) => "the kernel",
        (true, Errno::ENOSYS) => "the kernel or a seccomp filter",
        (true, _) => "a seccomp filter",
    };
    format!("{who} answers {errno:?}")
}
