//! `rawthread doctor`: what this machine supports, and how many threads fit.

use std::ffi::c_void;
use std::fs;
use std::io::Write;
use std::ptr::null_mut;

use anyhow::{Context, Result};
use clap::Args;
use nix::errno::Errno;
use rawthread::raw::{self, CloneArgs, CloneFlags, Stack, StackLayout, StackSizes};
use rawthread::{Builder, Guard, Limit, LimitKind};

use crate::machine::Machine;
use crate::terminal::{BAD, BOLD, FAINT, GOOD, hanging, paint};
use crate::units::{parse_stack_size, size};

const LABEL: usize = 15;

#[derive(Args)]
#[command(after_help = "\
Examples:
  rawthread doctor
  rawthread doctor --stack-size 64k        how many small threads fit")]
pub struct Options {
    /// Count threads with stacks of this size, such as 64k or "8 MiB"
    #[arg(long, value_name = "SIZE", value_parser = parse_stack_size, default_value = "2 MiB")]
    stack_size: usize,
}

/// What one thread takes.
struct Cost {
    mappings: u64,
    bytes: u64,
    writable_bytes: u64,
}

pub fn run(&Options { stack_size }: &Options) -> Result<()> {
    let mut out = anstream::stdout();
    let Machine { kernel, architecture, libc, page_size } = Machine::this()?;
    let checks = rawthread::check_libc().map_err(|refusal| refusal.to_string());
    let regions = "Linux 6.13 added MADV_GUARD_INSTALL; guards are made by mprotect";
    let regions = raw::guard_regions_work().then_some(()).ok_or(regions.to_owned());
    for (name, fact) in [
        ("kernel", format!("Linux {kernel} on {architecture}")),
        ("libc", libc),
        ("page size", size(page_size)),
        ("clone3", verdict(&try_clone3(), "available", "unavailable")),
        ("guard regions", verdict(&regions, "available", "unavailable")),
        ("glibc checks", verdict(&checks, "pass", "fail")),
    ] {
        writeln!(out, "{}", hanging(&paint(BOLD, format_args!("{name:LABEL$}")), LABEL, &fact))?;
    }

    // Read first, or the stack that is measured would count as in use.
    let limits = Limit::all();
    let (kind, cost) = match checks {
        Ok(()) => ("threads", cost_of_thread(stack_size)),
        Err(_) => ("bare threads", cost_of_bare_thread(stack_size)),
    };
    let stack = size(stack_size as u64);
    let cost = cost.with_context(|| format!("not even one thread with a stack of {stack} fits"))?;
    let mut limits: Vec<_> =
        limits.into_iter().filter_map(|limit| Some((cost.fits(&limit)?, limit))).collect();
    limits.sort_by_key(|(threads, _)| *threads);

    let heading = format!("{:22}{:>16}{:>16}{:>16}", "limit", "set to", "in use", "threads left");
    writeln!(out, "\n{}", paint(BOLD, heading))?;
    for (threads, limit) in &limits {
        let is_bytes =
            matches!(limit.kind, LimitKind::AddressSpace | LimitKind::Data | LimitKind::Commit);
        let [value, used] =
            [limit.value, limit.used].map(|n| if is_bytes { size(n) } else { n.to_string() });
        writeln!(out, "{:22}{value:>16}{used:>16}{threads:>16}", limit.name())?;
    }
    let (threads, first) = limits.first().context("no limit can be read: is /proc mounted?")?;
    let answer = format!(
        "At most {threads} more {kind} with {stack} stacks fit: {} binds first.",
        first.name()
    );
    let each =
        format!("Each takes {} mappings and {} of address space.", cost.mappings, size(cost.bytes));
    Ok(writeln!(out, "\n{}\n{}", hanging("", 0, &answer), paint(FAINT, each))?)
}

fn verdict(outcome: &Result<(), String>, yes: &str, no: &str) -> String {
    match outcome {
        Ok(()) => paint(GOOD, yes),
        Err(why) => format!("{}: {why}", paint(BAD, no)),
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
    Cost::of(waiting.thread().stack_layout().context("the thread has no stack layout")?)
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
        Ok(Self {
            mappings: String::from_utf8_lossy(&maps).lines().filter_map(overlaps).count() as u64,
            bytes: layout.whole().len() as u64,
            writable_bytes: (layout.whole().end - layout.usable().start) as u64,
        })
    }

    /// How many more threads `limit` has room for, if they count against it.
    fn fits(&self, limit: &Limit) -> Option<u64> {
        use LimitKind::*;
        let each = match limit.kind {
            UserThreads | CgroupThreads | SystemThreads | Pids => 1,
            Mappings => self.mappings,
            AddressSpace => self.bytes,
            Data | Commit => self.writable_bytes,
            _ => return None,
        };
        limit.value.saturating_sub(limit.used).checked_div(each)
    }
}
