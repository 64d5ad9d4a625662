//! Turns what traced threads do into facts, by reading each while it is stopped.
//!
//! Most of what a report says is in no system call. The start routine and the fate are in the libc's
//! control block, the place of creation is on the creator's stack, and the depth is in the page
//! tables. Each is there only for a while, so this module keeps enough of each thread and process to
//! know when to look.

mod attempts;
mod birth;
mod calls;
mod crash;
mod depth;
mod first_instruction;
mod layout;
mod live;
mod log;
mod old;
mod origin;
mod places;
pub mod position;
mod process;
mod refusal;
mod small_stack;
mod space;
mod unjoined;
mod whereabouts;

use std::collections::HashMap;
use std::time::Duration;
use std::{mem, vec};

use syscalls::Sysno;

use self::live::Live;
use self::log::Log;
use self::places::Places;
use self::process::Process;
use self::whereabouts::Locator;
use super::event::Event;
use crate::event::{Call, Crash, Fact, Gap, Op, Part, Task, Tid, What};
use crate::target::control_block::ControlBlock;
use crate::target::maps::{Mapping, mappings};
use crate::target::{Inspector, Tracee};

pub struct Observer<'a> {
    pub inspector: &'a mut Inspector,
    live: HashMap<Tid, Live>,
    processes: HashMap<Tid, Process>,
    places: Places,
    /// Those of a process that we have come to, by the id that each one's thread knows itself by.
    old_blocks: HashMap<Tid, ControlBlock>,
    log: Log,
    locator: Option<Locator>,
}

/// One thread, with all that is kept of it.
struct Scene<'a> {
    thread: Tracee<'a>,
    live: &'a mut Live,
    process: &'a mut Process,
    log: &'a mut Log,
}

impl<'a> Observer<'a> {
    pub fn new(inspector: &'a mut Inspector) -> Self {
        Self {
            inspector,
            live: HashMap::new(),
            processes: HashMap::new(),
            places: Places::default(),
            old_blocks: HashMap::new(),
            log: Log::new(),
            locator: None,
        }
    }

    pub fn locate_calls(&mut self) {
        self.locator = Some(Locator::default());
    }

