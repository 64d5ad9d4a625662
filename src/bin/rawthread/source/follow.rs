//! The tracer's loop.

use std::collections::{HashMap, HashSet};
use std::process::ExitStatus;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;
use syscalls::Sysno;

use super::inspect::{Creator, Stopped, thread_name};
use super::queue::Stops;
use super::stop::{Stop, Syscall, other_thread};
use crate::event::{CloneRequest, Event, EventKind, Op};

/// Follows `root`, which is attached, and all it starts, until it ends.
pub fn follow(root: Pid, sink: impl FnMut(Event)) -> Result<ExitStatus> {
    let mut tracer = Tracer {
        start: Instant::now(),
        sink,
        running: HashSet::from([root]),
        cloning: HashMap::new(),
        threads: HashSet::new(),
        held: HashMap::new(),
        unborn: HashMap::new(),
    };
    let mut stops = Stops::default();
    loop {
        let (tid, stop) = stops.next().context("cannot wait for the traced program")?;
        match tracer.handle(tid, stop) {
            // A stopped thread can be killed at any time. The next wait reports that.
            Ok(()) | Err(Errno::ESRCH) => tracer.release_orphans(),
            Err(errno) => return Err(errno).context("cannot trace (this needs Linux 5.3)"),
        }
        if let Stop::Gone(status) = stop
            && tid == root
        {
            return Ok(status);
        }
    }
}

/// A clone stops both creator and child, in either order. A child that is first is held, so that its
/// events follow its creator's.
struct Tracer<Sink> {
    start: Instant,
    sink: Sink,
    running: HashSet<Pid>,
    /// Those of them that are not the main thread of their process.
    threads: HashSet<Pid>,
    /// Threads inside a clone call.
    cloning: HashMap<Pid, CloneRequest>,
    /// Children that stopped before their creator did.
    held: HashMap<Pid, Stop>,
    /// Threads that have yet to reach their first stop.
    unborn: HashMap<Pid, Creator>,
}

impl<Sink: FnMut(Event)> Tracer<Sink> {
    fn handle(&mut self, tid: Pid, stop: Stop) -> nix::Result<()> {
        let kind = match stop {
            Stop::Gone(_) => {
                self.forget(tid);
                Some(EventKind::Ended)
            }
            Stop::Exiting => thread_name(tid.as_raw()).map(EventKind::Named),
            _ if !self.running.contains(&tid) => {
                self.held.insert(tid, stop);
                return Ok(());
            }
            Stop::Cloned => return self.cloned(tid),
            Stop::Syscall => match self.syscall(tid)? {
                exit @ EventKind::Entered(Op::Other(Sysno::exit, _))
                    if self.threads.contains(&tid) =>
                {
                    return self.see_off(tid, exit);
                }
                kind => Some(kind),
            },
            Stop::Executed => {
                let caller = other_thread(tid)?.as_raw();
                self.forget(Pid::from_raw(caller));
                self.cloning.remove(&tid);
                self.running.insert(tid);
                Some(EventKind::Executed { caller })
            }
            Stop::Suspended | Stop::Paused => {
                let found =
                    self.unborn.remove(&tid).and_then(|by| Stopped(tid).first_instruction(&by));
                Some(match found {
                    Some(first) => EventKind::Born(first),
                    None if stop == Stop::Suspended => EventKind::Suspended,
                    None => EventKind::Continued,
                })
            }
            Stop::Signal(_) => None,
        };
        self.resume(tid, stop, kind);
        Ok(())
    }

    /// The thread runs on while the model does its work.
    fn resume(&mut self, tid: Pid, stop: Stop, kind: Option<EventKind>) {
        let at = self.start.elapsed();
        stop.resume(tid);
        if let Some(kind) = kind {
            (self.sink)(Event { at, tid: tid.as_raw(), kind });
        }
    }

    fn syscall(&mut self, tid: Pid) -> nix::Result<EventKind> {
        Ok(match Syscall::of(tid)? {
            Syscall::Entry { number, args } => {
                let op = Op::read(number, args, &Stopped(tid));
                if let Op::Clone(request) = &op {
                    self.cloning.insert(tid, request.clone());
                }
                EventKind::Entered(op)
            }
            Syscall::Exit(outcome) => {
                self.cloning.remove(&tid);
                EventKind::Returned(outcome)
            }
            Syscall::Foreign => EventKind::Foreign,
        })
    }

    fn cloned(&mut self, creator: Pid) -> nix::Result<()> {
        let child = other_thread(creator)?;
        if let Some(request) = self.cloning.remove(&creator).filter(CloneRequest::makes_thread) {
            self.unborn.extend(Stopped(creator).as_creator(&request).map(|by| (child, by)));
            self.threads.insert(child);
        }
        self.running.insert(child);
        self.resume(creator, Stop::Cloned, Some(EventKind::Cloned { child: child.as_raw() }));
        self.held.remove(&child).map_or(Ok(()), |stop| self.handle(child, stop))
    }

    /// A thread that calls `exit` has nothing more to show. Letting go of it now saves two waits.
    fn see_off(&mut self, tid: Pid, exit: EventKind) -> nix::Result<()> {
        let (at, name) = (self.start.elapsed(), thread_name(tid.as_raw()));
        ptrace::detach(tid, None)?;
        self.forget(tid);
        for kind in
            [Some(exit), name.map(EventKind::Named), Some(EventKind::Ended)].into_iter().flatten()
        {
            (self.sink)(Event { at, tid: tid.as_raw(), kind });
        }
        Ok(())
    }

    /// A creator that is killed inside its call never announces its child.
    fn release_orphans(&mut self) {
        if self.cloning.is_empty() && !self.held.is_empty() {
            for (child, stop) in self.held.drain() {
                self.running.insert(child);
                stop.resume(child);
            }
        }
    }

    fn forget(&mut self, tid: Pid) {
        self.running.remove(&tid);
        self.threads.remove(&tid);
        self.cloning.remove(&tid);
        self.held.remove(&tid);
        self.unborn.remove(&tid);
    }
}
