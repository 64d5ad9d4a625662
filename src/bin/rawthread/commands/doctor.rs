//! `rawthread doctor`: what this machine supports, and how many threads fit.

use std::ffi::c_void;
use std::fs;
use std::io::{self, Write};
use std::ptr::null_mut;

use anyhow::{Context, Result};
use clap::Args;
use nix::errno::Errno;
use rawthread::raw::{self, CloneArgs, CloneFlags, Stack, StackLayout, StackSizes};
use rawthread::{Builder, Guard, Limit, LimitKind, SpawnMethod};
use serde::Serialize;

use crate::machine::Machine;
use crate::render::json;
use crate::terminal::{BAD, BOLD, FAINT, GOOD, hanging, paint};
use crate::units::{parse_stack_size, size};

const LABEL: usize = 15;
/// Beyond this many stacks, the library guards signal stacks with regions, which take no mapping.
const FEW_STACKS: u64 = 4096;

#[derive(Args)]
#[command(after_help = "\
Examples:
  rawthread doctor
  rawthread doctor --stack-size 64k        how many small threads fit")]
pub struct Options {
    /// Count threads with stacks of this size, such as 64k or "8 MiB"
    #[arg(long, value_name = "SIZE", value_parser = parse_stack_size, default_value = "2 MiB")]
    stack_size: usize,
    /// Write JSON
    #[arg(long)]
    json: bool,
}

/// What one thread takes.
#[derive(Serialize)]
struct Cost {
    mappings: u64,
    bytes: u64,
    writable_bytes: u64,
    /// The mappings of each thread after the first [`FEW_STACKS`].
    #[serde(skip)]
    later_mappings: u64,
}

/// All that `doctor` says. `docs/command-line.md` documents it as JSON.
#[derive(Serialize)]
struct Diagnosis {
    machine: Machine,
    clone3: Verdict,
    guard_regions: Verdict,
    libc_checks: Verdict,
    /// The call that makes our threads. `None` if there are only bare ones.
    spawn_method: Option<&'static str>,
    strict_overcommit: bool,
    stack_size: u64,
    each_thread: Cost,
    /// The one that binds first is first.
    limits: Vec<Room>,
    threads_left: u64,
}

#[derive(Serialize)]
struct Verdict {
    ok: bool,
    reason: Option<String>,
}

#[derive(Serialize)]
struct Room {
    name: &'static str,
    value: u64,
    used: u64,
    is_bytes: bool,
    threads_left: u64,
}

pub fn run(&Options { stack_size, json }: &Options) -> Result<()> {
    let mut out = anstream::stdout();
    let (machine, clone3) = (Machine::this()?, Verdict::from(try_clone3()));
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
    let cost = if spawn_method.is_some() { cost_of_thread } else { cost_of_bare_thread };
    let each_thread = cost(stack_size).with_context(|| {
        format!("not even one thread with a stack of {} fits", size(stack_size as u64))
    })?;
    let mut limits: Vec<_> = limits.iter().filter_map(|limit| each_thread.room(limit)).collect();
    limits.sort_by_key(|limit| limit.threads_left);
    let diagnosis = Diagnosis {
        threads_left: limits
            .first()
            .context("no limit can be read: is /proc mounted?")?
            .threads_left,
        machine,
        clone3,
        guard_regions,
        libc_checks: libc_checks.into(),
        spawn_method,
        strict_overcommit,
        stack_size: stack_size as u64,
        each_thread,
        limits,
    };
    if json {
        json::write(&mut out, &diagnosis)?;
        return Ok(writeln!(out)?);
    }
    Ok(diagnosis.write(&mut out)?)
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

        let heading =
            format!("{:22}{:>16}{:>16}{:>16}", "limit", "set to", "in use", "threads left");
        writeln!(out, "\n{}", paint(BOLD, heading))?;
        for &Room { name, value, used, is_bytes, threads_left } in &self.limits {
            let [value, used] =
                [value, used].map(|n| if is_bytes { size(n) } else { n.to_string() });
            writeln!(out, "{name:22}{value:>16}{used:>16}{threads_left:>16}")?;
        }
        let kind = if self.spawn_method.is_some() { "threads" } else { "bare threads" };
        let (left, stack, first) = (self.threads_left, size(self.stack_size), self.limits[0].name);
        let answer =
            format!("At most {left} more {kind} with {stack} stacks fit: {first} binds first.");
        let Cost { mappings, bytes, later_mappings, .. } = self.each_thread;
        let mut each =
            format!("Each takes {mappings} mappings and {} of address space.", size(bytes));
        if later_mappings < mappings {
            each +=
                &format!("\nAfter the first {FEW_STACKS}, each takes {later_mappings} mappings.");
        }
        writeln!(out, "\n{}\n{}", hanging("", 0, &answer), paint(FAINT, each))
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
fn try_clone3() -> Result<(), String> {
    extern "C" fn never_run(_: *mut c_void) {}
    let impossible = CloneArgs::new(CloneFlags::THREAD, 0..0);
    // SAFETY: `THREAD` without `SIGHAND` makes no thread.
    match unsafe { raw::clone3(&impossible, never_run, null_mut()) } {
        Ok(_) | Err(raw::Errno::INVAL) => Ok(()),
        Err(errno) => {
            Err(format!("the kernel or a sandbox answers {:?}", Errno::from_raw(errno.code())))
        }
    }
}

fn cost_of_thread(stack_size: usize) -> Result<Cost> {
    let waiting = Builder::new().stack_size(stack_size).create(|| ())?;
    let cost =
        Cost::of(waiting.thread().stack_layout().context("the thread has no stack layout")?)?;
    let saved = if raw::guard_regions_work() { 2 } else { 0 };
    Ok(Cost { later_mappings: cost.mappings.saturating_sub(saved), ..cost })
}

fn cost_of_bare_thread(stack_size: usize) -> Result<Cost> {
    Cost::of(Stack::map(StackSizes::new(stack_size), Guard::default())?.layout())
}

impl Cost {
    /// Measures a stack that is mapped now.
    fn of(layout: StackLayout) -> Result<Self> {
        let maps = fs::read("/proc/self/maps").context("cannot read /proc/self/maps")?;
        let address = |hex: &str| usize::from_str_radix(hex, 16).ok();
        let overlaps = |line: &str| {
            let (start, end) = line.split_once(' ')?.0.split_once('-')?;
            (address(start)? < layout.whole().end && layout.whole().start < address(end)?)
                .then_some(())
        };
        let mappings = String::from_utf8_lossy(&maps).lines().filter_map(overlaps).count() as u64;
        Ok(Self {
            mappings,
            later_mappings: mappings,
            bytes: layout.whole().len() as u64,
            writable_bytes: (layout.whole().end - layout.usable().start) as u64,
        })
    }

    /// How many more threads `limit` has room for, if they count against it.
    fn room(&self, limit: &Limit) -> Option<Room> {
        use LimitKind::*;
        let free = limit.value.saturating_sub(limit.used);
        let threads_left = match limit.kind {
            UserThreads | CgroupThreads | SystemThreads | Pids => free,
            Mappings => match free.checked_sub(FEW_STACKS * self.mappings) {
                Some(rest) => FEW_STACKS + rest.checked_div(self.later_mappings)?,
                None => free / self.mappings,
            },
            AddressSpace => free.checked_div(self.bytes)?,
            Data | Commit => free.checked_div(self.writable_bytes)?,
            _ => return None,
        };
        Some(Room {
            name: limit.name(),
            value: limit.value,
            used: limit.used,
            is_bytes: matches!(limit.kind, AddressSpace | Data | Commit),
            threads_left,
        })
    }
}
