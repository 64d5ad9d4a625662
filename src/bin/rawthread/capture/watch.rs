//! Decides whose system calls are followed.
//!
//! ptrace reports each clone, exec, signal and exit in any case, and they cost nothing in between.
//! To follow calls as well stops a thread twice for each, which makes a busy one a hundred times
//! slower. Nothing selects calls and also goes away with a killed tracer: a seccomp filter and the
//! debug registers stay, and then fail the call or kill the program.
//!
//! So a thread is watched only where its calls tell something:
//!
//! - for a few calls after it starts, makes a thread, or may have one to join;
//! - from an allowance that all threads share, which covers the start of a program;
//! - while its process is so near a limit that a creation may be refused.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::event::Tid;
use crate::target::limits::{Risk, is_nearly_out_of_mappings, risk};

/// Which system calls are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calls {
    All,
    AroundThreads,
}

/// How many calls are followed after a thread's own start, or another's. Its steps take far fewer.
pub const AROUND_A_THREAD: u32 = 64;

/// The same after an attach, which may find thousands of busy threads.
pub const ONCE_FOUND: u32 = 8;

/// The shared allowance at its fullest: enough for most programs to start, and about 15 ms.
const SHARED: u32 = 1024;

/// For each such time, it has one more call for the next program. That must be far longer than a
/// followed call takes, even on a busy machine.
const REFILL: Duration = Duration::from_millis(10);

/// How long a process's risk is taken to stay the same.
const FRESH: Duration = Duration::from_millis(10);

pub struct Watch {
    calls: Calls,
    /// How many more calls each watched thread may make before it needs the shared allowance.
    budgets: HashMap<Pid, u32>,
    /// The other threads, each after its process.
    unwatched: BTreeSet<(Tid, Pid)>,
    /// Where the next [`Watch::some_unwatched`] begins.
    cursor: (Tid, Pid),
    shared: u32,
    refilled: Instant,
    /// The process whose risk was read last, when, and what that was.
    last_risk: Option<(Tid, Instant, Option<Risk>)>,
    /// For each process: whether it has nearly all the mappings that it may, and when to count again.
    mappings: HashMap<Tid, (bool, Instant)>,
}

/// What became of a thread at a call.
pub enum Verdict {
    Watched,
    Unwatched { is_filtered: bool },
}

const FIRST: (Tid, Pid) = (0, Pid::from_raw(0));

impl Watch {
    pub fn new(calls: Calls) -> Self {
        Self {
            calls,
            budgets: HashMap::new(),
            unwatched: BTreeSet::new(),
            cursor: FIRST,
            shared: SHARED,
            refilled: Instant::now(),
            last_risk: None,
            mappings: HashMap::new(),
        }
    }

    pub fn is_watched(&self, tid: Pid) -> bool {
        self.budgets.contains_key(&tid)
    }

    pub fn is_light(&self) -> bool {
        self.calls == Calls::AroundThreads
    }

    pub fn watches_all(&self) -> bool {
        self.unwatched.is_empty()
    }

    /// Watches thread `tid` of process `pid` for at least `budget` more calls.
    pub fn grant(&mut self, pid: Tid, tid: Pid, budget: u32) {
        self.unwatched.remove(&(pid, tid));
        let left = self.budgets.entry(tid).or_default();
        *left = budget.max(*left);
    }

    /// Counts a call that the thread has finished.
    pub fn spend(&mut self, pid: Tid, tid: Pid) -> Verdict {
        let own = self.budgets.get_mut(&tid).filter(|left| **left > 0);
        let left = own.unwrap_or(&mut self.shared);
        if *left > 0 || self.calls == Calls::All {
            *left = left.saturating_sub(1);
            return Verdict::Watched;
        }
        let risk = match self.last_risk {
            Some((of, at, risk)) if of == pid && at.elapsed() < FRESH => risk,
            _ => self.read_risk(pid, tid),
        };
        if risk == Some(Risk::NearLimit) {
            return Verdict::Watched;
        }
        self.release(pid, tid);
        Verdict::Unwatched { is_filtered: risk == Some(Risk::Filtered) }
    }

    pub fn release(&mut self, pid: Tid, tid: Pid) {
        self.budgets.remove(&tid);
        self.unwatched.insert((pid, tid));
    }

    /// Says that a program begins. Limits are often set just before that.
    pub fn begin_program(&mut self) {
        let earned = self.refilled.elapsed().div_duration_f64(REFILL) as u32;
        self.refilled += REFILL * earned;
        self.shared = self.shared.saturating_add(earned).min(SHARED);
        self.forget_risks();
    }

    /// Says that the room under some limit has changed.
    pub fn forget_risks(&mut self) {
        self.last_risk = None;
    }

    /// Whether process `pid`, which has the thread `tid`, may soon be refused a thread.
    pub fn read_risk(&mut self, pid: Tid, tid: Pid) -> Option<Risk> {
        /// To count mappings takes long in a large process, and keeps it from changing them.
        const PAUSE_PER_COUNT: u32 = 200;
        let start = Instant::now();
        let (is_crowded, recount) = self.mappings.entry(pid).or_insert((false, start));
        if *recount <= start {
            *is_crowded = is_nearly_out_of_mappings(tid.as_raw());
            *recount = start + PAUSE_PER_COUNT * start.elapsed();
        }
        let risk = if *is_crowded { Some(Risk::NearLimit) } else { risk(tid.as_raw()) };
        self.last_risk = Some((pid, Instant::now(), risk));
        risk
    }

    pub fn forget(&mut self, pid: Tid, tid: Pid) {
        self.budgets.remove(&tid);
        self.unwatched.remove(&(pid, tid));
        self.mappings.remove(&tid.as_raw());
    }

    /// A few of the unwatched threads, in the order of their processes; the next few the next time.
    pub fn some_unwatched(&mut self) -> Vec<(Tid, Pid)> {
        const AT_ONCE: usize = 32;
        let mut rest = self.unwatched.range(self.cursor..).copied();
        let some = rest.by_ref().take(AT_ONCE).collect();
        self.cursor = rest.next().unwrap_or(FIRST);
        some
    }

    pub fn unwatched_of(&self, pid: Tid) -> Vec<Pid> {
        let threads = self.unwatched.range((pid, FIRST.1)..(pid + 1, FIRST.1));
        threads.map(|&(_, tid)| tid).collect()
    }
}
