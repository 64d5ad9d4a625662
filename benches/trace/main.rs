//! What `rawthread trace` costs a program, beside no tracer and beside strace at its lightest; how
//! its time and memory grow; and how long `snapshot` and `explain` take.
//!
//! A run takes seconds, too long for criterion: the tracers take turns, and a figure is a median.

mod programs;
mod server;
mod snapshot;
mod tracers;

use std::process::Command;
use std::time::Duration;
use std::{env, io};

use nix::sys::resource::{UsageWho, getrusage};
use programs::Program;
use tracers::{RAWTHREAD, Tracer, time};

const THREADS: usize = 10_000;
const RUNS: usize = 5;
/// A server's rate drifts by a quarter from one second to the next, and a few per cent are sought.
const SERVER_RUNS: usize = 21;

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if let Some(program) = Program::parse(&arguments) {
        return program.run();
    }
    if is_selected(&arguments, "trace growth") {
        // First, since the peak is that of the largest child so far.
        let [small, large] = [grow(THREADS, 10)?, grow(10 * THREADS, 10)?];
        let (time, memory) = (large.0.div_duration_f64(small.0), large.1 / small.1);
        println!("ten times the threads: {time:.1} times the time, {memory:.1} times the memory");
    }
    if is_selected(&arguments, "trace alive") {
        let [small, large] = [2_000, 20_000].map(|threads| Program::Threads(threads, threads));
        compare("2,000 threads at once, seconds", RUNS, &[Tracer::Ours], |it| it.seconds(&small))?;
        compare("20,000 threads at once, seconds", RUNS, &[Tracer::Ours], |it| it.seconds(&large))?;
    }
    let both = [Tracer::Ours, Tracer::Strace];
    if is_selected(&arguments, "trace threads") {
        for at_once in [1, 10] {
            let title = format!("{THREADS} threads, {at_once} at a time, seconds");
            compare(&title, RUNS, &both, |it| it.seconds(&Program::Threads(THREADS, at_once)))?;
        }
    }
    if is_selected(&arguments, "trace calls") {
        let calls = Program::Calls(10_000_000);
        compare("10,000,000 calls and no thread, seconds", RUNS, &both, |it| it.seconds(&calls))?;
    }
    if is_selected(&arguments, "trace server") {
        compare("server, launched, requests a second", SERVER_RUNS, &both, server::launched)?;
        // strace can filter only the calls of a program that it starts.
        compare("server, attached, requests a second", SERVER_RUNS, &both, server::attached)?;
    }
    if is_selected(&arguments, "trace snapshot") {
        [1_000, 10_000].into_iter().try_for_each(snapshot::compare)?;
    }
    if is_selected(&arguments, "trace explain") {
        let times = (0..RUNS).map(|_| Ok(time(&mut Command::new(RAWTHREAD))?.as_secs_f64()));
        println!("rawthread explain: {:.2} s", median(times.collect::<io::Result<_>>()?));
    }
    Ok(())
}

/// Cargo passes `--bench`, and any filter, to every benchmark.
fn is_selected(arguments: &[String], name: &str) -> bool {
    let mut filters = arguments.iter().filter(|argument| !argument.starts_with('-'));
    arguments.iter().any(|argument| argument == "--bench") && filters.all(|it| name.contains(it))
}

/// The time that tracing `threads` threads takes, and the tracer's peak memory in MiB.
fn grow(threads: usize, at_once: usize) -> io::Result<(Duration, f64)> {
    let taken = Duration::from_secs_f64(Tracer::Ours.seconds(&Program::Threads(threads, at_once))?);
    let peak = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as f64 / 1024.0;
    println!("{threads:6} threads, {at_once} at a time: {taken:.2?}, {peak:.0} MiB");
    Ok((taken, peak))
}

/// Prints what `measure` gives with no tracer and with each of `tracers`. A share compares runs of
/// the same turn, so that the machine's drift cancels out.
fn compare(
    title: &str,
    runs: usize,
    tracers: &[Tracer],
    measure: impl Fn(Tracer) -> io::Result<f64>,
) -> io::Result<()> {
    println!("{title}");
    let (present, absent): (Vec<Tracer>, Vec<Tracer>) =
        [Tracer::None].iter().chain(tracers).partition(|tracer| tracer.is_installed());
    let mut figures = vec![Vec::new(); present.len()];
    for _ in 0..runs {
        for (tracer, figures) in present.iter().zip(&mut figures) {
            figures.push(measure(*tracer)?);
        }
    }
    for (tracer, own) in present.iter().zip(&figures) {
        let share = median(own.iter().zip(&figures[0]).map(|(own, plain)| own / plain).collect());
        println!("  {:16} {:10.2} {share:7.2} of no tracer's", tracer.name(), median(own.clone()));
    }
    for tracer in absent {
        println!("  {:16} not measured, because it is not installed", tracer.name());
    }
    Ok(())
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
