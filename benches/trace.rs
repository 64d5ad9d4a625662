//! Times `rawthread trace` against `strace -f` on a program that makes 10,000 threads, sees how its
//! time and memory grow at ten times as many, and times `rawthread explain`.
//!
//! A run takes seconds, too long for criterion: the tracers take turns, and a figure is a median.

use std::ffi::c_void;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, ptr};

use nix::sys::resource::{UsageWho, getrusage};

const THREADS: usize = 10_000;
const RUNS: usize = 5;
const RAWTHREAD: &str = env!("CARGO_BIN_EXE_rawthread");
const WORKLOAD: &str = "--make-threads";

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if let [mode, threads, at_once] = &arguments[..]
        && mode == WORKLOAD
    {
        let [threads, at_once] = [threads, at_once].map(|it| it.parse().map_err(io::Error::other));
        make_threads(threads?, at_once?);
        return Ok(());
    }
    if is_selected(&arguments, "trace growth") {
        // First, since the peak is that of the largest child so far.
        let [small, large] = [grow(THREADS)?, grow(10 * THREADS)?];
        let (time, memory) = (large.0.div_duration_f64(small.0), large.1 / small.1);
        println!("ten times the threads: {time:.1} times the time, {memory:.1} times the memory");
    }
    if is_selected(&arguments, "trace versus strace") {
        let explain = (0..RUNS).map(|_| time(&mut Command::new(RAWTHREAD)));
        println!("rawthread explain: {:.0?}", median(explain.collect::<io::Result<_>>()?));
        [1, 10].into_iter().try_for_each(compare_with_strace)?;
    }
    Ok(())
}

/// Cargo passes `--bench`, and any filter, to every benchmark.
fn is_selected(arguments: &[String], name: &str) -> bool {
    let mut filters = arguments.iter().filter(|argument| !argument.starts_with('-'));
    arguments.iter().any(|argument| argument == "--bench") && filters.all(|it| name.contains(it))
}

/// The time that tracing `threads` threads takes, and the tracer's peak memory in MiB.
fn grow(threads: usize) -> io::Result<(Duration, f64)> {
    let mut command = Command::new(RAWTHREAD);
    command.args(["trace", "-o", "/dev/null", "--"]).arg(env::current_exe()?);
    let taken = time(command.args([WORKLOAD, &threads.to_string(), "10"]))?;
    let peak = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as f64 / 1024.0;
    println!("{threads:6} threads, 10 at a time: {taken:.2?}, {peak:.0} MiB");
    Ok((taken, peak))
}

fn compare_with_strace(at_once: usize) -> io::Result<()> {
    let (report, this) = (tempfile::NamedTempFile::new()?, env::current_exe()?);
    let time_under = |tracer, mode| {
        let mut command = Command::new(tracer);
        command.args([mode, "-o"]).arg(report.path()).arg("--");
        time(command.arg(&this).args([WORKLOAD, &THREADS.to_string(), &at_once.to_string()]))
    };
    print!("{THREADS} threads, {at_once:2} at a time: ");
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        theirs.push(match time_under("strace", "-f") {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                println!("not measured, because strace is not installed");
                return Ok(());
            }
            taken => taken?,
        });
        ours.push(time_under(RAWTHREAD, "trace")?);
        assert!(fs::read_to_string(&report)?.contains(&format!("created {THREADS} threads")));
    }
    let [ours, theirs] = [ours, theirs].map(median);
    let ratio = ours.div_duration_f64(theirs);
    println!("rawthread trace {ours:.2?}, strace -f {theirs:.2?}, ratio {ratio:.2}");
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

fn make_threads(count: usize, at_once: usize) {
    extern "C" fn nothing(_: *mut c_void) -> *mut c_void {
        ptr::null_mut()
    }
    for _ in 0..count / at_once {
        let mut threads = vec![0; at_once];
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
