//! Keeps an eye on the threads that run unwatched, and watches them again when there is a reason.

use std::time::{Duration, Instant};

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::{Traced, Tracer};
use crate::capture::leave::PATIENCE;
use crate::capture::stop::{Stop, is_safe_to_wake};
use crate::capture::watch::AROUND_A_THREAD;
use crate::event::{Gap, Op, Tid};
use crate::target::limits::Risk;
use crate::target::proc::sleeping_call;
use crate::target::stopped::Stopped;

/// The shortest time between two rounds.
const ROUND: Duration = Duration::from_millis(10);

/// How many times longer than a round the pause after it is. A server that keeps every CPU busy
/// loses several times what a round takes, since its other threads wait for the one that gave way.
const PAUSE_PER_ROUND: u32 = 150;

impl Tracer<'_> {
    /// A thread that sleeps as another ends may be waiting for it, and will then free its stack.
    pub(super) fn watch_joiner(&mut self, ending: Pid) -> Option<()> {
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

    /// Looks at some of the threads that run unwatched.
    pub(super) fn go_round(&mut self) {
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
        self.next_round =
            Instant::now() + (PAUSE_PER_ROUND * start.elapsed()).clamp(ROUND, 50 * ROUND);
    }

    /// Watches the threads of process `pid` again if it has come near a limit. `tid` is one of them.
    pub(super) fn check_limits(&mut self, pid: Tid, tid: Pid) {
        if self.watch.read_risk(pid, tid) != Some(Risk::NearLimit) {
            return;
        }
        self.observer.missed(tid.as_raw(), Gap::NearLimit);
        for tid in self.watch.unwatched_of(pid) {
            if sleeping_call(tid.as_raw()).is_none_or(|(call, _)| is_safe_to_wake(call)) {
                self.interrupt(tid, AROUND_A_THREAD);
            }
        }
    }

    /// Makes a thread stop, and watches it from there.
    pub(super) fn interrupt(&mut self, tid: Pid, budget: u32) {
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
}
