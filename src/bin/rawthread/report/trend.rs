//! Whether a group's threads pile up.
//!
//! A leak gains a thread for each piece of work, for as long as there is work. A pool is filled, at
//! once or as work comes in, and then stays level. A thread for each request comes and goes. The
//! three look alike at the end, so this looks at when the threads that are left were made.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::{Frame, ThreadReport};
use crate::event::Tid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Trend {
    Level,
    Growing,
}

/// Growth takes threads from at least this many separate occasions.
const FEWEST_STEPS: usize = 4;
/// In nanoseconds. A pause that is shorter may be no more than a program's way out.
const LONG_PAUSE: u64 = 200_000_000;
/// No pool is taken for a leak up to this size, or two threads for each CPU.
const USUAL_POOL: usize = 16;

/// One thread's life, in nanoseconds of the trace.
#[derive(Clone, Copy)]
struct Life {
    began: u64,
    /// `None` if it is held to the end.
    ended: Option<u64>,
    burst: usize,
}

/// Whether it still has its stack at the end.
pub fn is_held(thread: &ThreadReport) -> bool {
    thread.is_alive() || thread.unjoined
}

/// Nobody knows where threads were made that are older than the trace. So when those go, new ones with
/// their start routine may only be taking their place. If that is unknown, any new one may.
pub struct Turnover<'a>(HashMap<(Tid, Option<&'a Frame>), Change>);

#[derive(Default)]
struct Change {
    old_and_gone: usize,
    new_and_held: usize,
}

impl<'a> Turnover<'a> {
    pub fn of(threads: &'a [ThreadReport]) -> Self {
        let mut changes = HashMap::<_, Change>::new();
        for thread in threads {
            let start = thread.start_frame.as_deref();
            if thread.creator.is_some() && is_held(thread) {
                for start in start.map(Some).into_iter().chain([None]) {
                    changes.entry((thread.pid, start)).or_default().new_and_held += 1;
                }
            } else if thread.creator.is_none() && !is_held(thread) && !thread.was_gone() {
                changes.entry((thread.pid, start)).or_default().old_and_gone += 1;
            }
        }
        Self(changes)
    }

    fn explains(&self, thread: &ThreadReport) -> bool {
        let starts = [thread.start_frame.as_deref(), None].into_iter();
        let mut changes = starts.filter_map(|start| self.0.get(&(thread.pid, start)));
        changes.any(|it| it.old_and_gone > 0 && it.new_and_held < it.old_and_gone + FEWEST_STEPS)
    }
}

/// Of the `threads` that one process made at one place, in a trace that lasted until `end`.
pub fn of(
    threads: &[&ThreadReport],
    turnover: &Turnover,
    end: u64,
    cpus: Option<usize>,
) -> Option<Trend> {
    threads.iter().find(|thread| is_held(thread))?.creator?;
    if turnover.explains(threads[0]) {
        return Some(Trend::Level);
    }
    // If the process has ended, so have these.
    let end = threads.iter().filter(|it| it.is_alive()).find_map(|it| it.ended()).unwrap_or(end);
    let life = |(index, thread): (usize, &&ThreadReport)| Life {
        began: thread.began(),
        ended: thread.ended().filter(|_| !is_held(thread)),
        burst: thread.burst.unwrap_or(index),
    };
    let lives: Vec<_> = threads.iter().enumerate().map(life).collect();
    let usual_pool = USUAL_POOL.max(cpus.unwrap_or(0).saturating_mul(2));
    Some(if grows(&lives, end, usual_pool) == Some(true) { Trend::Growing } else { Trend::Level })
}

fn grows(lives: &[Life], end: u64, usual_pool: usize) -> Option<bool> {
    // A thread that is no older than others got to be may yet end, as they did.
    let mut lifetimes: Vec<_> =
        lives.iter().filter_map(|it| it.ended?.checked_sub(it.began)).collect();
    lifetimes.sort_unstable();
    let usual = lifetimes.get(lifetimes.len() / 2).map_or(0, |it| it.saturating_mul(2));
    let is_stuck = |it: &&Life| it.ended.is_none() && end.saturating_sub(it.began) >= usual;
    let stuck: Vec<_> = lives.iter().filter(is_stuck).collect();

    let (start, last) = (lives.first()?.began, stuck.last()?.began);
    let growth = last.saturating_sub(start);
    let pause = end.saturating_sub(last).saturating_sub(usual);
    let steps = stuck.iter().map(|it| it.burst).collect::<HashSet<_>>().len();
    if steps < FEWEST_STEPS {
        return Some(stuck.len() > usual_pool && pause < growth / 2);
    }
    let has_levelled = pause > growth.saturating_add(growth / 2)
        && pause > LONG_PAUSE.min(growth.saturating_mul(4));
    // Where threads end too, new ones may only be taking their place.
    let is_net_gain = lifetimes.is_empty()
        || stuck.len() as u64 >= 2 * mean_alive(lives, start, start + growth / 2) + 2;
    Some(is_net_gain && !has_levelled)
}

fn mean_alive(lives: &[Life], from: u64, to: u64) -> u64 {
    let within = |it: &Life| it.ended.unwrap_or(to).min(to).saturating_sub(it.began.max(from));
    (lives.iter().map(|it| u128::from(within(it))).sum::<u128>() / u128::from(to - from).max(1))
        as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// `count` threads, one every `period` ms. `lifetime` says which end, and after how long.
    fn every(period: u64, count: u64, lifetime: impl Fn(u64) -> Option<u64>) -> Vec<Life> {
        let life = |index: u64| Life {
            began: index * period * MS,
            ended: lifetime(index).map(|it| (index * period + it) * MS),
            burst: index as usize,
        };
        (0..count).map(life).collect()
    }

    /// As a trace that ends after `end` ms sees them.
    fn grows_by(mut lives: Vec<Life>, end: u64) -> bool {
        for life in &mut lives {
            life.ended.take_if(|ended| *ended > end * MS);
        }
        grows(&lives, end * MS, USUAL_POOL) == Some(true)
    }

    fn in_one_go(mut lives: Vec<Life>) -> Vec<Life> {
        lives.iter_mut().for_each(|life| life.burst = 0);
        lives
    }

    #[test]
    fn a_thread_for_each_piece_of_work_piles_up() {
        assert!(grows_by(every(100, 50, |_| None), 5000));
        // The program rests a moment before it exits.
        assert!(grows_by(every(1, 30, |_| None), 80));
        // Only one request in ten hangs.
        assert!(grows_by(every(10, 300, |it| (it % 10 > 0).then_some(15)), 3000));
        // A loop that does nothing else.
        assert!(grows_by(in_one_go(every(1, 500, |_| None)), 501));
    }

    #[test]
    fn a_pool_is_level() {
        assert!(!grows_by(in_one_go(every(1, 8, |_| None)), 8));
        assert!(!grows_by(in_one_go(every(1, 200, |_| None)), 400));
        // It fills as work comes in.
        assert!(!grows_by(every(20, 8, |_| None), 1000));
        // Each worker is replaced after a while.
        assert!(!grows_by(every(100, 50, |_| Some(800)), 5000));
        assert!(!grows_by(every(1000, 3, |_| None), 2001));
    }

    #[test]
    fn threads_that_come_and_go_are_level() {
        assert!(!grows_by(every(10, 300, |_| Some(200)), 3000));
        assert!(!grows_by(every(10, 50, |_| Some(200)), 500));
        // Most are quick, and a few stay long.
        assert!(!grows_by(every(10, 500, |it| Some(if it % 10 == 0 { 900 } else { 2 })), 5000));
    }
}
