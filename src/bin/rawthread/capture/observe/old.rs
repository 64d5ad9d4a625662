//! Meets the threads of a process that we attach to, those that have ended included.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::birth::birth_of;
use super::first_instruction::tls_blocks;
use super::live::Live;
use super::{Observer, Scene, layout, origin};
use crate::event::{Birth, MemoryMap, Origin, Task, Tid, What};
use crate::target::Tracee;
use crate::target::control_block::ControlBlock;
use crate::target::maps::{Mapping, mappings};

impl Observer<'_> {
    /// Names the start routines of `task`'s process while it still runs. That may take seconds, for
    /// which all its threads would otherwise stand still.
    pub fn prepare(&mut self, task: Task) {
        let reader = &mut Tracee { task, inspect: self.inspector };
        let all = control_blocks(Vec::new(), &mappings(task.tid), reader);
        for start in all.iter().filter_map(|it| it.start_routine).collect::<HashSet<_>>() {
            reader.function_at(start);
        }
    }

    /// The thread is older than the trace.
    pub(super) fn found(&mut self, task: Task) -> Option<()> {
        let thread = &mut Tracee { task, inspect: self.inspector };
        let registers = thread.registers().unwrap_or_default();
        let (pointer, stack) = (registers.thread_pointer, registers.stack_pointer);
        let control_block = (task.tid != task.pid)
            .then(|| ControlBlock::of_running(thread.own_tid(), pointer, stack, thread))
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
        for control_block in control_blocks(known, &mappings, &mut thread) {
            let is_known = process.awaited(control_block.join_word()).is_some();
            if is_known || !control_block.awaits_join(&thread) {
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
}

/// The control blocks of a process, from high addresses to low.
///
/// Each lies at the top of its stack. Where the kernel has merged that with another mapping, it is
/// reached from its neighbour above, or through glibc's list from one that is `known`.
fn control_blocks(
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
    let (mut seen, mut all) = (HashSet::new(), Vec::new());
    while let Some(control_block) = known.pop() {
        if seen.insert(control_block.tid_field) {
            known.extend(control_block.next(reader));
            all.push(control_block);
        }
    }
    all.sort_by_key(|it| Reverse(it.tid_field));
    all
}
