//! What is said of threads that wait for others.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::Detail;
use super::frames;
use super::groups::names;
use super::table::Finding;
use super::threads::label;
use crate::event::{Awaited, State, Tid};
use crate::report::{ThreadReport, Trace, code, deadlocks};
use crate::terminal::printable;
use crate::units::count;

/// The threads that were seen at the end, by their ids.
pub struct Living<'a>(HashMap<(Tid, Tid), &'a ThreadReport>);

/// Threads that wait for the same thing.
pub struct Queue<'a> {
    /// Never empty.
    pub waiters: Vec<&'a ThreadReport>,
    pub owner: Option<&'a ThreadReport>,
}

impl<'a> Living<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self(trace.living().map(|thread| ((thread.pid, thread.tid), thread)).collect())
    }

    fn owner(&self, waiter: &ThreadReport) -> Option<&'a ThreadReport> {
        self.0.get(&(waiter.pid, waiter.waits_for?)).copied()
    }

    /// `for the mutex at 0x4040, which thread 7 "audit" holds`.
    pub fn awaited(&self, waiter: &ThreadReport) -> Option<String> {
        let wait = waiter.wait.as_deref()?;
        let owner =
            waiter.waits_for.map(|tid| self.owner(waiter).map_or_else(|| label(tid, None), who));
        let class = printable(wait.class.as_deref().unwrap_or("object"));
        let what = match wait.on {
            Awaited::Join => None,
            Awaited::Mutex => Some("for the mutex".to_owned()),
            Awaited::Rwlock => Some("for the rwlock".to_owned()),
            Awaited::Monitor => Some(format!("for the monitor of the {class}")),
            Awaited::Object => Some(format!("on the {class}")),
            Awaited::Word => Some("on the word".to_owned()),
        };
        let timeout = if wait.has_timeout { ", with a timeout," } else { "" };
        let Some(what) = what else { return Some(format!("{timeout} to join {}", owner?)) };
        let owner = match owner {
            Some(owner) => format!(", which {owner} holds"),
            None if wait.is_abandoned => {
                ", whose owner has ended or is in another process".to_owned()
            }
            None => String::new(),
        };
        Some(format!("{timeout} {what} at {:#x}{owner}", wait.address))
    }
}

/// One for each cycle.
pub fn deadlock_findings(trace: &Trace) -> Vec<Finding> {
    let living = Living::new(trace);
    let finding = |cycle: Vec<&ThreadReport>| {
        let title = match cycle.len() {
            1 => "Deadlock: a thread waits for itself.".to_owned(),
            length => format!("Deadlock: {length} threads wait for each other."),
        };
        let fact = |thread: &ThreadReport| {
            let awaited = living.awaited(thread).unwrap_or_default();
            ("", vec![format!("{} waits{awaited}", who(thread)), place(thread)])
        };
        Finding { title, facts: cycle.into_iter().map(fact).collect() }
    };
    deadlocks(trace).into_iter().map(finding).collect()
}

/// What has an owner, or more than one waiter; apart from the deadlocks themselves. Those with
/// owners come first, then the longest.
pub fn queues<'a>(trace: &'a Trace, living: &Living<'a>, detail: Detail) -> Vec<Queue<'a>> {
    let told: HashSet<_> = deadlocks(trace).into_iter().flatten().map(|it| it.tid).collect();
    let (mut queues, mut indices) = (Vec::<Queue>::new(), HashMap::new());
    let mut contested = HashSet::new();
    for thread in trace.living() {
        let Some(wait) = thread.wait.as_deref() else { continue };
        let key = (thread.pid, wait.on, wait.address);
        let is_dull = detail == Detail::Brief && code::is_housekeeping(None, &thread.frames);
        if told.contains(&thread.tid) || is_dull {
            continue;
        }
        let index = *indices.entry(key).or_insert(queues.len());
        queues.resize_with(indices.len(), || Queue {
            waiters: Vec::new(),
            owner: living.owner(thread),
        });
        queues[index].waiters.push(thread);
        if wait.is_abandoned || thread.waits_for.is_some() {
            contested.insert(index);
        }
    }
    let queues = queues.into_iter().enumerate().map(|(index, it)| (contested.contains(&index), it));
    let mut queues: Vec<_> =
        queues.filter(|(is_owned, it)| *is_owned || it.waiters.len() > 1).collect();
    queues.sort_by_key(|(is_owned, queue)| Reverse((*is_owned, queue.waiters.len())));
    queues.into_iter().map(|(_, queue)| queue).collect()
}

/// `thread 7 "audit"`, or `main thread 5`.
pub fn who(thread: &ThreadReport) -> String {
    let main = if thread.tid == thread.pid { "main " } else { "" };
    format!("{main}{}", label(thread.tid, thread.given_name()))
}

/// The same for any number: `200 threads "exec-*"`. A few without a name are told by their ids.
pub fn several(threads: &[&ThreadReport]) -> String {
    const MOST_IDS: usize = 4;
    if let [one] = threads {
        return who(one);
    }
    let ids = || {
        let ids = threads.iter().take(MOST_IDS).map(|thread| thread.tid.to_string());
        let more = (threads.len() > MOST_IDS).then(|| "…".to_owned());
        format!("({})", ids.chain(more).collect::<Vec<_>>().join(", "))
    };
    format!("{} {}", count(threads.len() as u64, "thread"), names(threads).unwrap_or_else(ids))
}

/// `running`, `sleeping in read`, or `waiting for a mutex`.
pub fn doing(thread: &ThreadReport) -> String {
    let state = thread.state.map_or("unknown", State::name);
    match (thread.wait.as_deref().map(|wait| wait.on), &thread.call) {
        _ if thread.state == Some(State::Stopped) => state.to_owned(),
        (Some(Awaited::Join), _) => "waiting in a join".to_owned(),
        (Some(Awaited::Mutex), _) => "waiting for a mutex".to_owned(),
        (Some(Awaited::Rwlock), _) => "waiting for an rwlock".to_owned(),
        (Some(Awaited::Monitor), _) => "waiting for a monitor".to_owned(),
        (Some(Awaited::Object), _) if thread.waits_for.is_some() => "waiting for a lock".to_owned(),
        (_, Some(call)) => format!("{state} in {}", printable(call)),
        (_, None) => state.to_owned(),
    }
}

/// `at pthread_mutex_lock (libc.so.6) < transfer (bank.c:5)`.
pub fn place(thread: &ThreadReport) -> String {
    format!("at {}", frames::chain(&frames::position(&thread.frames)))
}
