//! Threads that belong together: those that one program made at one place, to run one function.
//!
//! A place is all of the user's frames, so callers that share a wrapper are told apart. Nobody knows
//! where a thread was made that is older than the trace, so those go by their names.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::code::{self, Line};
use super::stack_advice::StackAdvice;
use super::trend::{self, Trend, Turnover};
use super::{Frame, ThreadReport, Trace, names};
use crate::model::Fate;

#[derive(Serialize)]
pub struct Group<'a> {
    pub name: String,
    /// Never empty, and in the order of their creation.
    #[serde(rename = "tids", serialize_with = "tids")]
    pub threads: Vec<&'a ThreadReport>,
    pub alive: usize,
    pub peak_alive: usize,
    pub leaked: usize,
    /// `None` if it has nothing left to pile up, or that cannot be told.
    pub trend: Option<Trend>,
    /// Whether they serve a test runner, a build tool or the JVM itself.
    pub housekeeping: bool,
    /// The user's frames.
    pub created_at: Vec<&'a Frame>,
    /// The indices of those at which its way parts from other groups'.
    #[serde(skip)]
    pub forks: BTreeSet<usize>,
    pub stack_advice: Option<StackAdvice>,
}

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    /// The start routine, and the place's number.
    Made(Option<&'a Frame>, usize),
    Named(String),
    Nameless(Option<&'a Frame>),
}

/// Those that pile up come first, then those with leaks, then the user's largest.
pub fn groups(trace: &Trace) -> Vec<Group<'_>> {
    let (mut members, mut indices) = (Vec::<Vec<&ThreadReport>>::new(), HashMap::new());
    let (mut by_frames, mut places) = (HashMap::new(), HashMap::new());
    for thread in &trace.threads {
        let start = thread.start_frame.as_deref();
        let key = match (thread.creator, thread.given_name()) {
            (Some(_), _) => {
                let place = by_frames.entry(Arc::as_ptr(&thread.created_at)).or_insert_with(|| {
                    let next = places.len();
                    *places.entry(lines(&thread.created_at)).or_insert(next)
                });
                Key::Made(start, *place)
            }
            (None, Some(name)) => Key::Named(names::shape(name)),
            (None, None) => Key::Nameless(start),
        };
        let index = *indices.entry((&thread.program, key)).or_insert(members.len());
        members.resize(indices.len(), Vec::new());
        members[index].push(thread);
    }
    let forks = forks(members.iter().map(|threads| lines(&threads[0].created_at)).collect());
    let (end, turnover) = (trace.length(), Turnover::of(&trace.threads));
    let group = |(threads, forks)| Group::new(threads, forks, &turnover, end, trace.cpus);
    let mut groups: Vec<_> = members.into_iter().zip(forks).map(group).collect();
    groups.sort_by_key(|group| {
        let pile = if group.piles_up() { group.held() } else { 0 };
        Reverse((pile, group.leaked, !group.housekeeping, group.threads.len(), group.alive))
    });
    groups
}

/// Where none of the frames is the user's, the runtime's tell places apart.
fn lines(frames: &[Frame]) -> Vec<Line<'_>> {
    let mut place = code::place(frames);
    if place.is_empty() {
        place.extend(frames.iter().take_while(|it| it.module.is_some() || it.function.is_some()));
    }
    place.into_iter().map(Line::of).collect()
}

/// For each of `places`, the depths at which another has a different frame for the first time.
fn forks(places: Vec<Vec<Line>>) -> Vec<BTreeSet<usize>> {
    let mut order: Vec<_> = (0..places.len()).collect();
    order.sort_unstable_by_key(|&index| &places[index]);
    let mut forks = vec![BTreeSet::new(); places.len()];
    // In that order, what two places share is the least that any neighbours between them do.
    for _direction in 0..2 {
        let mut open = BTreeSet::new();
        for pair in order.windows(2) {
            let shared =
                places[pair[0]].iter().zip(&places[pair[1]]).take_while(|(a, b)| a == b).count();
            open.retain(|&fork| fork < shared);
            open.insert(shared);
            forks[pair[1]].extend(&open);
        }
        order.reverse();
    }
    forks
}

impl<'a> Group<'a> {
    /// The trace lasted until `end`.
    fn new(
        threads: Vec<&'a ThreadReport>,
        forks: BTreeSet<usize>,
        turnover: &Turnover,
        end: u64,
        cpus: Option<usize>,
    ) -> Self {
        let first = threads[0];
        let (created_at, peak_alive) = (code::place(&first.created_at), peak_alive(&threads));
        let housekeeping = code::is_housekeeping(first.program.as_deref(), &first.created_at);
        let trends =
            by_process(&threads).into_iter().filter_map(|it| trend::of(&it, turnover, end, cpus));
        Self {
            name: name(
                &threads,
                forks
                    .iter()
                    .rev()
                    .find_map(|&it| created_at.get(it))
                    .or(created_at.first())
                    .copied(),
            ),
            alive: threads.iter().filter(|thread| thread.is_alive()).count(),
            peak_alive,
            leaked: threads.iter().filter(|thread| thread.fate == Some(Fate::Leaked)).count(),
            trend: trends.max().filter(|_| !housekeeping),
            housekeeping,
            created_at,
            forks,
            stack_advice: StackAdvice::new(&threads, peak_alive),
            threads,
        }
    }

    pub fn piles_up(&self) -> bool {
        self.trend == Some(Trend::Growing)
    }

    /// How many are alive, or have ended and are not joined yet.
    pub fn held(&self) -> usize {
        self.threads.iter().filter(|thread| trend::is_held(thread)).count()
    }
}

/// A script may run one program many times, and each run's threads go with it.
pub(super) fn by_process<'a>(threads: &[&'a ThreadReport]) -> Vec<Vec<&'a ThreadReport>> {
    let mut threads = threads.to_vec();
    threads.sort_by_key(|thread| thread.pid);
    threads.chunk_by(|a, b| a.pid == b.pid).map(Vec::from).collect()
}

/// The most of `threads` that were alive at once.
pub fn peak_alive(threads: &[&ThreadReport]) -> usize {
    let changes =
        |thread: &&ThreadReport| [(thread.began(), 1), (thread.ended().unwrap_or(u64::MAX), -1)];
    let mut changes: Vec<_> =
        threads.iter().filter(|it| !it.was_gone()).flat_map(changes).collect();
    changes.sort_unstable_by_key(|&(at, change)| (at, -change));
    let alive = changes.into_iter().scan(0_isize, |alive, (_, change)| {
        *alive += change;
        Some(*alive)
    });
    alive.max().unwrap_or(0) as usize
}

/// The pattern of their names; or else the function that they run, or the one that is their `maker`.
fn name(threads: &[&ThreadReport], maker: Option<&Frame>) -> String {
    let start = threads[0].start_frame.as_deref();
    let own_start = start.filter(|&it| code::own(std::slice::from_ref(it)).next().is_some());
    let mut frames = own_start.into_iter().chain(maker).chain(start);
    names::pattern(threads.iter().filter_map(|thread| thread.given_name()))
        .or_else(|| frames.find_map(|frame| frame.function.as_deref().map(code::plain)))
        .or_else(|| threads[0].name.as_deref().map(str::to_owned))
        .unwrap_or_else(|| "unknown".to_owned())
}

fn tids<S: Serializer>(threads: &[&ThreadReport], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(threads.iter().map(|thread| thread.tid))
}