    /// What has been found since this was last called.
    pub fn facts(&mut self) -> vec::Drain<'_, Fact> {
        self.log.drain()
    }

    /// A thread that is not known, such as a command before its `exec`, is passed over.
    pub fn observe(&mut self, tid: Tid, event: Event) -> Option<()> {
        self.log.tick();
        if let Some(mut scene) = self.scene(tid) {
            scene.check_attempts(&event);
        }
        match event {
            Event::Entered(op) if self.locator.is_some() => {
                let frames = self.scene(tid)?.thread.whole_stack();
                self.scene(tid)?.enter(op, true);
                let live = self.live.get(&tid)?;
                let thread = Tracee { task: live.task, inspect: self.inspector };
                self.log.tell(live.serial, self.locator.as_mut()?.locate(thread, live, frames));
            }
            Event::Entered(op) => self.scene(tid)?.enter(op, true),
            Event::CaughtIn(op) => self.scene(tid)?.enter(op, false),
            Event::Returned(outcome) => self.scene(tid)?.returned(outcome),
            Event::Cloned { child, is_thread } => self.cloned(tid, child, is_thread)?,
            Event::Born => self.scene(tid)?.born(),
            Event::Found { pid } => self.found(Task { pid, tid })?,
            Event::Executed { caller } => self.executed(tid, caller),
            Event::Foreign => self.missed(tid, Gap::Foreign)?,
            Event::Signalled(delivery) => {
                let mut scene = self.scene(tid)?;
                let Scene { thread, live, log, .. } = &mut scene;
                let stack = live.map.find(Part::Stack).filter(|_| !live.is_main());
                let crash = live.handled.deliver(log.now, delivery, stack, thread)?;
                scene.crashed(crash);
            }
            Event::Unwatched => {
                self.sample_stack(tid);
                let Scene { live, process, log, .. } = self.scene(tid)?;
                (live.was_unwatched, live.is_measured, live.pending) = (true, false, None);
                process.space.lose_track();
                log.tell(live.serial, What::Unwatched);
            }
            Event::Paused => {}
            Event::Exiting => self.exiting(tid)?,
            Event::Ended => {
                self.end(tid);
                // A main thread is reported after all the others.
                self.processes.remove(&tid).map(|_| self.inspector.forget(tid))?;
            }
        }
        Some(())
    }

    pub fn missed(&mut self, tid: Tid, gap: Gap) -> Option<()> {
        self.log.tell(self.live.get(&tid)?.serial, What::Missed(gap));
        Some(())
    }

    /// Looks at a thread that runs unwatched, since it may give its stack back unseen.
    pub fn sample_stack(&mut self, tid: Tid) -> Option<()> {
        let Scene { mut thread, live, .. } = self.scene(tid)?;
        (live.has_cached_stack() && live.unborn.is_none()).then(|| live.measure(&mut thread))
    }

    /// Looks at the ended threads of its process, since it may join them unseen.
    pub fn sample_fates(&mut self, tid: Tid) -> Option<()> {
        let Scene { mut thread, process, log, .. } = self.scene(tid)?;
        log.tick();
        process.unjoined.sample(&mut thread, log);
        Some(())
    }

    /// Whether the new thread `tid` is so like many before it that its calls would tell nothing.
    pub fn is_one_of_many(&self, tid: Tid) -> bool {
        let place = self.live.get(&tid).and_then(|live| live.place);
        place.is_some_and(|place| self.places.is_one_of_many(place))
    }

    /// The thread most likely to join `tid`: its creator, or else the main thread.
    pub fn likely_joiner(&self, tid: Tid) -> Option<Tid> {
        let live = self.live.get(&tid)?;
        Some(live.creator.map_or(live.task.pid, |creator| creator.tid))
    }

    /// Thread `tid` is ending while another sleeps in `call`.
    pub fn ends_during(&mut self, tid: Tid, call: &Op) -> Option<()> {
        let (live, Op::Futex(futex)) = (self.live.get(&tid)?, call) else { return None };
        let is_join = futex.waits() && !futex.has_timeout && live.map.join_word == Some(futex.word);
        let is_sure = !(live.is_pthread() && futex.may_be_detach());
        (is_join && is_sure).then(|| self.log.tell(live.serial, What::Joined))
    }

    /// Whether the kernel has begun to kill the threads of process `pid`.
    pub fn is_dying(&self, pid: Tid) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.died.is_some())
    }

    /// How long the trace has lasted.
    pub fn length(&mut self) -> Duration {
        self.log.tick()
    }

    /// Takes stock of what outlives the trace.
    pub fn finish(&mut self) {
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.reader(pid).and_then(|tid| self.survey(tid, false));
        }
        for tid in Vec::from_iter(self.live.keys().copied()) {
            if let Some(mut scene) = self.scene(tid) {
                scene.log.tick();
                scene.finish_attempts();
                let Scene { mut thread, live, log, .. } = scene;
                live.is_measured = false;
                live.take_stock(&mut thread, log);
                if let Some((call, about)) = live.pending.take() {
                    log.tell(live.serial, What::Called { call, about });
                }
            }
        }
    }

    fn scene(&mut self, tid: Tid) -> Option<Scene<'_>> {
        let live = self.live.get_mut(&tid)?;
        Some(Scene {
            thread: Tracee { task: live.task, inspect: self.inspector },
            process: self.processes.get_mut(&live.task.pid)?,
            live,
            log: &mut self.log,
        })
    }

    /// A thread through which process `pid` can be read. One that has ended has no memory.
    fn reader(&mut self, pid: Tid) -> Option<Tid> {
        let mut threads = self.processes.get(&pid)?.alive.iter().copied();
        threads.find(|&tid| {
            Tracee { task: Task { pid, tid }, inspect: self.inspector }.program().is_some()
        })
    }

    /// Reads what can be known of thread `tid`'s whole process only at the last moment.
    fn survey(&mut self, tid: Tid, process_ends: bool) -> Option<()> {
        let Scene { mut thread, process, log, .. } = self.scene(tid)?;
        let pid = thread.task.pid;
        process.unjoined.survey(process_ends, &mut thread, log);
        let has_threads = process.alive.iter().any(|&tid| tid != pid);
        (process.space.has_gaps && has_threads).then(|| self.find_zones(pid, &mappings(tid)))?
    }

    /// Finds what the living threads of process `pid` have closed of their own stacks.
    fn find_zones(&mut self, pid: Tid, mappings: &[Mapping]) -> Option<()> {
        let by_hotspot = mappings.iter().any(|mapping| mapping.path.ends_with("libjvm.so"));
        for live in self.processes.get(&pid)?.alive.iter().filter_map(|tid| self.live.get(tid)) {
            if let Some(zones) =
                live.map.find(Part::Stack).and_then(|it| layout::zones(it, mappings))
            {
                self.log.tell(live.serial, What::Guarded { zones, by_hotspot });
            }
        }
        Some(())
    }

    /// The last look at a thread, and with the last thread at its process's memory.
    fn exiting(&mut self, tid: Tid) -> Option<()> {
        let Scene { mut thread, live, process, log } = self.scene(tid)?;
        live.take_stock(&mut thread, log);
        let (pid, is_early_main) = (live.task.pid, live.is_main() && live.has_exited);
        let is_first_killed = !live.has_exited && process.died.is_none();
        if is_first_killed {
            process.died = Some(log.now);
        }
        // The thread that ends the process is simply in `exit`, as is the only one of most programs.
        let is_ending_it =
            matches!(live.pending, Some((Call { op: Op::Other(Sysno::exit_group, _), .. }, _)));
        let (is_killed, is_last) = (!live.has_exited && !is_ending_it, process.alive.len() == 1);
        if is_first_killed || is_last {
            self.survey(tid, true);
        }
        if is_killed {
            self.scene(tid)?.look_at_killed();
        }
        self.processes.get_mut(&pid)?.alive.remove(&tid);
        // The kernel would not tell of its end before the others'.
        if is_early_main {
            self.end(tid);
        }
        Some(())
    }

    fn end(&mut self, tid: Tid) {
        let Some(live) = self.live.remove(&tid) else { return };
        let mut at = self.log.now;
        if let Some(process) = self.processes.get_mut(&live.task.pid) {
            process.alive.remove(&tid);
            // Our look at each killed thread is no part of its life.
            at = process.died.filter(|_| !live.has_exited).unwrap_or(at);
        }
        if let Some(place) = live.place {
            self.places.end(place, live.depth.used(false).map(|used| used.bytes));
        }
        if let Some((call, about)) = live.pending {
            self.log.tell(live.serial, What::Called { call, about });
        }
        self.log.tell_at(at, live.serial, What::Ended { by_itself: live.has_exited });
    }
}

impl Scene<'_> {
    /// Only a process's first crash counts: the others may follow from it.
    fn crashed(&mut self, crash: Crash) {
        if !mem::replace(&mut self.process.has_crashed, true) {
            self.log.tell(self.live.serial, What::Crashed(Box::new(crash)));
        }
    }
}
