//! What is kept of a thread while it lives, so that it can be read at the right moments.

use super::attempts::Attempts;
use super::crash::Handled;
use super::depth::Depth;
use super::log::Log;
use super::places::Place;
use super::refusal::Mapped;
use crate::event::{Birth, Call, Maker, MemoryMap, Part, Serial, Task, What};
use crate::target::Tracee;
use crate::target::control_block::ControlBlock;
use crate::target::proc::Runs;

#[derive(Debug, Default)]
pub struct Live {
    pub serial: Serial,
    pub task: Task,
    /// The thread that made it, if we saw that.
    pub creator: Option<Task>,
    pub maker: Option<Maker>,
    /// Where it was made, if it is a pthread and we saw that.
    pub place: Option<Place>,
    pub control_block: Option<ControlBlock>,
    pub map: MemoryMap,
    pub depth: Depth,
    /// What is needed at its first instruction, until then.
    pub unborn: Option<Unborn>,
    /// The call in progress, and the thread that it makes, awaits or frees.
    pub pending: Option<(Call, Option<Serial>)>,
    /// The thread that it is cloning, as read before that could run.
    pub child: Option<Box<(Birth, Live)>>,
    pub just_mapped: Option<Mapped>,
    pub handled: Handled,
    pub attempts: Attempts,
    /// Whether it has ever run with its calls not followed.
    pub was_unwatched: bool,
    /// Whether it was measured as it gave its stack back, and has done nothing else since.
    pub is_measured: bool,
    /// Whether its name was read from Java or Python, and so is better than the kernel's.
    pub has_full_name: bool,
    /// Whether it has called `exit`.
    pub has_exited: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Unborn {
    pub creator_thread_pointer: u64,
    pub has_thread_locals: bool,
    pub reuses_stack: bool,
}

impl Live {
    pub fn is_main(&self) -> bool {
        self.task.tid == self.task.pid
    }

    pub fn is_pthread(&self) -> bool {
        matches!(self.maker, Some(Maker::Glibc | Maker::Musl))
    }

    /// Whether its stack came from its maker's cache, and goes back there.
    pub fn has_cached_stack(&self) -> bool {
        let is_supplied = self.control_block.as_ref().is_some_and(|it| it.is_supplied);
        self.maker.is_some() && !(self.is_pthread() && is_supplied)
    }

    pub fn measure(&mut self, thread: &mut Tracee) {
        if let Some(stack) = self.map.find(Part::Stack) {
            self.depth.measure(stack, thread);
        }
    }

    /// Java and Python forget a thread before it exits, so their name for it is read earlier too.
    pub fn tell_full_name(&mut self, thread: &mut Tracee, log: &mut Log) {
        if let Some(name) = thread.full_name() {
            self.has_full_name = true;
            log.tell(self.serial, What::Named(name));
        }
    }

    pub fn tell_cpu_time(&self, log: &mut Log) {
        if let Some(runs) = Runs::of(self.task.tid) {
            log.tell(self.serial, What::Ran(runs.time));
        }
    }

    /// Tells its CPU time, its name and its depth, at what may be the last chance.
    pub fn take_stock(&mut self, thread: &mut Tracee, log: &mut Log) {
        self.tell_cpu_time(log);
        self.tell_full_name(thread, log);
        if let Some(name) = (!self.has_full_name).then(|| thread.name()).flatten() {
            log.tell(self.serial, What::Named(name));
        }
        if !self.is_measured {
            self.measure(thread);
        }
        // musl leaves a joinable thread's stack as it is.
        let is_kept = self.maker == Some(Maker::Musl) && self.is_joinable(thread);
        let gives_back = self.has_exited && self.has_cached_stack() && !is_kept;
        let is_trimmed = gives_back && self.was_unwatched && !self.is_measured;
        if let Some(used) = self.depth.used(is_trimmed) {
            log.tell(self.serial, What::Used(used));
        }
    }

    /// Of a pthread that is making its `exit` call. A detached one may have unmapped itself.
    pub fn is_joinable(&self, thread: &Tracee) -> bool {
        let is_detached =
            |it: &ControlBlock| it.exits_detached(thread) || thread.faults_at(it.tid_field);
        self.control_block.as_ref().is_some_and(|it| !is_detached(it))
    }
}
