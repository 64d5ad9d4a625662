//! The tracer's loop: takes each stop, has the thread read, and lets it go on.

mod last_look;
mod rounds;
mod stops;

use std::collections::{HashMap, HashSet};
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{mem, vec};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;

use super::event::Event;
use super::hold::{Held, look_at_all};
use super::leave::{PATIENCE, leave};
use super::observe::Observer;
use super::pace::{Pace, Pacer};
use super::queue::{Next, Queue, Sent};
use super::stop::Stop;
use super::watch::{AROUND_A_THREAD, Calls, ONCE_FOUND, Watch};
use crate::event::{Fact, Task, Tid};
use crate::target::Inspector;

/// Becomes the tracer of `tid` and of all that it starts. It does not stop the thread.
pub fn seize(tid: Pid) -> nix::Result<()> {
    let options = Options::PTRACE_O_TRACESYSGOOD
        | Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_TRACEEXIT;
    ptrace::seize(tid, options)
}

/// How to trace.
pub struct Plan {
    pub calls: Calls,
    pub pace: Pace,
    /// The signals that are to [`Wake`] the caller, who has blocked them.
    pub signals: SigSet,
}

/// What the caller may have to act on.
pub enum Wake {
    Signal(Sent),
    /// A thread of the root process says that it was stopped, as by Ctrl-Z.
    Suspended,
    /// One says that it is not stopped, or no longer.
    Continued,
    /// The root process has ended. There is no status if its main thread had before we came.
    Ended(Option<ExitStatus>),
}

pub struct Tracer<'a> {
    root: Pid,
    queue: Queue,
    watch: Watch,
    pacer: Pacer,
    observer: Observer<'a>,
    threads: HashMap<Pid, Traced>,
    /// A clone stops both creator and child, in either order. A child that is first is held here,
    /// so that its events follow its creator's.
    held: HashMap<Pid, (Stop, Instant)>,
    /// Threads older than the trace that have yet to reach their first stop.
    unmet: HashSet<Pid>,
    start: Instant,
    next_round: Instant,
}

#[derive(Clone, Copy, Default)]
struct Traced {
    pid: Tid,
    /// Whether it is a new thread that has yet to reach its first stop.
    is_unborn: bool,
    /// Whether we have woken it, and it has yet to stop.
    is_interrupted: bool,
    /// Whether it is inside a call that we know of.
    in_call: bool,
    /// Whether that call makes a thread, if it is a clone that could be read.
    makes_thread: Option<bool>,
}

impl<'a> Tracer<'a> {
    fn new(root: Pid, plan: Plan, inspector: &'a mut Inspector) -> Result<Self> {
        Ok(Self {
            root,
            queue: Queue::new(plan.signals)?,
            watch: Watch::new(plan.calls),
            pacer: Pacer::new(plan.pace),
            observer: Observer::new(inspector),
            threads: HashMap::new(),
            held: HashMap::new(),
            unmet: HashSet::new(),
            start: Instant::now(),
            next_round: Instant::now(),
        })
    }

    /// For `root`, which is seized and has yet to execute its command.
    pub(super) fn launched(root: Pid, plan: Plan, inspector: &'a mut Inspector) -> Result<Self> {
        let mut tracer = Self::new(root, plan, inspector)?;
        tracer.add(root, Traced { pid: root.as_raw(), ..Traced::default() }, AROUND_A_THREAD);
        Ok(tracer)
    }

    /// For the process `root`, whose threads are `seized`. It stops each, to meet it.
    pub(super) fn attached(
        root: Pid,
        seized: HashSet<Pid>,
        plan: Plan,
        inspector: &'a mut Inspector,
    ) -> Result<Self> {
        let mut tracer = Self::new(root, plan, inspector)?;
        if let Some(any) = seized.iter().next() {
            tracer.observer.prepare(Task { pid: root.as_raw(), tid: any.as_raw() });
        }
        for &tid in &seized {
            tracer.add(tid, Traced { pid: root.as_raw(), ..Traced::default() }, ONCE_FOUND);
            tracer.interrupt(tid, ONCE_FOUND);
        }
        (tracer.unmet, tracer.start) = (seized, Instant::now());
        Ok(tracer)
    }

