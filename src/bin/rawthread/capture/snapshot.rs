//! One look at a running process. Only the threads that have to be held are ever traced.

use std::task::Poll;
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use super::attach::{DENIED, Target};
use super::event::Event;
use super::hold::{Held, Holder, look_at_all};
use super::observe::Observer;
use super::queue::try_wait;
use super::stop::Stop;
use crate::event::{Fact, Task};
use crate::target::Inspector;
use crate::target::proc::{Fields, ids_in};

/// The least time between the two readings of a thread's CPU time, which show how busy it is now.
/// The kernel counts in ticks of up to 10 ms.
const WINDOW: Duration = Duration::from_millis(100);

pub struct Snapshot {
    pub facts: Vec<Fact>,
    pub length: Duration,
    pub held: Held,
}

struct Visitor<'a>(Observer<'a>);

impl Target {
    pub fn snapshot(&self, inspector: &mut Inspector) -> Result<Snapshot> {
        let pid = self.pid;
        let is_alive = |&tid: &_| Fields::status(tid).and_then(|it| it.state()).is_some();
        let threads = || ids_in(format!("/proc/{pid}/task")).unwrap_or_default();
        let reader = threads().into_iter().find(is_alive);
        let reader = reader.with_context(|| format!("process {pid} has ended"))?;
        // The kernel asks as much for this file as for ptrace.
        if fs::read(format!("/proc/{reader}/syscall"))
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        {
            return Err(anyhow!(DENIED).context(format!("cannot read process {pid}")));
        }

        let mut observer = Observer::new(inspector);
        observer.prepare(Task { pid, tid: reader });
        let (start, threads) = (observer.length(), threads());
        ensure!(!threads.is_empty(), "process {pid} has ended");
        // Only the main thread stays listed after its end.
        for tid in threads.into_iter().filter(|&tid| tid != pid || tid == reader) {
            observer.observe(tid, Event::Found { pid });
        }
        observer.explore(pid);
        let mut visitor = Visitor(observer);
        let held = look_at_all(&mut visitor);
        let Visitor(mut observer) = visitor;
        thread::sleep((start + WINDOW).saturating_sub(observer.length()));
        observer.finish();
        Ok(Snapshot { length: observer.length(), facts: observer.facts().collect(), held })
    }
}

impl<'a> Holder<'a> for Visitor<'a> {
    fn observer(&mut self) -> &mut Observer<'a> {
        &mut self.0
    }

    fn halt(&mut self, tid: Pid) -> bool {
        ptrace::seize(tid, Options::empty()).and_then(|()| ptrace::interrupt(tid)).is_ok()
    }

    fn poll(&mut self, tid: Pid) -> Poll<Option<Stop>> {
        match try_wait(tid) {
            Ok(None) => Poll::Pending,
            Ok(Some((_, Stop::Gone(_)))) | Err(_) => Poll::Ready(None),
            Ok(Some((_, stop))) => Poll::Ready(Some(stop)),
        }
    }

    fn release(&mut self, tid: Pid, stop: Stop) {
        stop.detach(tid);
    }
}
