//! Meets each thread: as it is cloned, or as its process begins a program.

use super::depth::Depth;
use super::first_instruction;
use super::live::{Live, Unborn};
use super::process::Process;
use super::{Observer, Scene, layout, origin};
use crate::event::{
    Birth, Call, CloneFlags, CloneRequest, Gap, Maker, MemoryMap, Op, Origin, Part, Serial, Task,
    Tid, What,
};
use crate::target::Tracee;
use crate::target::control_block::ControlBlock;
use crate::target::maps::mappings;

impl Scene<'_> {
    /// Reads the thread that `request` is for, before it can run and change anything.
    pub(super) fn foresee(&mut self, request: &CloneRequest, is_watched: bool) {
        let Self { thread: creator, process, .. } = self;
        let registers = creator.registers().unwrap_or_default();
        let control_block = ControlBlock::of_new(request, creator);
        let origin = origin::of_new(request, control_block.as_ref(), &registers, creator);
        let is_ours = origin.maker == Some(Maker::Rawthread);
        let mut map = layout::of_new(request, control_block.as_ref(), &process.space);
        // The stand-in, which names the program's start routine, guards a stack as glibc does.
        let start = control_block.as_ref().and_then(|it| it.start_routine);
        map.has_zones = is_ours && !start.is_some_and(|it| origin::is_code(it, creator));
        let above = map.stack_mapping.as_ref().map(|it| request.stack_top..it.end);
        // Go, too, sets a thread pointer, but to two words of its own.
        let has_pointer = request.flags.contains(CloneFlags::CLONE_SETTLS) && request.tls != 0;
        let unborn = Unborn {
            creator_thread_pointer: registers.thread_pointer,
            has_thread_locals: has_pointer && (control_block.is_some() || is_ours),
            reuses_stack: process.has_had(&map),
        };
        // Only the calls that made it show the guard of a stack that the program brought.
        let is_supplied = control_block.as_ref().is_some_and(|it| it.is_supplied);
        let birth = Birth {
            is_watched: is_watched && !(is_supplied && process.space.has_gaps),
            name: creator.childs_full_name(),
            closed_above: above.map(|above| process.space.closed(&above)).unwrap_or_default(),
            reuses_stack: unborn.reuses_stack,
            ..birth_of(control_block.as_ref(), origin, map)
        };
        let has_full_name = birth.name.is_some();
        let live = Live { control_block, unborn: Some(unborn), has_full_name, ..Live::default() };
        self.live.child = Some(Box::new((birth, live)));
    }

    /// The thread is about to run its first instruction.
    pub(super) fn born(&mut self) {
        let Self { thread, live, process, log } = self;
        let Some(unborn) = live.unborn.take() else { return };
        let (libc, creator) = (live.control_block.as_ref(), unborn.creator_thread_pointer);
        let first =
            first_instruction::read(thread, libc.map(|it| it.libc), creator, live.map.tid_word);
        if let Some(first) = first {
            if unborn.has_thread_locals {
                layout::add_thread_locals(&mut live.map, &first, &process.space);
            }
            log.tell(live.serial, What::Prepared(Box::new((first, live.map.clone()))));
        }
        if let Some(stack) = live.map.find(Part::Stack) {
            live.depth =
                Depth::at_birth(stack, live.has_cached_stack(), unborn.reuses_stack, thread);
        }
    }
}

impl Observer<'_> {
    /// Thread `creator` has made the thread, or the process, `tid`.
    pub(super) fn cloned(&mut self, creator: Tid, tid: Tid, is_thread: bool) -> Option<()> {
        let Scene { thread, live: creator, process, log } = self.scene(creator)?;
        let task = Task { pid: if is_thread { creator.task.pid } else { tid }, tid };
        let (mut birth, mut live) = creator.child.take().map(|it| *it).unwrap_or_default();
        (birth.task, birth.creator) = (task, Some(creator.serial));
        birth.origin.program = process.program(&thread);
        live.creator = Some(creator.task);
        if is_thread {
            let call = creator.pending.as_ref().filter(|(call, _)| matches!(call.op, Op::Clone(_)));
            birth.clone = call.map(|(it, _)| Call { outcome: Some(Ok(tid as u64)), ..it.clone() });
            if birth.origin.created_at.is_empty() && thread.is_closed_to_us() {
                log.tell(creator.serial, What::Missed(Gap::Unreadable));
            }
        } else if let Some(stack) = creator.map.find(Part::Stack) {
            birth.map.add(Part::Stack, stack.clone());
        }
        let (creator, copy) = (creator.task.tid, (!is_thread).then(|| process.fork()));
        self.processes.extend(copy.map(|copy| (tid, copy)));
        live.place = birth.origin.is_pthread().then(|| self.places.add(&birth.origin));
        let child = self.add(birth, live);
        self.live.get_mut(&creator)?.pending.as_mut()?.1 = child;
        Some(())
    }

    /// Process `pid` runs a new program, as its thread `caller` asked.
    pub(super) fn executed(&mut self, pid: Tid, caller: Tid) {
        if caller != pid {
            self.end(caller);
        }
        self.inspector.forget(pid);
        let task = Task { pid, tid: pid };
        let thread = Tracee { task, inspect: self.inspector };
        let mut process = Process::default();
        let (program, map) = (process.program(&thread), layout::of_main(&mappings(pid), &thread));
        process.alive.insert(pid);
        self.processes.insert(pid, process);
        match self.live.remove(&pid) {
            Some(Live { serial, .. }) => {
                self.log.tell(serial, What::Executed { program, map: Box::new(map.clone()) });
                self.live.insert(pid, Live { serial, task, map, ..Live::default() });
            }
            None => {
                let origin = Origin { program, ..Origin::default() };
                self.add(Birth { task, origin, map, ..Birth::default() }, Live::default());
                self.live[&pid].tell_cpu_time(&mut self.log);
            }
        }
    }

    pub(super) fn add(&mut self, birth: Birth, live: Live) -> Option<Serial> {
        let (task, maker, map) = (birth.task, birth.origin.maker, birth.map.clone());
        let process = self.processes.get_mut(&task.pid)?;
        let serial = self.log.begin(birth);
        process.alive.insert(task.tid);
        process.add(serial, &map);
        self.live.insert(task.tid, Live { serial, task, maker, map, ..live });
        Some(serial)
    }
}

pub fn birth_of(control_block: Option<&ControlBlock>, origin: Origin, map: MemoryMap) -> Birth {
    Birth {
        libc: control_block.map(|it| it.libc),
        has_supplied_stack: origin.is_pthread() && control_block.is_some_and(|it| it.is_supplied),
        origin,
        map,
        ..Birth::default()
    }
}
