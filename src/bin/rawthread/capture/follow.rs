//! The tracer's loop.

use std::collections::{HashMap, HashSet};
use std::process::ExitStatus;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use syscalls::Sysno;

use super::leave::{PATIENCE, leave};
use super::pace::{Pace, Pacer};
use super::queue::Stops;
use super::stop::{Stop, Syscall, delivery, other_thread};
use crate::event::{Event, EventKind, Op};
use crate::target::proc::Fields;
use crate::target::stopped::Stopped;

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

/// A clone stops both creator and child, in either order. A child that is first is held, so that its
/// events follow its creator's.
pub struct Tracer<Sink> {
    root: Pid,
    start: Instant,
    sink: Sink,
    pacer: Pacer,
    running: HashSet<Pid>,
    /// Those of them that are not the main thread of their process.
    threads: HashSet<Pid>,
    /// Threads inside a system call.
    in_call: HashSet<Pid>,
    /// Threads inside a clone call, and whether it makes a thread.
    cloning: HashMap<Pid, bool>,
    /// Children that stopped before their creator did.
    held: HashMap<Pid, Stop>,
    /// New threads that have yet to reach their first stop.
    unborn: HashSet<Pid>,
    /// Threads older than the trace that have yet to reach theirs.
    unmet: HashSet<Pid>,
}

impl<Sink: FnMut(Event)> Tracer<Sink> {
    /// For `root`, which is seized and has yet to execute its command.
    pub fn launched(root: Pid, pace: Pace, sink: Sink) -> Self {
        Self {
            root,
            start: Instant::now(),
            sink,
            pacer: Pacer::new(pace),
            running: HashSet::from([root]),
            threads: HashSet::new(),
            in_call: HashSet::new(),
            cloning: HashMap::new(),
            held: HashMap::new(),
            unborn: HashSet::new(),
            unmet: HashSet::new(),
        }
    }

    /// For the process `root`, whose threads `seized` have been told to stop.
    pub fn attached(root: Pid, seized: HashSet<Pid>, sink: Sink) -> Self {
        Self { running: seized.clone(), unmet: seized, ..Self::launched(root, Pace::Free, sink) }
    }

    /// Hands events to the sink until the root process ends, and returns its status; or until
    /// `should_leave`, which is asked after each event and each signal handler.
    pub fn follow(mut self, should_leave: impl Fn() -> bool) -> Result<Option<ExitStatus>> {
        let mut stops = Stops::default();
        let ended = self.handle_all(&mut stops, should_leave);
        // Also after the root's end, since its descendants may live on.
        leave(&self.running - &self.in_call, stops);
        ended
    }

    fn handle_all(
        &mut self,
        stops: &mut Stops,
        should_leave: impl Fn() -> bool,
    ) -> Result<Option<ExitStatus>> {
        while !should_leave() || self.has_threads_to_meet() {
            let (tid, stop) = match stops.next() {
                Err(Errno::EINTR) => continue,
                // The main thread had ended before we came, and now the others have.
                Err(Errno::ECHILD) => break,
                next => next.context("cannot wait for the traced program")?,
            };
            match self.handle(tid, stop) {
                // A stopped thread can be killed at any time. The next wait reports that.
                Ok(()) | Err(Errno::ESRCH) => self.release_orphans(),
                Err(errno) => return Err(errno).context("cannot trace (this needs Linux 5.3)"),
            }
            if let Stop::Gone(status) = stop
                && tid == self.root
            {
                return Ok(Some(status));
            }
        }
        Ok(None)
    }

    /// Reading a large program's symbols can use up our patience. One that has stopped is met anyway.
    fn has_threads_to_meet(&self) -> bool {
        self.unmet.iter().any(|&tid| self.start.elapsed() < PATIENCE || has_stopped(tid))
    }

    fn handle(&mut self, tid: Pid, stop: Stop) -> nix::Result<()> {
        let is_first_stop = self.unmet.remove(&tid);
        if is_first_stop {
            self.meet(tid, stop)?;
        }
        let kind = match stop {
            Stop::Gone(_) => {
                self.forget(tid);
                EventKind::Ended
            }
            Stop::Exiting => EventKind::Exiting,
            Stop::Executed => {
                let caller = other_thread(tid)?.as_raw();
                self.forget(Pid::from_raw(caller));
                self.cloning.remove(&tid);
                self.running.insert(tid);
                EventKind::Executed { caller }
            }
            _ if !self.running.contains(&tid) => {
                self.held.insert(tid, stop);
                return Ok(());
            }
            Stop::Cloned => return self.cloned(tid, is_first_stop),
            Stop::Syscall => match self.syscall(tid)? {
                exit @ EventKind::Entered(Op::Other(Sysno::exit, _))
                    if self.threads.contains(&tid) =>
                {
                    return self.see_off(tid, exit);
                }
                kind => kind,
            },
            Stop::Suspended | Stop::Paused if self.unborn.remove(&tid) => EventKind::Born,
            Stop::Suspended => EventKind::Suspended,
            Stop::Paused => EventKind::Continued,
            Stop::Signal(_) => EventKind::Signalled(delivery(tid)?),
        };
        self.tell_and_resume(tid, stop, kind);
        Ok(())
    }

