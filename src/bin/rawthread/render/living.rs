//! What is said of the threads that were alive at the end: their pools, their waits, their stacks,
//! and which are busy.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use super::table::{Table, UNKNOWN};
use super::waits::{Living, doing, place, queues, several, who};
use super::{Detail, frames};
use crate::event::State;
use crate::report::code::{self, Line};
use crate::report::{ThreadReport, Trace, names};
use crate::terminal::printable;
use crate::units::{count, nanos, rough_size};

/// A list under a heading.
pub struct Section {
    pub title: &'static str,
    pub about: &'static str,
    /// Each a sentence, and lines that go below it.
    pub entries: Vec<(String, Vec<String>)>,
    /// What was left out of it.
    pub more: Option<String>,
}

/// Whether they are what the user came for. At a program's own end they seldom are.
pub fn are_wanted(trace: &Trace, detail: Detail) -> bool {
    let was_ended = trace.cut_short || trace.signal.is_some() && trace.crash.is_none();
    (trace.is_snapshot || was_ended || detail == Detail::Full) && trace.living().next().is_some()
}

/// Threads by the pattern of their names, the largest first.
pub fn pools(trace: &Trace, detail: Detail) -> Table {
    let key = |thread: &'_ ThreadReport| {
        let shape = thread.given_name().map(names::shape);
        let routine = thread.start_frame.clone().filter(|_| shape.is_none());
        (thread.tid == thread.pid, shape, routine)
    };
    let mut pools = merged(trace.living(), key);
    pools.sort_by_cached_key(|pool| {
        let is_blocked = pool.iter().any(|thread| thread.waits_for.is_some());
        Reverse((pool[0].tid == pool[0].pid, pool.len(), is_blocked, cpu(pool)))
    });
    let rest = cut(&mut pools, 8, detail);
    let row = |threads: &[&ThreadReport], name: String| {
        let sum = |bytes: fn(&ThreadReport) -> Option<u64>| total(threads, bytes).map(rough_size);
        let stack = sum(|it| it.stack_used).zip(sum(|it| it.stack_size));
        vec![
            threads.len().to_string(),
            states(threads),
            cpu(threads).map_or(UNKNOWN.to_owned(), nanos),
            stack.map_or(UNKNOWN.to_owned(), |(used, size)| format!("{used} of {size}")),
            name,
        ]
    };
    let mut rows =
        vec![["threads", "state", "CPU", "stack memory", "name"].map(str::to_owned).to_vec()];
    rows.extend(pools.iter().map(|pool| row(pool, pool_name(pool))));
    if !rest.is_empty() {
        rows.push(row(&rest.concat(), format!("in {}", count(rest.len() as u64, "more pool"))));
    }
    Table { rows, words: &[1, 4] }
}

fn pool_name(pool: &[&ThreadReport]) -> String {
    let first = pool[0];
    match names::pattern(pool.iter().filter_map(|thread| thread.given_name())) {
        _ if first.tid == first.pid => "the main thread".to_owned(),
        Some(pattern) => printable(&pattern),
        None if first.start_frame.is_none() => "no name".to_owned(),
        None => format!("no name; runs {}", frames::start_routine(first)),
    }
}

/// `sleeping`, or `2 running, 6 sleeping`.
fn states(threads: &[&ThreadReport]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for thread in threads {
        let is_blocked = thread.waits_for.is_some() && thread.state == Some(State::Sleeping);
        let state = thread.state.map_or(UNKNOWN, State::name);
        *counts.entry(if is_blocked { "blocked" } else { state }).or_default() += 1;
    }
    let tell = |(state, &number): (&&str, _)| match number == threads.len() {
        true => state.to_string(),
        false => format!("{number} {state}"),
    };
    counts.iter().map(tell).collect::<Vec<_>>().join(", ")
}

/// Those that have something to say.
pub fn sections(trace: &Trace, detail: Detail) -> Vec<Section> {
    let all = [waits(trace, detail), busiest(trace, detail), stacks(trace, detail)];
    all.into_iter().filter(|section| !section.entries.is_empty()).collect()
}

