//! Makes threads in every way at once, disturbs them, and checks its own invariants.
//!
//! `cargo run --release --example stress -- 30s`

mod actions;
mod collector;
mod control;
mod disturbances;
mod ledger;
mod pthreads;
mod surroundings;

use std::process::abort;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fs, thread};

use clap::Parser;
use fastrand::Rng;
use nix::sys::signal::{SigSet, Signal};

use ledger::{Count, IS_OURS, LEDGER};

/// Makes threads in every way at once, disturbs them, and checks its own invariants.
#[derive(Parser)]
struct Arguments {
    /// How long to run, such as 3s or 10min.
    #[arg(value_parser = |text: &str| humantime::parse_duration(&text.to_lowercase()))]
    duration: Duration,
    /// Chooses each creator's actions. How they interleave is up to the kernel.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The library to load and unload. If it has `long take_values(void)`, that must return 42.
    #[arg(long, default_value = disturbances::DEFAULT_LIBRARY)]
    library: std::ffi::CString,
    /// How many of a hundred threads come from pthread_create. Raise it under `rawthread run`.
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(..=90))]
    pthreads: u8,
    /// A library to preload in place of the libc's malloc, such as libmimalloc.so.2.
    #[arg(long)]
    malloc: Option<String>,
    /// Runs under a seccomp filter that kills the process on any call that it should not make.
    #[arg(long)]
    sandbox: bool,
    /// The path of the rawthread command, which then takes snapshots of this process and traces it, in turns.
    #[arg(long)]
    watcher: Option<std::path::PathBuf>,
}

const PHASES: u32 = 5;
const CREATORS: usize = 4;

fn main() {
    let arguments = Arguments::parse();
    if let Some(library) = &arguments.malloc {
        surroundings::replace_malloc(library);
    }
    // Its thread is made first, so that it stays outside the sandbox.
    let watcher = arguments.watcher.clone().map(surroundings::Watcher::start);
    if arguments.sandbox {
        surroundings::enter_sandbox();
    }
    let mut rng = Rng::with_seed(arguments.seed);
    collector::prepare();
    disturbances::prepare();
    // Only now, so that it inherits a mask that blocks the timer's signal.
    thread::spawn(abort_if_stuck);
    actions::prepare();

    let mut levels = Vec::new();
    for phase in 1..=PHASES {
        run_phase(&arguments, &mut rng);
        LEDGER.assert_balanced();
        let (mappings, resident) = level();
        println!("phase {phase}: {} threads, {mappings} mappings, {resident} KiB", LEDGER.made());
        levels.push((mappings, resident));
    }
    if let Some(watcher) = watcher {
        watcher.stop();
    }
    // The slack is for malloc's arenas and glibc's cache of stacks, which fill as they go.
    let (first, last) = (levels[0], levels[levels.len() - 1]);
    assert!(
        last.0 <= first.0 + 100 && last.1 <= first.1 + (32 << 10),
        "not level: {first:?}, then {last:?}"
    );
    assert!(Count::SignalsOnOurs.get() > 0, "no signal ran on a thread of ours: {LEDGER}");
    assert!(Count::Collected.get() > 0, "the collector stopped no thread: {LEDGER}");
    println!("seed {}: {LEDGER}; all invariants held", arguments.seed);
}

fn run_phase(arguments: &Arguments, rng: &mut Rng) {
    let (start, done) = (Instant::now(), &AtomicBool::new(false));
    thread::scope(|theirs| {
        for disturb in disturbances::ALL {
            theirs.spawn(move || {
                while !done.load(SeqCst) {
                    thread::sleep(disturb(&arguments.library));
                }
            });
        }
        let mut creator = || {
            let mut rng = rng.fork();
            move || {
                while start.elapsed() < arguments.duration / PHASES {
                    disturbances::set_timer();
                    actions::one(&mut rng, arguments.pthreads);
                }
            }
        };
        theirs.spawn(creator());
        // The timer's signals go to these creators, and to the threads that they make.
        rawthread::scope(|ours| {
            for _ in 1..CREATORS {
                let mut create = creator();
                ours.spawn(move || {
                    IS_OURS.set(true);
                    SigSet::from(Signal::SIGALRM).thread_unblock().expect("it is a signal");
                    let _known = collector::Known::new();
                    create();
                });
            }
        });
        done.store(true, SeqCst);
    });
    rawthread::wait_for_non_daemons();
    pthreads::wait_for_all();
}

/// Mappings and resident KiB, once our cache is empty and malloc has given back what it can.
fn level() -> (usize, usize) {
    // Only some dumps have a frame in libc, whose debug information may take 30 MiB. Each level has it.
    backtrace::resolve(libc::pause as *mut _, |_| {});
    let limit = rawthread::stack::cache_limit();
    rawthread::stack::set_cache_limit(0);
    rawthread::stack::set_cache_limit(limit);
    #[cfg(target_env = "gnu")]
    // SAFETY: it gives back only memory that is free.
    let _ = unsafe { libc::malloc_trim(0) };
    let read = |file| fs::read_to_string(file).expect("/proc is mounted");
    let status = read("/proc/self/status");
    let resident = status
        .split("RssAnon:")
        .nth(1)
        .and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    (read("/proc/self/maps").lines().count(), resident.expect("the kernel reports RssAnon"))
}

fn abort_if_stuck() {
    loop {
        let before = LEDGER.made();
        thread::sleep(Duration::from_secs(60));
        if LEDGER.made() == before {
            eprintln!("no thread was made for a minute: {LEDGER}");
            abort();
        }
    }
}