    /// Deals with the next thing that happens, or returns by `until`.
    pub fn advance(&mut self, until: Option<Instant>) -> Result<Option<Wake>> {
        let has_rounds = !self.watch.watches_all() || !self.held.is_empty();
        let round = has_rounds.then_some(self.next_round);
        let until = until.into_iter().chain(round).min();
        let (tid, stop) = match self.queue.next(self.threads.len(), until) {
            // The main thread had ended before we came, and now the others have.
            Err(Errno::ECHILD) => return Ok(Some(Wake::Ended(None))),
            Err(errno) => return Err(errno).context("cannot wait for the traced program"),
            Ok(Next::Signal(sent)) => return Ok(Some(Wake::Signal(sent))),
            Ok(Next::Stop(tid, stop)) => (tid, stop),
            Ok(Next::Timeout) => {
                if round.is_some_and(|round| round <= Instant::now()) {
                    self.go_round();
                }
                return Ok(None);
            }
        };
        let is_roots = self.threads.get(&tid).is_some_and(|it| it.pid == self.root.as_raw());
        match self.handle(tid, stop) {
            // A stopped thread can be killed at any time. The next wait reports that.
            Ok(()) | Err(Errno::ESRCH) => {}
            Err(errno) => return Err(errno).context("cannot trace (this needs Linux 5.3)"),
        }
        Ok(match stop {
            Stop::Gone(status) if tid == self.root => Some(Wake::Ended(Some(status))),
            Stop::Suspended if is_roots => Some(Wake::Suspended),
            Stop::Paused if is_roots => Some(Wake::Continued),
            _ => None,
        })
    }

    /// From here on, each call that is followed also yields where it is made from.
    pub fn locate_calls(&mut self) {
        self.observer.locate_calls();
    }

    /// What has been found since this was last called.
    pub fn facts(&mut self) -> vec::Drain<'_, Fact> {
        self.observer.facts()
    }

    pub fn inspector(&self) -> &Inspector {
        self.observer.inspector
    }

    /// Whether some thread that was there before us is still worth waiting for.
    ///
    /// Reading a large program's symbols can use up our patience. One that has stopped is met anyway.
    pub fn has_threads_to_meet(&mut self) -> bool {
        !self.unmet.is_empty() && (self.start.elapsed() < PATIENCE || self.queue.has_stops())
    }

    /// Adds the facts of a last look at what still runs. Returns how long the trace has lasted.
    pub fn finish(&mut self) -> (Duration, Held) {
        // One that never stopped has a name, at least.
        let (pid, unmet) = (self.root.as_raw(), mem::take(&mut self.unmet));
        for tid in &unmet {
            self.observer.observe(tid.as_raw(), Event::Found { pid });
        }
        if !unmet.is_empty() {
            self.observer.explore(pid);
        }
        let length = self.observer.length();
        let held = look_at_all(self);
        self.observer.finish();
        (length, held)
    }

    /// The processes that are traced.
    pub fn processes(&self) -> HashSet<Pid> {
        self.threads.values().map(|thread| Pid::from_raw(thread.pid)).collect()
    }

    /// Whether process `pid` is there only until we have looked at each of its killed threads.
    pub fn is_dying(&self, pid: Pid) -> bool {
        self.observer.is_dying(pid.as_raw())
    }

    /// Lets go of what still runs. After this, the caller can wait for no child of its own.
    pub fn leave(self) -> Result<()> {
        for (&tid, (stop, _)) in &self.held {
            stop.detach(tid);
        }
        let may_stop = |&(&tid, thread): &(&Pid, &Traced)| {
            thread.is_interrupted || self.watch.is_watched(tid) && !thread.in_call
        };
        let between_calls = self.threads.iter().filter(may_stop).map(|(&tid, _)| tid).collect();
        Ok(leave(between_calls, self.queue)?)
    }

    fn add(&mut self, tid: Pid, thread: Traced, budget: u32) {
        self.threads.insert(tid, thread);
        self.queue.expect(tid);
        self.watch.grant(thread.pid, tid, budget);
    }

    fn change(&mut self, tid: Pid, change: impl FnOnce(&mut Traced)) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            change(thread);
        }
    }

    fn forget(&mut self, tid: Pid) {
        if let Some(thread) = self.threads.remove(&tid) {
            self.watch.forget(thread.pid, tid);
        }
        self.held.remove(&tid);
        self.unmet.remove(&tid);
    }
}
