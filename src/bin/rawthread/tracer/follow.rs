//! The tracer's loop.

use std::collections::{HashMap, HashSet};
use std::process::ExitStatus;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::inspect::{Stopped, thread_name};
use super::stop::{Stop, Stops, Syscall};
use crate::event::{CloneRequest, Event, EventKind, Op};

/// Follows `root`, which is attached, and all it starts, until it ends.
pub fn follow(root: Pid, sink: impl FnMut(Event)) -> Result<ExitStatus> {
    let mut tracer = Tracer {
        start: Instant::now(),
        sink,
        running: HashSet::from([root]),
        cloning: HashMap::new(),
        unannounced: HashMap::new(),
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

/// A clone stops both creator and child, in either order. The child is held until both have been
/// seen, so that it is inspected before it runs and its events follow its creator's.
struct Tracer<Sink> {
    start: Instant,
    sink: Sink,
    running: HashSet<Pid>,
    /// Threads inside a clone call.
    cloning: HashMap<Pid, CloneRequest>,
    /// Children that stopped before their creator did.
    unannounced: HashMap<Pid, Stop>,
    /// Children that have yet to stop, and their creators, which are held meanwhile.
    unborn: HashMap<Pid, Pid>,
}

impl<Sink: FnMut(Event)> Tracer<Sink> {
    fn handle(&mut self, tid: Pid, stop: Stop) -> nix::Result<()> {
        if let Some(creator) = self.unborn.remove(&tid) {
            self.announce(creator, tid);
        }
        let kind = match stop {
            Stop::Gone(_) => {
                self.forget(tid);
                Some(EventKind::Ended)
            }
            Stop::Exiting => thread_name(tid.as_raw()).map(EventKind::Named),
            _ if !self.running.contains(&tid) => {
                self.unannounced.insert(tid, stop);
                return Ok(());
            }
            Stop::Cloned => return self.cloned(tid),
            Stop::Syscall => Some(self.syscall(tid)?),
            Stop::Executed => {
                let caller = ptrace::getevent(tid)? as i32;
                self.forget(Pid::from_raw(caller));
                self.cloning.remove(&tid);
                self.running.insert(tid);
                Some(EventKind::Executed { caller })
            }
            Stop::Signal(_) | Stop::Suspended | Stop::Paused => None,
        };
        // The thread runs on while the model does its work.
        let at = self.start.elapsed();
        stop.resume(tid);
        if let Some(kind) = kind {
            (self.sink)(Event { at, tid: tid.as_raw(), kind });
        }
        Ok(())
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
        let child = Pid::from_raw(ptrace::getevent(creator)? as i32);
        if let Some(stop) = self.unannounced.remove(&child) {
            self.announce(creator, child);
            stop.resume(child);
        } else if self.running.contains(&child) || !Stopped(child).exists() {
            // It was taken for an orphan, or killed and reported already: no first stop will come.
            self.announce(creator, child);
        } else {
            self.unborn.insert(child, creator);
        }
        Ok(())
    }

    /// Reports a clone, and lets the creator go on.
    fn announce(&mut self, creator: Pid, child: Pid) {
        let request = self.cloning.remove(&creator).filter(CloneRequest::makes_thread);
        let first_instruction = request
            .and_then(|request| Stopped(child).first_instruction(&Stopped(creator), &request))
            .map(Box::new);
        self.running.insert(child);
        let kind = EventKind::Cloned { child: child.as_raw(), first_instruction };
        (self.sink)(Event { at: self.start.elapsed(), tid: creator.as_raw(), kind });
        Stop::Cloned.resume(creator);
    }

    /// A creator that is killed inside its call never announces its child.
    fn release_orphans(&mut self) {
        if self.cloning.is_empty() && !self.unannounced.is_empty() {
            for (child, stop) in self.unannounced.drain() {
                self.running.insert(child);
                stop.resume(child);
            }
        }
    }

    fn forget(&mut self, tid: Pid) {
        self.running.remove(&tid);
        self.cloning.remove(&tid);
        self.unannounced.remove(&tid);
    }
}
