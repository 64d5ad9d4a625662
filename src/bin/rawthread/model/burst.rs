//! Tells which threads were made in one go.
//!
//! That is how a pool is filled, while a leak gains a thread for each piece of work. Times alone
//! cannot tell the two apart on a busy machine, but the creator's calls can.

use std::time::Duration;

use syscalls::Sysno;

use super::classify::may_matter;
use crate::event::{Op, Serial};

/// Threads that one creator has made with nothing in between.
#[derive(Clone, Copy, Debug)]
pub struct Burst {
    pub first: Serial,
    last_at: Duration,
    endings: usize,
}

impl Burst {
    /// The burst of `thread`, which was made `at` that time, after `endings` threads had ended. It
    /// may go on from its creator's `last`.
    pub fn with(thread: Serial, at: Duration, endings: usize, last: Option<Self>) -> Self {
        /// Work need make no call.
        const PAUSE: Duration = Duration::from_millis(20);
        let last = last.filter(|last| last.endings == endings && at < last.last_at + PAUSE);
        Self { first: last.map_or(thread, |last| last.first), last_at: at, endings }
    }
}

/// Whether a creator's call is no part of making threads.
pub fn is_other_work(op: &Op) -> bool {
    match op {
        // This is how Java sleeps.
        Op::Futex(futex) => futex.waits() && futex.has_timeout,
        Op::Other(Sysno::brk | Sysno::sched_yield, _) => false,
        op => !may_matter(op),
    }
}
