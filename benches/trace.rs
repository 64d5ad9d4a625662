//! Times `rawthread trace` against `strace -f` on a program that makes 10,000 threads, and times
//! `rawthread explain`.
//!
//! A run takes seconds, too long for criterion: each tracer runs once on each workload.

use std::ffi::c_void;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, ptr};

const THREADS: usize = 10_000;
const RAWTHREAD: &str = env!("CARGO_BIN_EXE_rawthread");
const WORKLOAD: &str = "--make-threads";

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if let [mode, at_once] = &arguments[..]
        && mode == WORKLOAD
    {
        make_threads(at_once.parse().map_err(io::Error::other)?);
    } else if is_selected(&arguments) {
        let explain = (0..5).map(|_| time(&mut Command::new(RAWTHREAD)));
        println!("rawthread explain: {:.0?}", median(explain.collect::<io::Result<_>>()?));
        [1, 10].into_iter().try_for_each(compare_with_strace)?;
    }
    Ok(())
}

/// Cargo passes `--bench`, and any filter, to every benchmark.
fn is_selected(arguments: &[String]) -> bool {
    let mut filters = arguments.iter().filter(|argument| !argument.starts_with('-'));
    arguments.iter().any(|argument| argument == "--bench") && filters.all(|it| "trace".contains(it))
}

fn compare_with_strace(at_once: usize) -> io::Result<()> {
    let (report, this) = (tempfile::NamedTempFile::new()?, env::current_exe()?);
    let time_under = |tracer, mode| {
        let mut command = Command::new(tracer);
        command.args([mode, "-o"]).arg(report.path()).arg("--");
        time(command.arg(&this).args([WORKLOAD, &at_once.to_string()]))
    };
    print!("{THREADS} threads, {at_once:2} at a time: ");
    let theirs = match time_under("strace", "-f") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            println!("not measured, because strace is not installed");
            return Ok(());
        }
        taken => taken?,
    };
    let ours = time_under(RAWTHREAD, "trace")?;
    assert!(fs::read_to_string(&report)?.contains(&format!("created {THREADS} threads")));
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

fn make_threads(at_once: usize) {
    extern "C" fn nothing(_: *mut c_void) -> *mut c_void {
        ptr::null_mut()
    }
    for _ in 0..THREADS / at_once {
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
