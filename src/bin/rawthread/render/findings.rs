//! What a trace comes to: its crash, its deadlocks, its failures, its leaks and its times.

use std::collections::HashMap;

use super::Detail;
use super::frames::{self, file_name};
use super::groups::{self, stack_use, stack_used};
use super::table::Finding;
use super::threads::{DELAY, label};
use super::waits;
use crate::event::signal_name;
use crate::model::{Fate, Maker, Part};
use crate::report::{CrashReport, FailureReport, Frame, Group, Held, ThreadReport, Trace};
use crate::terminal::{harmless, printable};
use crate::units::{count, nanos, rough_size};

/// How many findings of one sort a brief report has.
const MOST: usize = 3;

/// One sentence on the whole trace.
pub fn headline(trace: &Trace) -> String {
    let old = trace.threads.iter().filter(|thread| thread.creator.is_none()).count();
    let (name, new) = (printable(&trace.command[0]), (trace.threads.len() - old) as u64);
    let ending = trace.ending();
    let Some(pid) = trace.attached else {
        let ending =
            ending.unwrap_or_else(|| format!("still runs after {}", nanos(trace.length())));
        return format!("{name} created {} and {ending}.", count(new, "thread"));
    };
    if trace.is_snapshot {
        let held = match trace.held {
            Some(Held { threads: threads @ 1.., duration_ns }) => {
                format!("{threads} had to be held, for {}", nanos(duration_ns))
            }
            _ => "None had to be held".to_owned(),
        };
        let alive = trace.main_threads.iter().chain(&trace.threads).filter(|it| it.is_alive());
        return format!(
            "{name} (process {pid}) has {}. {held}.",
            count(alive.count() as u64, "thread")
        );
    }
    format!(
        "{name} (process {pid}) had {} besides its main one, created {new} more in {}, and {}.",
        count(old as u64, "thread"),
        nanos(trace.length()),
        ending.as_deref().unwrap_or("runs on"),
    )
}

/// `3 joined, 1 detached, 1 leaked, 1 still running.`
pub fn fates(trace: &Trace) -> Option<String> {
    if trace.is_snapshot {
        return None;
    }
    let with = |fate| trace.threads.iter().filter(|thread| thread.fate == fate).count();
    let mut parts = Vec::new();
    if with(None) < trace.threads.len() {
        let known = [Fate::Joined, Fate::Detached, Fate::Leaked];
        parts.extend(known.map(|fate| format!("{} {}", with(Some(fate)), fate.name())));
        parts.push(format!("{} still running", with(Some(Fate::Running))));
    }
    let unjoined = trace.threads.iter().filter(|it| it.unjoined && it.fate.is_none()).count();
    parts.extend((unjoined > 0).then(|| format!("{unjoined} ended and not yet joined")));
    let is_released = |it: &&ThreadReport| it.released && !it.unjoined && it.fate.is_none();
    let released = trace.threads.iter().filter(is_released).count();
    parts.extend((released > 0).then(|| format!("{released} released")));
    let unknown = with(None) - unjoined - released;
    parts.extend((unknown > 0).then(|| format!("{unknown} of unknown fate")));
    let failed = trace.failures.len() as u64;
    parts.extend((failed > 0).then(|| format!("{} failed", count(failed, "creation"))));
    (!parts.is_empty()).then(|| parts.join(", ") + ".")
}

