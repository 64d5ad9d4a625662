//! Finds where each living thread is, and disturbs it as little as that allows.
//!
//! Of a sleeping thread the kernel shows the call, the instruction and the stack pointer, and that is
//! mostly enough. A thread has to be held only if it runs, if its frames need another register, or
//! if it waits for another thread: a deadlock must be seen at one moment to be one.

use syscalls::Sysno;

use super::{Observer, Scene};
use crate::capture::stop::can_be_woken;
use crate::event::{State, Tid, What};
use crate::target::Sighting;
use crate::target::proc::{Fields, Runs, Sleep};

/// A thread that has to be held.
pub struct Wanted {
    pub tid: Tid,
    own_tid: Tid,
    /// What could be seen without that, in case it cannot be.
    best: Sighting,
}

impl Observer<'_> {
    /// Tells of each thread that can be read as it sleeps, and returns the others. Those that run
    /// come last, since they have the most to lose by being held.
    pub fn glance_at_all(&mut self) -> Vec<Wanted> {
        let alive = self.processes.values().flat_map(|process| &process.alive);
        let mut wanted: Vec<_> =
            Vec::from_iter(alive.copied()).into_iter().filter_map(|tid| self.glance(tid)).collect();
        wanted.sort_by_key(|it| it.best.state == State::Running);
        wanted
    }

    fn glance(&mut self, tid: Tid) -> Option<Wanted> {
        let Scene { mut thread, .. } = self.scene(tid)?;
        let (runs, status) = (Runs::of(tid), Fields::status(tid)?);
        let (state, own_tid) = (status.state()?, status.own_tid()?);
        let sleep = Sleep::of(tid).filter(|_| state != State::Running);
        let call = sleep.and_then(|sleep| sleep.call);
        let best = thread.sight(own_tid, state, call, sleep.map(|sleep| sleep.registers));
        let is_enough = match state {
            // It could not be stopped.
            State::Uninterruptible => true,
            State::Sleeping if runs.is_some() && runs == Runs::of(tid) => {
                best.is_whole && !best.waits_for_thread()
                    || call.is_some_and(|(call, _)| !can_be_woken(call))
            }
            _ => false,
        };
        let wanted = Wanted { tid, own_tid, best };
        if is_enough { self.settle(wanted).and(None) } else { Some(wanted) }
    }

    /// Reads a thread that is held. It `is_suspended` if its process was stopped anyway.
    pub fn look_closely(&mut self, wanted: &mut Wanted, is_suspended: bool) -> Option<()> {
        wanted.best = self.scene(wanted.tid)?.sight_stopped(wanted.own_tid)?;
        if is_suspended {
            wanted.best.state = State::Stopped;
        }
        Some(())
    }

    /// Tells what has been seen of the thread, which need not be held any more.
    pub fn settle(&mut self, Wanted { tid, best, .. }: Wanted) -> Option<()> {
        self.scene(tid)?.tell_position(best);
        Some(())
    }
}

impl Scene<'_> {
    /// The thread is being killed with its process, and still has its registers and its memory.
    pub(super) fn look_at_killed(&mut self) -> Option<()> {
        let sighting = self.sight_stopped(self.thread.own_tid())?;
        self.tell_position(sighting);
        Some(())
    }

    fn sight_stopped(&mut self, own_tid: Tid) -> Option<Sighting> {
        let (registers, call) = (self.thread.registers()?, self.thread.interrupted_call());
        let call = call.and_then(|(number, args)| Some((Sysno::new(number as usize)?, args)));
        let state = if call.is_some() { State::Sleeping } else { State::Running };
        Some(self.thread.sight(own_tid, state, call, Some(registers)))
    }

    fn tell_position(&mut self, sighting: Sighting) {
        let position = sighting.named(self.thread.inspect);
        self.log.tell(self.live.serial, What::Stood(Box::new(position)));
    }
}
