//! Times `rawthread trace` against `strace -f` on a program that makes 10,000 threads, and times
//! `rawthread explain`.
//!
//! A run takes seconds, so this takes a few turns at each and reports medians, without criterion.

use std::ffi::c_void;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, ptr};

const THREADS: usize = 10_000;
const BATCH: usize = 10;
const TURNS: usize = 3;
const RAWTHREAD: &str = env!("CARGO_BIN_EXE_rawthread");
const WORKLOAD: &str = "--make-threads";

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if arguments == [WORKLOAD] {
        make_threads();
    } else if is_selected(&arguments) {
        let explain = (0..5).map(|_| time(&mut Command::new(RAWTHREAD)));
        println!("rawthread explain: {:.0?}", median(explain.collect::<io::Result<_>>()?));
        compare_with_strace()?;
    }
    Ok(())
}

/// Cargo passes `--bench`, and any filter, to every benchmark.
fn is_selected(arguments: &[String]) -> bool {
    let mut filters = arguments.iter().filter(|argument| !argument.starts_with('-'));
    arguments.iter().any(|argument| argument == "--bench") && filters.all(|it| "trace".contains(it))
}

fn compare_with_strace() -> io::Result<()> {
    let (report, this) = (tempfile::NamedTempFile::new()?, env::current_exe()?);
    let [mut ours, mut theirs] = [(RAWTHREAD, "trace"), ("strace", "-f")].map(|(tracer, mode)| {
        let mut command = Command::new(tracer);
        command.args([mode, "-o"]).arg(report.path()).arg("--").arg(&this).arg(WORKLOAD);
        command
    });
    let (mut our_times, mut their_times) = (Vec::new(), Vec::new());
    for _ in 0..TURNS {
        match time(&mut theirs) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                println!("rawthread trace: not measured, because strace is not installed");
                return Ok(());
            }
            taken => their_times.push(taken?),
        }
        our_times.push(time(&mut ours)?);
        assert!(fs::read_to_string(&report)?.contains(&format!("created {THREADS} threads")));
    }
    let (ours, theirs) = (median(our_times), median(their_times));
    let ratio = ours.div_duration_f64(theirs);
    println!(
        "{THREADS} threads: rawthread trace {ours:.2?}, strace -f {theirs:.2?}, ratio {ratio:.2}"
    );
    Ok(())
}

fn time(command: &mut Command) -> io::Result<Duration> {
    let start = Instant::now();
    assert!(command.stdout(Stdio::null()).status()?.success(), "{command:?} failed");
    Ok(start.elapsed())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn make_threads() {
    extern "C" fn nothing(_: *mut c_void) -> *mut c_void {
        ptr::null_mut()
    }
    for _ in 0..THREADS / BATCH {
        let mut threads = [0; BATCH];
        // SAFETY: the threads do nothing, and each is joined once.
        unsafe {
            for thread in &mut threads {
                assert_eq!(libc::pthread_create(thread, ptr::null(), nothing, ptr::null_mut()), 0);
            }
            for thread in threads {
                assert_eq!(libc::pthread_join(thread, ptr::null_mut()), 0);
            }
        }
    }
}
