//! The tracer's loop: takes each stop, has the thread read, and lets it go on.

use std::collections::{HashMap, HashSet};
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::vec;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;
use syscalls::Sysno;

use super::event::Event;
use super::leave::{PATIENCE, leave};
use super::observe::Observer;
use super::pace::{Pace, Pacer};
use super::queue::{Next, Queue, Sent};
use super::stop::{Stop, Syscall, delivery, is_safe_to_wake, other_thread};
use super::watch::{AROUND_A_THREAD, Calls, ONCE_FOUND, Verdict, Watch};
use crate::event::{Fact, Gap, Op, Tid};
use crate::target::Inspector;
use crate::target::limits::{Risk, risk};
use crate::target::proc::{Fields, sleeping_call};
use crate::target::stopped::Stopped;

/// How often, at most, the threads that are not watched are looked at.
const ROUND: Duration = Duration::from_millis(10);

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
        for &tid in &seized {
            tracer.add(tid, Traced { pid: root.as_raw(), ..Traced::default() }, ONCE_FOUND);
            tracer.interrupt(tid, ONCE_FOUND);
        }
        tracer.unmet = seized;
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

    /// Adds the facts of a last look at what still runs, and returns how long the trace has lasted.
    pub fn finish(&mut self) -> Duration {
        self.observer.finish()
    }

    /// Lets go of what still runs. After this, the caller can wait for no child of its own.
    pub fn leave(self) -> Result<()> {
        for (&tid, (stop, _)) in &self.held {
            stop.detach(tid);
        }
        let may_stop =
            |&(&tid, thread): &(&Pid, &Traced)| self.watch.is_watched(tid) && !thread.in_call;
        let between_calls = self.threads.iter().filter(may_stop).map(|(&tid, _)| tid).collect();
        Ok(leave(between_calls, self.queue)?)
    }

    fn handle(&mut self, tid: Pid, stop: Stop) -> nix::Result<()> {
        if self.unmet.remove(&tid) {
            self.meet(tid, stop);
        }
        let thread = self.threads.get_mut(&tid).map(|thread| {
            let before = *thread;
            (thread.is_unborn, thread.is_interrupted) = (false, false);
            before
        });
        let event = match (stop, thread) {
            (Stop::Gone(_), _) => {
                self.forget(tid);
                Event::Ended
            }
            (Stop::Executed, _) => self.executed(tid)?,
            (Stop::Exiting, Some(thread)) => return self.exiting(tid, thread),
            (Stop::Exiting, None) => Event::Exiting,
            (_, None) => {
                self.held.insert(tid, (stop, Instant::now()));
                return Ok(());
            }
            (Stop::Cloned, Some(thread)) => return self.cloned(tid, thread),
            (Stop::Syscall, Some(thread)) => return self.syscall(tid, thread),
            (Stop::Signal(_), _) => Event::Signalled(delivery(tid)?),
            (Stop::Suspended | Stop::Paused, Some(thread)) => {
                if stop == Stop::Paused && thread.is_interrupted {
                    Stopped(tid).restart_interrupted_call()?;
                }
                if thread.is_unborn { Event::Born } else { Event::Paused }
            }
        };
        self.tell_and_resume(tid, stop, event);
        Ok(())
    }

    fn tell(&mut self, tid: Pid, event: Event) {
        self.observer.observe(tid.as_raw(), event);
    }

    fn tell_and_resume(&mut self, tid: Pid, stop: Stop, event: Event) {
        self.tell(tid, event.clone());
        if self.watch.is_watched(tid) {
            self.pacer.resume(tid, stop, &event);
        } else {
            stop.resume_unwatched(tid);
        }
    }

    /// The first stop of a thread that is older than the trace.
    fn meet(&mut self, tid: Pid, stop: Stop) {
        if !matches!(stop, Stop::Gone(_)) {
            self.tell(tid, Event::Found { pid: self.root.as_raw() });
        }
        if self.unmet.is_empty() {
            self.observer.explore(self.root.as_raw());
        }
    }

    fn syscall(&mut self, tid: Pid, thread: Traced) -> nix::Result<()> {
        let event = match Syscall::of(tid)? {
            Syscall::Entry { number, args } => {
                let op = self.enter(tid, number, args);
                if matches!(op, Op::Other(Sysno::exit, _)) && thread.pid != tid.as_raw() {
                    self.tell(tid, Event::Entered(op));
                    return self.see_off(tid);
                }
                // It may be this call that our waking interrupts.
                self.change(tid, |it| it.is_interrupted = thread.is_interrupted);
                self.tell_and_resume(tid, Stop::Syscall, Event::Entered(op));
                return Ok(());
            }
            Syscall::Exit(outcome) => Event::Returned(outcome),
            Syscall::Foreign => Event::Foreign,
        };
        if thread.is_interrupted {
            Stopped(tid).restart_interrupted_call()?;
        }
        self.change(tid, |it| (it.in_call, it.makes_thread) = (false, None));
        match self.watch.spend(thread.pid, tid) {
            Verdict::Watched => self.tell_and_resume(tid, Stop::Syscall, event),
            Verdict::Unwatched { is_filtered } => {
                self.tell(tid, event);
                if is_filtered {
                    self.observer.missed(tid.as_raw(), Gap::Filtered);
                }
                self.tell_and_resume(tid, Stop::Syscall, Event::Unwatched);
            }
        }
        Ok(())
    }

    fn enter(&mut self, tid: Pid, number: u64, args: [u64; 6]) -> Op {
        let op = Op::read(number, args, &Stopped(tid));
        let makes_thread = if let Op::Clone(it) = &op { Some(it.makes_thread()) } else { None };
        self.change(tid, |it| (it.in_call, it.makes_thread) = (true, makes_thread));
        op
    }

    /// The call that an unwatched thread has stopped in. Its registers still hold the arguments.
    fn catch_up(&mut self, tid: Pid, thread: Traced) -> Option<Op> {
        let (number, args) = (!thread.in_call).then(|| Stopped(tid).current_call())??;
        Some(self.enter(tid, number, args))
    }

    fn cloned(&mut self, creator: Pid, thread: Traced) -> nix::Result<()> {
        let child = other_thread(creator)?;
        if let Some(op) = self.catch_up(creator, thread) {
            self.tell(creator, Event::CaughtIn(op));
        }
        let is_thread = self.threads.get(&creator).and_then(|it| it.makes_thread);
        let is_thread = is_thread.unwrap_or_else(|| {
            Fields::status(child.as_raw()).is_some_and(|it| it.tid("Tgid") == Some(thread.pid))
        });
        if is_thread {
            self.watch.grant(thread.pid, creator, AROUND_A_THREAD);
            let thread = Traced { pid: thread.pid, is_unborn: true, ..Traced::default() };
            self.add(child, thread, AROUND_A_THREAD);
        } else {
            self.change(creator, |it| it.in_call = thread.in_call);
            self.add(child, Traced { pid: child.as_raw(), ..Traced::default() }, 0);
        }
        let event = Event::Cloned { child: child.as_raw(), is_thread };
        self.tell_and_resume(creator, Stop::Cloned, event);
        self.held.remove(&child).map_or(Ok(()), |(stop, _)| self.handle(child, stop))
    }

    fn executed(&mut self, tid: Pid) -> nix::Result<Event> {
        let caller = other_thread(tid)?;
        self.forget(caller);
        self.forget(tid);
        self.watch.begin_program();
        self.add(tid, Traced { pid: tid.as_raw(), in_call: true, ..Traced::default() }, 0);
        Ok(Event::Executed { caller: caller.as_raw() })
    }

    fn exiting(&mut self, tid: Pid, thread: Traced) -> nix::Result<()> {
        if let Some(op @ Op::Other(call @ (Sysno::exit | Sysno::exit_group), _)) =
            self.catch_up(tid, thread)
        {
            self.tell(tid, Event::CaughtIn(op));
            if call == Sysno::exit && thread.pid != tid.as_raw() {
                return self.see_off(tid);
            }
        }
        // It may have lowered a limit, and been refused, since the last round.
        if tid == self.root && !self.watch.is_watched(tid) {
            self.check_limits(thread.pid, tid);
        }
        self.tell_and_resume(tid, Stop::Exiting, Event::Exiting);
        Ok(())
    }

    /// A thread that calls `exit` has nothing more to show. Letting go of it now saves two waits.
    fn see_off(&mut self, tid: Pid) -> nix::Result<()> {
        self.watch_joiner(tid);
        self.tell(tid, Event::Exiting);
        ptrace::detach(tid, None)?;
        self.forget(tid);
        self.tell(tid, Event::Ended);
        self.pacer.pass_turn(tid);
        Ok(())
    }

    /// A thread that sleeps as another ends may be waiting for it, and will then free its stack.
    fn watch_joiner(&mut self, ending: Pid) -> Option<()> {
        let joiner = Pid::from_raw(self.observer.likely_joiner(ending.as_raw())?);
        let pid = self.threads.get(&joiner)?.pid;
        if self.watch.is_watched(joiner) {
            self.watch.grant(pid, joiner, AROUND_A_THREAD);
            return None;
        }
        let (call, args) = sleeping_call(joiner.as_raw()).filter(|it| is_safe_to_wake(it.0))?;
        let op = Op::read(call.id() as u64, args, &Stopped(joiner));
        self.observer.ends_during(ending.as_raw(), &op);
        self.interrupt(joiner, AROUND_A_THREAD);
        Some(())
    }

    /// Looks at some of the threads that run unwatched, and takes a fiftieth of the time at most.
    fn go_round(&mut self) {
        let start = Instant::now();
        for threads in self.watch.some_unwatched().chunk_by(|a, b| a.0 == b.0) {
            for (_, tid) in threads {
                self.observer.sample_stack(tid.as_raw());
            }
            // The main thread is the first, and may have ended.
            let (pid, tid) = threads[threads.len() - 1];
            self.observer.sample_fates(tid.as_raw());
            self.check_limits(pid, tid);
        }
        self.release_orphans();
        self.next_round = Instant::now() + ROUND.max(50 * start.elapsed()).min(50 * ROUND);
    }

    /// Watches the threads of process `pid` again if it has come near a limit. `tid` is one of them.
    fn check_limits(&mut self, pid: Tid, tid: Pid) {
        if risk(tid.as_raw()) != Some(Risk::NearLimit) {
            return;
        }
        self.watch.forget_risks();
        self.observer.missed(tid.as_raw(), Gap::NearLimit);
        for tid in self.watch.unwatched_of(pid) {
            if sleeping_call(tid.as_raw()).is_none_or(|(call, _)| is_safe_to_wake(call)) {
                self.interrupt(tid, AROUND_A_THREAD);
            }
        }
    }

    /// Makes a thread stop, and watches it from there.
    fn interrupt(&mut self, tid: Pid, budget: u32) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            // It fails only for a thread that has been killed, which a wait reports.
            thread.is_interrupted = ptrace::interrupt(tid).is_ok();
            self.watch.grant(thread.pid, tid, budget);
        }
    }

    /// A creator that is killed inside its call never announces its child.
    fn release_orphans(&mut self) {
        let is_orphan = |(_, since): &(Stop, Instant)| since.elapsed() > PATIENCE;
        if self.held.values().any(is_orphan) && !self.queue.has_stops() {
            let orphans: Vec<_> = self.held.extract_if(|_, held| is_orphan(held)).collect();
            for (tid, (stop, _)) in orphans {
                self.add(tid, Traced { pid: tid.as_raw(), ..Traced::default() }, 0);
                stop.resume(tid);
            }
        }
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
