//! What a trace comes to: its crash, its failures, its leaks and its times.

use std::collections::HashMap;

use super::Detail;
use super::frames::{self, file_name};
use super::groups::stack_use;
use super::threads::{DELAY, label};
use crate::event::signal_name;
use crate::model::Fate;
use crate::report::{Crash, Failure, Frame, Thread, Trace};
use crate::terminal::{harmless, printable};
use crate::units::{count, nanos};

/// Something that went wrong.
pub struct Finding {
    pub title: String,
    /// Each under a label.
    pub facts: Vec<(&'static str, Vec<String>)>,
}

/// One sentence on the whole trace.
pub fn headline(trace: &Trace) -> String {
    let old = trace.threads.iter().filter(|thread| thread.creator.is_none()).count();
    let (name, new) = (printable(&trace.command[0]), (trace.threads.len() - old) as u64);
    let ending = trace.ending();
    let Some(pid) = trace.attached else {
        let ending = ending.as_deref().unwrap_or("still runs");
        return format!("{name} created {} and {ending}.", count(new, "thread"));
    };
    format!(
        "{name} (process {pid}) had {} besides its main one, created {new} more in {}, and {}.",
        count(old as u64, "thread"),
        nanos(trace.length()),
        ending.as_deref().unwrap_or("runs on"),
    )
}

/// `3 joined, 1 detached, 1 leaked, 1 still running.`
pub fn fates(trace: &Trace) -> Option<String> {
    let with = |fate| trace.threads.iter().filter(|thread| thread.fate == fate).count();
    let mut parts = Vec::new();
    if with(None) < trace.threads.len() {
        let known = [Fate::Joined, Fate::Detached, Fate::Leaked];
        parts.extend(known.map(|fate| format!("{} {}", with(Some(fate)), fate.name())));
        parts.push(format!("{} still running", with(Some(Fate::Running))));
    }
    parts.extend((with(None) > 0).then(|| format!("{} of unknown fate", with(None))));
    let failed = trace.failures.len() as u64;
    parts.extend((failed > 0).then(|| format!("{} failed", count(failed, "creation"))));
    (!parts.is_empty()).then(|| parts.join(", ") + ".")
}

/// The median time of each step, in the order in which they first came.
pub fn times(threads: &[Thread]) -> Option<String> {
    let mut steps = HashMap::<&str, (usize, Vec<u64>)>::new();
    for step in threads.iter().flat_map(|thread| &thread.steps) {
        let order = steps.len();
        steps.entry(&step.name).or_insert((order, Vec::new())).1.extend(step.duration_ns);
    }
    let mut steps: Vec<_> = steps.into_iter().filter(|(_, (_, times))| !times.is_empty()).collect();
    steps.sort_unstable_by_key(|(_, (order, _))| *order);
    let median = |(name, (_, mut times)): (&str, (usize, Vec<u64>))| {
        let middle = times.len() / 2;
        format!("{} {}", printable(name), nanos(*times.select_nth_unstable(middle).1))
    };
    let medians: Vec<_> = steps.into_iter().map(median).collect();
    (!medians.is_empty()).then(|| format!("Median of each step: {}. {DELAY}", medians.join(", ")))
}

/// The failures, with those that are alike as one, and then the crash.
pub fn findings(trace: &Trace, detail: Detail) -> Vec<Finding> {
    const MOST: usize = 3;
    let (mut kinds, mut indices) = (Vec::<(&Failure, u64)>::new(), HashMap::new());
    for failure in &trace.failures {
        let key =
            (&failure.program, &failure.call, &failure.errno, frames::place(&failure.created_at));
        let index = *indices.entry(key).or_insert(kinds.len());
        kinds.extend((index == kinds.len()).then_some((failure, 0)));
        kinds[index].1 += 1;
    }
    let rest =
        kinds.split_off(if detail == Detail::Brief { MOST.min(kinds.len()) } else { kinds.len() });
    let mut findings: Vec<_> =
        kinds.into_iter().map(|(it, times)| failure(it, times, detail)).collect();
    findings.extend((!rest.is_empty()).then(|| {
        let more = count(rest.iter().map(|(_, times)| times).sum(), "more creation");
        Finding { title: format!("{more} failed elsewhere: -v shows them."), facts: Vec::new() }
    }));
    findings.extend(trace.crash.iter().map(|it| crash(it, &trace.threads, detail)));
    findings
}

/// A creation that failed in the same way `times` times.
pub fn failure(failure: &Failure, times: u64, detail: Detail) -> Finding {
    const NO_CAUSE: &str =
        "unknown: no limit that could be read was full. A container hides those outside it.";
    let times = if times > 1 { format!(", {times} times") } else { String::new() };
    let [step, call, errno] =
        [&failure.step, &failure.call, &failure.errno].map(|it| printable(it));
    let cause = failure.limit.as_deref().map_or(NO_CAUSE.to_owned(), harmless);
    let mut facts = vec![("call", vec![harmless(&failure.text)]), ("cause", vec![cause])];
    facts.extend(failure.remedy.iter().map(|remedy| ("remedy", vec![harmless(remedy)])));
    facts.extend(failure.thread.iter().map(|child| {
        ("child", vec![format!("{} had been cloned, and exited without running", child.tid)])
    }));
    if !failure.created_at.is_empty() {
        facts.push((
            "created at",
            match detail {
                Detail::Brief => {
                    frames::place(&failure.created_at).into_iter().map(frames::short).collect()
                }
                Detail::Full => failure.created_at.iter().map(frames::long).collect(),
            },
        ));
    }
    let creator = format!("Thread {}{}", failure.creator, of(failure.program.as_deref()));
    let title = format!(
        "{creator} failed to create a thread{times}: {errno} from {call}, in step \"{step}\"."
    );
    Finding { title, facts }
}

pub fn crash(crash: &Crash, threads: &[Thread], detail: Detail) -> Finding {
    const MOST_FRAMES: usize = 6;
    let thread = threads.iter().rfind(|thread| thread.tid == crash.tid && thread.pid == crash.pid);
    let mut signal = signal_name(crash.first_signal);
    signal.extend(crash.address.map(|address| format!(" at {address:#x}")));
    if crash.signal != crash.first_signal {
        signal += &format!(", whose handler raised {}", signal_name(crash.signal));
    }
    let (text, most): (fn(&Frame) -> String, _) = match detail {
        Detail::Brief => (frames::short, MOST_FRAMES),
        Detail::Full => (frames::long, usize::MAX),
    };
    let mut lines: Vec<_> = crash.frames.iter().map(text).collect();
    let runs = lines.chunk_by(|a, b| a == b).map(|run| match run {
        [one] => one.clone(),
        _ => format!("{}, {} times", run[0], run.len()),
    });
    lines = runs.take(most).collect();
    let mut facts = vec![("signal", vec![signal]), ("in", lines)];
    facts.extend(thread.map(|thread| ("start routine", vec![frames::start_routine(thread)])));
    facts.extend(thread.map(|thread| ("stack used", vec![stack_use(thread)])));
    let main = if crash.tid == crash.pid { "main " } else { "" };
    let what =
        if crash.overflow { "It overflowed its stack." } else { "It was not a stack overflow." };
    let (who, program) = (label(crash.tid, crash.name.as_deref()), of(crash.program.as_deref()));
    Finding { title: format!("The {main}{who}{program} crashed. {what}"), facts }
}

fn of(program: Option<&str>) -> String {
    program.map(|path| format!(" of {}", printable(file_name(path)))).unwrap_or_default()
}
