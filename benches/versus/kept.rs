//! What a process keeps after a burst of threads, beside pthreads and std.

use std::env;
use std::hint::black_box;
use std::process::Command;
use std::sync::{Barrier, OnceLock};

use crate::contenders::{Contender, Full, Ours, Pthread, Std};
use crate::measure::percentile;
use crate::scale::footprint;

/// Tells a process which of the bursts below to run, and on which kind of thread.
const TURN: &str = "RAWTHREAD_BENCH_BURST";
const RUNS: usize = 3;

struct Burst {
    name: &'static str,
    threads: usize,
    /// What each thread does before they all meet.
    work: fn(),
    is_joined: bool,
}

const BURSTS: [Burst; 4] = [
    Burst {
        name: "1 thread, 200,000 pieces",
        threads: 1,
        work: || allocate(200_000, |_| 1000),
        is_joined: true,
    },
    Burst {
        name: "3,000 joined, 300 each",
        threads: 3000,
        work: || allocate(300, mixed),
        is_joined: true,
    },
    Burst {
        name: "3,000 detached, 300 each",
        threads: 3000,
        work: || allocate(300, mixed),
        is_joined: false,
    },
    Burst {
        name: "10,000 joined, 3 each",
        threads: 10_000,
        work: || allocate(3, mixed),
        is_joined: true,
    },
];

/// Allocates `count` pieces, and frees them.
fn allocate(count: usize, size: fn(usize) -> usize) {
    drop(black_box(Vec::from_iter((0..count).map(|index| vec![1u8; size(index)]))));
}

fn mixed(index: usize) -> usize {
    1 + index * 37 % 1000
}

pub fn after_a_burst(_: &str) {
    if let Ok(turn) = env::var(TURN) {
        let (burst, kind) = turn.split_once(' ').unwrap();
        let run = match kind {
            Ours::NAME => run::<Ours>,
            Pthread::NAME => run::<Pthread>,
            _ => run::<Std>,
        };
        return println!("{:?}", run(&BURSTS[burst.parse::<usize>().unwrap()]));
    }
    println!("  MiB resident, rawthread / pthread / std; medians of {RUNS} processes each");
    println!("  {:<26}{:>24}{:>24}{:>24}", "", "threads gone", "cache emptied", "malloc_trim");
    for (index, burst) in BURSTS.iter().enumerate() {
        let [ours, pthread, std] =
            [Ours::NAME, Pthread::NAME, Std::NAME].map(|kind| medians(&format!("{index} {kind}")));
        let [gone, emptied, trimmed] =
            [0, 1, 2].map(|at| format!("{:.1} / {:.1} / {:.1}", ours[at], pthread[at], std[at]));
        println!("  {:<26}{gone:>24}{emptied:>24}{trimmed:>24}", burst.name);
    }
}

/// Each run has a new process, since a heap never forgets.
fn medians(turn: &str) -> [f64; 3] {
    let run = |_| {
        let output = Command::new(env::current_exe().unwrap()).env(TURN, turn).output().unwrap();
        assert!(output.status.success(), "{turn}: {}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice::<[f64; 3]>(&output.stdout).unwrap()
    };
    let runs: Vec<_> = (0..RUNS).map(run).collect();
    [0, 1, 2].map(|at| percentile(runs.iter().map(|run| run[at]), 50.0))
}

/// The MiB added: once the threads are gone, once our cache is empty, and after `malloc_trim`.
fn run<C: Full>(burst: &Burst) -> [f64; 3] {
    static WORK: OnceLock<(fn(), Barrier)> = OnceLock::new();
    fn body() {
        let (work, all_here) = WORK.get().unwrap();
        work();
        all_here.wait();
    }
    let (_, all_here) = WORK.get_or_init(|| (burst.work, Barrier::new(burst.threads + 1)));
    let before = footprint()[0];
    let added = || (footprint()[0] - before) / 1024.0;

    let spawn = |_| match burst.is_joined {
        true => Some(C::spawn(body)),
        false => {
            C::spawn_detached(body);
            None
        }
    };
    let handles: Vec<_> = (0..burst.threads).filter_map(spawn).collect();
    all_here.wait();
    handles.into_iter().for_each(C::join);
    while std::fs::read_dir("/proc/self/task").unwrap().nth(1).is_some() {
        std::thread::yield_now();
    }
    let gone = added();
    rawthread::stack::set_cache_limit(0);
    let emptied = added();
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
    [gone, emptied, added()]
}