fn waits(trace: &Trace, detail: Detail) -> Section {
    let living = Living::new(trace);
    let mut queues = queues(trace, &living, detail);
    let rest = cut(&mut queues, 4, detail).len();
    let entries = queues.into_iter().map(|queue| {
        let (first, verb) =
            (queue.waiters[0], if queue.waiters.len() == 1 { "waits" } else { "wait" });
        let awaited = living.awaited(first).unwrap_or_default();
        let places = merged(queue.waiters.iter().copied(), place);
        let mut lines: Vec<_> = places.iter().take(2).map(|alike| place(alike[0])).collect();
        lines.extend(
            queue.owner.map(|it| format!("thread {} is {}, {}", it.tid, doing(it), place(it))),
        );
        (format!("{} {verb}{awaited}", several(&queue.waiters)), lines)
    });
    Section {
        title: "Waits",
        about: "for another thread, or on the same word",
        entries: entries.collect(),
        more: (rest > 0).then(|| count(rest as u64, "more wait")),
    }
}

fn busiest(trace: &Trace, detail: Detail) -> Section {
    const IDLE: u8 = 2;
    let mut busy: Vec<_> = trace.living().filter(|it| it.cpu_percent > Some(IDLE)).collect();
    busy.sort_by_key(|thread| Reverse((thread.cpu_percent, thread.cpu_ns)));
    let rest = cut(&mut busy, 3, detail).len();
    let entry = |thread: &ThreadReport| {
        let (percent, time) = (thread.cpu_percent.unwrap_or(0), nanos(thread.cpu_ns.unwrap_or(0)));
        (format!("{}: {percent}% of a CPU, and {time} in all", who(thread)), vec![place(thread)])
    };
    Section {
        title: "Busiest",
        about: if trace.is_snapshot { "during this look" } else { "during the trace" },
        entries: busy.into_iter().map(entry).collect(),
        more: (rest > 0).then(|| count(rest as u64, "more busy thread")),
    }
}

/// The main thread comes first, and the JVM's own last.
fn stacks(trace: &Trace, detail: Detail) -> Section {
    let (mut by_frames, mut numbers) = (HashMap::new(), HashMap::new());
    let mut stacks = merged(trace.living(), |thread| {
        let number = by_frames.entry(Arc::as_ptr(&thread.frames)).or_insert_with(|| {
            let next = numbers.len();
            *numbers.entry(Vec::from_iter(thread.frames.iter().map(Line::of))).or_insert(next)
        });
        (*number, doing(thread))
    });
    let is_dull = |alike: &[&ThreadReport]| {
        alike[0].tid != alike[0].pid && code::is_housekeeping(None, &alike[0].frames)
    };
    stacks.sort_by_cached_key(|alike| {
        let is_users = alike.len() > 1 || code::own(&alike[0].frames).next().is_some();
        Reverse((alike[0].tid == alike[0].pid, !is_dull(alike), is_users, alike.len()))
    });
    let most = stacks.iter().take(6).take_while(|alike| !is_dull(alike)).count();
    let rest = cut(&mut stacks, most, detail);
    let entry = |alike: &Vec<&ThreadReport>| {
        let lines = match detail {
            Detail::Brief => vec![place(alike[0])],
            Detail::Full => alike[0].frames.iter().map(frames::long).collect(),
        };
        (format!("{}: {}", several(alike), doing(alike[0])), lines)
    };
    let [threads, others] = [rest.iter().map(Vec::len).sum(), rest.len()].map(|it| it as u64);
    Section {
        title: "Stacks",
        about: "threads with the same one are merged",
        entries: stacks.iter().map(entry).collect(),
        more: (others > 0)
            .then(|| format!("{} with {}", count(threads, "thread"), count(others, "other stack"))),
    }
}

/// `threads` by their `key`, in the order of each one's first.
fn merged<'a, K: Hash + Eq>(
    threads: impl Iterator<Item = &'a ThreadReport>,
    mut key: impl FnMut(&'a ThreadReport) -> K,
) -> Vec<Vec<&'a ThreadReport>> {
    let (mut all, mut indices) = (Vec::<Vec<_>>::new(), HashMap::new());
    for thread in threads {
        let index = *indices.entry(key(thread)).or_insert(all.len());
        all.resize(indices.len(), Vec::new());
        all[index].push(thread);
    }
    all
}

/// Takes out what does not fit a screen, if that is more than the line that would say so.
fn cut<T>(list: &mut Vec<T>, most: usize, detail: Detail) -> Vec<T> {
    let is_whole = detail == Detail::Full || list.len() <= most + 1;
    list.split_off(if is_whole { list.len() } else { most })
}

fn cpu(threads: &[&ThreadReport]) -> Option<u64> {
    total(threads, |thread| thread.cpu_ns)
}

/// `None` unless each is known.
fn total(threads: &[&ThreadReport], figure: fn(&ThreadReport) -> Option<u64>) -> Option<u64> {
    threads.iter().try_fold(0_u64, |sum, thread| Some(sum.saturating_add(figure(thread)?)))
}
