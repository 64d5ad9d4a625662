//! Meets each thread: as it is cloned, as its process begins a program, or as we attach.

use std::collections::HashSet;

use super::depth::Depth;
use super::first_instruction::{self, tls_blocks};
use super::live::{Live, Unborn};
use super::process::Process;
use super::{Observer, Scene, layout, origin};
use crate::event::{
    Birth, Call, CloneFlags, CloneRequest, Gap, Maker, MemoryMap, Op, Origin, Part, Task, Tid, What,
};
use crate::target::Tracee;
use crate::target::control_block::ControlBlock;
use crate::target::maps::{Mapping, mappings};

impl Scene<'_> {
    /// Reads the thread that `request` is for, before it can run and change anything.
    pub(super) fn foresee(&mut self, request: &CloneRequest, is_watched: bool) {
        let Self { thread: creator, process, .. } = self;
        let registers = creator.registers().unwrap_or_default();
        let control_block = ControlBlock::of_new(request, creator);
        let origin = origin::of_new(request, control_block.as_ref(), &registers, creator);
        let is_ours = origin.maker == Some(Maker::Rawthread);
        let mut map = layout::of_new(request, control_block.as_ref(), &process.space);
        map.has_zones = is_ours;
        let above = map.stack_mapping.as_ref().map(|it| request.stack_top..it.end);
        // Go, too, sets a thread pointer, but to two words of its own.
        let has_pointer = request.flags.contains(CloneFlags::CLONE_SETTLS) && request.tls != 0;
        let unborn = Unborn {
            creator_thread_pointer: registers.thread_pointer,
            has_thread_locals: has_pointer && (control_block.is_some() || is_ours),
            reuses_stack: process.has_had(&map),
        };
        let birth = Birth {
            is_watched,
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
            }
        }
    }

    /// The thread is older than the trace.
    pub(super) fn found(&mut self, task: Task) -> Option<()> {
        let thread = &mut Tracee { task, inspect: self.inspector };
        let registers = thread.registers().unwrap_or_default();
        let (pointer, stack) = (registers.thread_pointer, registers.stack_pointer);
        let control_block = (task.tid != task.pid)
            .then(|| ControlBlock::of_running(task.tid, pointer, stack, thread))
            .flatten();
        let (origin, map) = match &control_block {
            Some(control_block) => {
                let blocks = tls_blocks(control_block.libc, pointer, thread).unwrap_or_default();
                let map = layout::of_old(control_block, &blocks);
                (origin::of_old(control_block, &map, thread), map)
            }
            None if task.tid == task.pid => {
                (Origin::default(), layout::of_main(&mappings(task.tid), thread))
            }
            None => (origin::of_other(registers.instruction, thread), MemoryMap::default()),
        };
        let program = self.processes.entry(task.pid).or_default().program(thread);
        let birth = birth_of(control_block.as_ref(), Origin { program, ..origin }, map);
        let birth = Birth { task, name: thread.full_name(), ..birth };
        let live = Live { control_block, has_full_name: birth.name.is_some(), ..Live::default() };
        let name = birth.name.clone().or_else(|| thread.name());
        self.add(Birth { name, ..birth }, live);
        Some(())
    }

    /// All threads of process `pid`, to which we have attached, are found. What is left to find takes
    /// a list of its mappings: the zones that they closed, and the threads that have ended.
    pub fn explore(&mut self, pid: Tid) -> Option<()> {
        self.log.tick();
        let tid = self.reader(pid)?;
        let mappings = mappings(tid);
        self.find_zones(pid, &mappings);
        let known = self.live.values().filter(|live| live.task.pid == pid);
        let known: Vec<_> = known.filter_map(|live| live.control_block.clone()).collect();
        let Scene { mut thread, process, log, .. } = self.scene(tid)?;
        for control_block in unjoined(known, &mappings, &mut thread) {
            if process.awaited(control_block.join_word()).is_some() {
                continue;
            }
            let map = layout::of_old(&control_block, &[]);
            let origin = origin::of_old(&control_block, &map, &mut thread);
            let origin = Origin { program: process.program(&thread), ..origin };
            let birth = birth_of(Some(&control_block), origin, map.clone());
            let serial = log.begin(Birth { task: Task { pid, tid: 0 }, ..birth });
            log.tell(serial, What::Ended { by_itself: true });
            process.add(serial, &map);
            process.unjoined.add(serial, 0, control_block);
        }
        Some(())
    }

    fn add(&mut self, birth: Birth, live: Live) -> Option<usize> {
        let (task, maker, map) = (birth.task, birth.origin.maker, birth.map.clone());
        let process = self.processes.get_mut(&task.pid)?;
        let serial = self.log.begin(birth);
        process.alive.insert(task.tid);
        process.add(serial, &map);
        self.live.insert(task.tid, Live { serial, task, maker, map, ..live });
        Some(serial)
    }
}

fn birth_of(control_block: Option<&ControlBlock>, origin: Origin, map: MemoryMap) -> Birth {
    Birth {
        libc: control_block.map(|it| it.libc),
        has_supplied_stack: origin.is_pthread() && control_block.is_some_and(|it| it.is_supplied),
        origin,
        map,
        ..Birth::default()
    }
}

/// The control blocks of threads that have ended and wait for a join, from high addresses to low.
///
/// Each lies at the top of its stack. Where the kernel has merged that with another mapping, it is
/// reached from its neighbour above, or through glibc's list from one that is `known`.
fn unjoined(
    mut known: Vec<ControlBlock>,
    mappings: &[Mapping],
    reader: &mut Tracee,
) -> Vec<ControlBlock> {
    let is_anonymous = |mapping: &&Mapping| mapping.is_writable && !mapping.path.starts_with('/');
    for mapping in mappings.iter().filter(is_anonymous) {
        let mut end = mapping.span.end;
        while let Some(found) = reader.control_block_below(mapping.span.start..end) {
            end = found.stack_block.as_ref().map_or(0, |block| block.start).min(found.address());
            known.push(found);
        }
    }
    let (mut seen, mut waiting) = (HashSet::new(), Vec::new());
    while let Some(control_block) = known.pop() {
        if seen.insert(control_block.tid_field) {
            known.extend(control_block.next(reader));
            waiting.extend(control_block.awaits_join(reader).then_some(control_block));
        }
    }
    waiting.sort_by_key(|it| std::cmp::Reverse(it.tid_field));
    waiting
}