    fn tell(&mut self, tid: Pid, kind: EventKind) {
        (self.sink)(Event { at: self.start.elapsed(), tid: tid.as_raw(), kind });
    }

    fn tell_and_resume(&mut self, tid: Pid, stop: Stop, kind: EventKind) {
        self.tell(tid, kind.clone());
        self.pacer.resume(tid, stop, &kind);
    }

    /// The first stop of a thread that is older than the trace.
    fn meet(&mut self, tid: Pid, stop: Stop) -> nix::Result<()> {
        let Some(pid) = Fields::status(tid.as_raw()).and_then(|it| it.tid("Tgid")) else {
            return Ok(());
        };
        if pid != tid.as_raw() {
            self.threads.insert(tid);
        }
        self.tell(tid, EventKind::Found { pid });
        if stop == Stop::Paused { Stopped(tid).restart_interrupted_call() } else { Ok(()) }
    }

    fn syscall(&mut self, tid: Pid) -> nix::Result<EventKind> {
        Ok(match Syscall::of(tid)? {
            Syscall::Entry { number, args } => {
                self.in_call.insert(tid);
                let op = Op::read(number, args, &Stopped(tid));
                if let Op::Clone(request) = &op {
                    self.cloning.insert(tid, request.makes_thread());
                }
                EventKind::Entered(op)
            }
            Syscall::Exit(outcome) => {
                self.in_call.remove(&tid);
                self.cloning.remove(&tid);
                EventKind::Returned(outcome)
            }
            Syscall::Foreign => EventKind::Foreign,
        })
    }

    fn cloned(&mut self, creator: Pid, is_first_stop: bool) -> nix::Result<()> {
        let child = other_thread(creator)?;
        match self.cloning.remove(&creator) {
            Some(true) => {
                self.unborn.insert(child);
                self.threads.insert(child);
            }
            // The call began before we attached.
            None if is_first_stop => self.unmet.extend([child]),
            _ => {}
        }
        self.running.insert(child);
        self.tell_and_resume(creator, Stop::Cloned, EventKind::Cloned { child: child.as_raw() });
        self.held.remove(&child).map_or(Ok(()), |stop| self.handle(child, stop))
    }

    /// A thread that calls `exit` has nothing more to show. Letting go of it now saves two waits.
    fn see_off(&mut self, tid: Pid, exit: EventKind) -> nix::Result<()> {
        self.tell(tid, exit);
        self.tell(tid, EventKind::Exiting);
        ptrace::detach(tid, None)?;
        self.forget(tid);
        self.tell(tid, EventKind::Ended);
        self.pacer.pass_turn(tid);
        Ok(())
    }

    /// A creator that is killed inside its call never announces its child. Nor, yet, has one whose
    /// call began before we attached.
    fn release_orphans(&mut self) {
        if !self.held.is_empty() && self.cloning.is_empty() && self.unmet.is_empty() {
            for (child, stop) in self.held.drain() {
                self.running.insert(child);
                stop.resume(child);
            }
        }
    }

    fn forget(&mut self, tid: Pid) {
        self.running.remove(&tid);
        self.threads.remove(&tid);
        self.in_call.remove(&tid);
        self.cloning.remove(&tid);
        self.held.remove(&tid);
        self.unborn.remove(&tid);
        self.unmet.remove(&tid);
    }
}

fn has_stopped(tid: Pid) -> bool {
    Fields::status(tid.as_raw()).is_some_and(|status| status.word("State") == Some("t"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::thread;

    use super::*;

    #[test]
    fn a_slow_sink_misses_no_thread() {
        let sleepers = [(); 2].map(|()| Command::new("sleep").arg("60").spawn().unwrap());
        let tids = sleepers.each_ref().map(|it| Pid::from_raw(it.id() as i32));
        tids.iter().for_each(|&tid| seize(tid).and_then(|()| ptrace::interrupt(tid)).unwrap());
        while !tids.into_iter().all(has_stopped) {
            thread::yield_now();
        }
        let mut found = 0;
        let sink = |event: Event| {
            if matches!(event.kind, EventKind::Found { .. }) {
                found += 1;
                thread::sleep(if found == 1 { PATIENCE } else { Default::default() });
            }
        };
        Tracer::attached(tids[0], tids.into(), sink).follow(|| true).unwrap();
        sleepers.into_iter().for_each(|mut it| it.kill().unwrap());
        assert_eq!(found, 2);
    }
}