/// The median time of each step, in the order in which they first came.
pub fn times(threads: &[ThreadReport]) -> Option<String> {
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

/// The worst first.
pub fn findings(trace: &Trace, groups: &[Group], detail: Detail) -> Vec<Finding> {
    let mut all: Vec<_> = trace.crash.iter().map(|it| crash(it, trace, detail)).collect();
    all.extend(first_few(waits::deadlock_findings(trace), "more deadlock", detail));
    all.extend(failures(trace, detail));
    let piles = groups
        .iter()
        .zip(1..)
        .filter(|it| it.0.piles_up())
        .map(|(group, number)| pile(group, number));
    all.extend(first_few(piles.collect(), "more growing group", detail));
    all.extend(leaks(groups));
    let rules = trace.broken_rules.iter().map(|rule| ("", vec![harmless(rule)]));
    let title = format!("{} broken.", count(rules.len() as u64, "rule"));
    all.extend((rules.len() > 0).then(|| Finding { title, facts: rules.collect() }));
    all
}

fn first_few(mut findings: Vec<Finding>, noun: &str, detail: Detail) -> Vec<Finding> {
    if detail == Detail::Brief && findings.len() > MOST {
        let more = count(findings.drain(MOST..).len() as u64, noun);
        findings.push(Finding { title: format!("And {more}: -v shows all."), facts: Vec::new() });
    }
    findings
}

fn pile(group: &Group, number: usize) -> Finding {
    let held: Vec<_> =
        group.threads.iter().copied().filter(|it| it.is_alive() || it.unjoined).collect();
    let state = match group.alive {
        0 => "have ended and are not joined",
        alive if alive < held.len() => "are alive or not joined",
        _ => "are still alive",
    };
    let title = format!(
        "Threads pile up in group #{number}, {}: {} of {} {state}.",
        printable(&group.name),
        held.len(),
        group.threads.len()
    );
    let mut facts = vec![("created", vec![groups::place(group)])];
    let oldest = held.iter().find(|thread| !thread.frames.is_empty());
    facts.extend(
        oldest.map(|it| {
            ("the oldest is", vec![format!("{}, {}", waits::doing(it), waits::place(it))])
        }),
    );
    facts.extend(stacks(&held).map(|bytes| ("kept", vec![format!("{bytes} of stacks")])));
    Finding { title, facts }
}

/// Those that are alike are one.
fn failures(trace: &Trace, detail: Detail) -> Vec<Finding> {
    let (mut kinds, mut indices) = (Vec::<(&FailureReport, u64)>::new(), HashMap::new());
    for failure in &trace.failures {
        // The cause has figures that drift, but its remedy stays the same.
        let FailureReport { program, call, errno, remedy, created_at, .. } = failure;
        let key = (program, call, errno, remedy, frames::place(created_at));
        let index = *indices.entry(key).or_insert(kinds.len());
        kinds.extend((index == kinds.len()).then_some((failure, 0)));
        kinds[index].1 += 1;
    }
    let rest =
        kinds.split_off(if detail == Detail::Brief { MOST.min(kinds.len()) } else { kinds.len() });
    let mut findings: Vec<_> =
        kinds.into_iter().map(|(it, times)| failure(it, times, &trace.threads, detail)).collect();
    findings.extend((!rest.is_empty()).then(|| {
        let more = count(rest.iter().map(|(_, times)| times).sum(), "more creation");
        Finding { title: format!("{more} failed elsewhere: -v shows them."), facts: Vec::new() }
    }));
    findings
}

/// After those that pile up, `groups` has those with leaks first.
fn leaks(groups: &[Group]) -> Option<Finding> {
    let leaky: Vec<_> = groups.iter().zip(1..).filter(|(group, _)| group.leaked > 0).collect();
    let threads = leaky.iter().flat_map(|(group, _)| &group.threads).copied();
    let leaked: Vec<_> = threads.filter(|thread| thread.fate == Some(Fate::Leaked)).collect();
    let place = match (leaky.first()?.1, leaky.last()?.1) {
        (first, last) if first == last => format!("group #{first}"),
        (first, last) => format!("groups #{first} to #{last}"),
    };
    let title = format!(
        "{} leaked, in {place}: ended, and neither joined nor detached.",
        count(leaked.len() as u64, "thread")
    );
    let kept = stacks(&leaked).map(|bytes| ("kept", vec![format!("{bytes} of stacks")]));
    let remedy = ("remedy", vec!["Join each thread, or detach it.".to_owned()]);
    Some(Finding { title, facts: kept.into_iter().chain([remedy]).collect() })
}

/// The size of all their stacks, if each is known.
fn stacks(threads: &[&ThreadReport]) -> Option<String> {
    let add = |sum: u64, thread: &&ThreadReport| Some(sum.saturating_add(thread.stack_size?));
    threads.iter().try_fold(0, add).map(rough_size)
}

/// A leak takes no task, only memory. It is why a stack did not fit if most stacks were leaked.
fn leaks_behind(failure: &FailureReport, threads: &[ThreadReport]) -> Option<String> {
    let is_earlier = |it: &&ThreadReport| it.pid == failure.pid && it.began() <= failure.time_ns;
    let (ended, alive): (Vec<_>, Vec<_>) = (threads.iter().filter(is_earlier))
        .partition(|thread| thread.ended().is_some_and(|ended| ended <= failure.time_ns));
    let leaked: Vec<_> =
        ended.into_iter().filter(|it| it.fate == Some(Fate::Leaked) || it.unjoined).collect();
    let bytes =
        stacks(&leaked).filter(|_| &*failure.errno == "ENOMEM" && leaked.len() > alive.len())?;
    let threads = count(leaked.len() as u64, "thread");
    Some(format!("{threads} that had ended, and that nobody had joined, held {bytes} of stacks."))
}

/// A creation that failed in the same way `times` times, among `threads`.
pub fn failure(
    failure: &FailureReport,
    times: u64,
    threads: &[ThreadReport],
    detail: Detail,
) -> Finding {
    const NO_CAUSE: &str =
        "unknown: no limit that could be read was full. A container hides those outside it.";
    let times = if times > 1 { format!(", {times} times") } else { String::new() };
    let [step, call, errno] =
        [&failure.step, &failure.call, &failure.errno].map(|it| printable(it));
    let cause = failure.limit.as_deref().map_or(NO_CAUSE.to_owned(), harmless);
    let cause = [cause].into_iter().chain(leaks_behind(failure, threads)).collect();
    let mut facts = vec![("call", vec![harmless(&failure.text)]), ("cause", cause)];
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

fn crash(crash: &CrashReport, trace: &Trace, detail: Detail) -> Finding {
    const MOST_FRAMES: usize = 6;
    let is_main = crash.tid == crash.pid;
    let threads = if is_main { &trace.main_threads } else { &trace.threads };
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
    facts.extend(
        thread
            .filter(|_| !is_main)
            .map(|thread| ("start routine", vec![frames::start_routine(thread)])),
    );
    // A program may have changed the main thread's limit since we read it.
    let used = thread.and_then(|it| if is_main { stack_used(it) } else { Some(stack_use(it)) });
    facts.extend(used.map(|used| ("stack used", vec![used])));
    let taken = thread.filter(|_| crash.overflow).and_then(taken_by_thread_locals);
    facts.extend(taken.map(|taken| ("cause", vec![taken])));
    let main = if is_main { "main " } else { "" };
    let what =
        if crash.overflow { "It overflowed its stack." } else { "It was not a stack overflow." };
    let (who, program) = (label(crash.tid, crash.name.as_deref()), of(crash.program.as_deref()));
    Finding { title: format!("The {main}{who}{program} crashed. {what}"), facts }
}

/// glibc takes the thread-locals out of the stack that was asked for.
fn taken_by_thread_locals(thread: &ThreadReport) -> Option<String> {
    let (left, tls) =
        (thread.stack_size?, thread.memory.iter().find(|it| *it.name == *Part::Tls.name())?);
    (thread.made_by == Some(Maker::Glibc) && tls.size > left).then(|| {
        let [taken, left] = [tls.size, left].map(rough_size);
        format!("Thread-locals take {taken} of the stack that was asked for, and leave {left}.")
    })
}

fn of(program: Option<&str>) -> String {
    program.map(|path| format!(" of {}", printable(file_name(path)))).unwrap_or_default()
}
