//! The subject's part in finding what an idle thread costs: it makes threads that sleep for good,
//! and reads `/proc` before and after.

#![allow(unsafe_code)]

use std::fs;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use anyhow::{Context, Result};
use linux_raw_sys::general::{
    __NR_clock_gettime, __NR_getcpu, __NR_kcmp, __kernel_timespec, CLOCK_MONOTONIC,
};
use nix::unistd::{getpid, getppid};
use rawthread::raw::futex::{self, Kind};
use rawthread::raw::{self, syscall};
use serde::{Deserialize, Serialize};

use crate::event::Tid;
use crate::report::{Cost, Idle, Sharing};
use crate::target::proc::Fields;

const THREADS: u64 = 32;

/// What the newest thread tells its creator. `TID` comes last.
static TID: AtomicU32 = AtomicU32::new(0);
static CPU: AtomicU32 = AtomicU32::new(0);
static BEGAN: AtomicU64 = AtomicU64::new(0);

#[derive(Serialize, Deserialize)]
pub struct Found {
    pub idle: Idle,
    /// Of all the threads together.
    pub mappings: u64,
    /// When each one's function began.
    pub began: Vec<u64>,
}

/// `make` makes a thread that runs the function, and leaves it running.
pub fn measure(mut make: impl FnMut(fn()) -> Result<()>) -> Result<Found> {
    let mut began = Vec::with_capacity(THREADS as usize + 1);
    let mut delays = began.clone();
    let mut start = || -> Result<bool> {
        TID.store(0, Relaxed);
        let (own_cpu, asked) = (cpu(), now());
        make(report_and_sleep)?;
        while TID.load(Acquire) == 0 {
            futex::wait(&TID, 0, Kind::Private, None);
        }
        began.push(BEGAN.load(Relaxed));
        delays.push(BEGAN.load(Relaxed) - asked);
        Ok(CPU.load(Relaxed) != own_cpu)
    };
    // What the first thread costs once is not counted.
    start()?;
    let before = usage()?;
    let elsewhere = (0..THREADS).map(|_| start().map(u64::from)).sum::<Result<_>>()?;
    let after = usage()?;
    let [pages, tables, mappings] = [0, 1, 2].map(|it| after[it].saturating_sub(before[it]));
    let cost =
        |what: &str, all| Cost { what: what.into(), bytes: all / THREADS, from_events: false };
    let idle = Idle {
        threads: THREADS,
        memory: vec![cost("pages touched", pages), cost("page tables", tables)],
        start_ns: Some(*delays.select_nth_unstable(THREADS as usize / 2).1),
        wait_ns: None,
        elsewhere,
        sharing: sharing(TID.load(Relaxed) as Tid),
    };
    Ok(Found { idle, mappings, began })
}

/// The bytes of anonymous pages, those of page tables, and the number of mappings.
fn usage() -> Result<[u64; 3]> {
    // The count of pages in `status` may lag behind by dozens.
    let bytes = |file, field| Fields::read(file)?.bytes(field);
    let pages = bytes("/proc/self/smaps_rollup", "Anonymous");
    let both = pages.zip(bytes("/proc/self/status", "VmPTE"));
    let (pages, tables) = both.context("/proc does not say how much memory is in use")?;
    let mappings = fs::read("/proc/self/maps")?.iter().filter(|&&byte| byte == b'\n').count();
    Ok([pages, tables, mappings as u64])
}

fn sharing(child: Tid) -> Vec<Sharing> {
    /// The numbers are `KCMP_VM` and its like.
    const STRUCTURES: [(&str, &str, &str, Option<usize>); 5] = [
        ("CLONE_VM", "mm_struct", "the memory", Some(1)),
        ("CLONE_FS", "fs_struct", "the folders and umask", Some(3)),
        ("CLONE_FILES", "files_struct", "the open files", Some(2)),
        ("CLONE_SIGHAND", "sighand_struct", "the signal handlers", Some(4)),
        ("CLONE_THREAD", "signal_struct", "the pid, limits, timers", None),
    ];
    let process = |tid| Fields::status(tid)?.tid("Tgid");
    let is_shared = |other: Tid, kind: Option<usize>| match kind {
        // SAFETY: with these kinds the call takes no pointer.
        Some(kind) => unsafe { syscall(__NR_kcmp, [child as usize, other as usize, kind, 0, 0]) }
            .ok()
            .map(|order| order == 0),
        None => Some(process(child)? == process(other)?),
    };
    let row = |(flag, structure, about, kind): (&str, &str, &str, _)| Sharing {
        flag: flag.into(),
        structure: structure.into(),
        about: about.into(),
        with_creator: is_shared(getpid().as_raw(), kind),
        with_parent_process: is_shared(getppid().as_raw(), kind),
    };
    STRUCTURES.map(row).into()
}

/// A thread's function, which keeps to the rules for bare threads.
fn report_and_sleep() {
    static NEVER: AtomicU32 = AtomicU32::new(0);
    BEGAN.store(now(), Relaxed);
    CPU.store(cpu(), Relaxed);
    TID.store(raw::tid(), Release);
    futex::wake_all(&TID, Kind::Private);
    loop {
        futex::wait(&NEVER, 0, Kind::Private, None);
    }
}

fn cpu() -> u32 {
    let mut cpu = 0;
    // SAFETY: the kernel stores one `u32`.
    let _ = unsafe { syscall(__NR_getcpu, [&raw mut cpu as usize, 0, 0]) };
    cpu
}

/// By the clock of the kernel's events.
fn now() -> u64 {
    let mut time = __kernel_timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel stores one time.
    let _ =
        unsafe { syscall(__NR_clock_gettime, [CLOCK_MONOTONIC as usize, &raw mut time as usize]) };
    (time.tv_sec * 1_000_000_000 + time.tv_nsec) as u64
}
