//! Meets the threads of a process that we attach to, those that have ended included.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::birth::birth_of;
use super::first_instruction::tls_blocks;
use super::live::Live;
use super::{Observer, Scene, layout, origin};
use crate::event::{Birth, Memory, MemoryMap, Origin, Task, Tid, What};
use crate::target::Tracee;
use crate::target::control_block::ControlBlock;
use crate::target::maps::{Mapping, mappings};
use crate::target::proc::Sleep;

impl Observer<'_> {
    /// Reads the control blocks of `task`'s process while it still runs, and names their start
    /// routines. That may take seconds, for which all its threads would otherwise stand still.
    pub fn prepare(&mut self, task: Task) {
        let reader = &mut Tracee { task, inspect: self.inspector };
        let mappings = mappings(task.tid);
        // This copies the program's file, which its main thread's frames will need.
        if let Some(program) = mappings.iter().find(|mapping| mapping.is_executable) {
            reader.code_at(program.span.start);
        }
        let all = control_blocks(Vec::new(), &mappings, reader);
        for start in all.iter().filter_map(|it| it.start_routine).collect::<HashSet<_>>() {
            reader.function_at(start);
        }
        self.old_blocks =
            all.into_iter().filter_map(|it| Some((reader.int(it.tid_field)?, it))).collect();
    }

    /// The thread is older than the trace. It need not be stopped.
    pub(super) fn found(&mut self, task: Task) -> Option<()> {
        let thread = &mut Tracee { task, inspect: self.inspector };
        let (registers, own_tid) = (thread.registers(), thread.own_tid());
        let control_block = (task.tid != task.pid).then(|| match registers {
            Some(it) => {
                ControlBlock::of_running(own_tid, it.thread_pointer, it.stack_pointer, thread)
            }
            None => self.old_blocks.remove(&own_tid),
        });
        let control_block = control_block.flatten();
        let (origin, map) = match &control_block {
            Some(control_block) => {
                // Only there do they lie below the control block, which the thread pointer points at.
                let blocks = cfg!(target_arch = "x86_64")
                    .then(|| tls_blocks(control_block.libc, control_block.address(), thread));
                let map = layout::of_old(control_block, &blocks.flatten().unwrap_or_default());
                (origin::of_old(control_block, &map, thread), map)
            }
            None if task.tid == task.pid => {
                (Origin::default(), layout::of_main(&mappings(task.tid), thread))
            }
            None => {
                let registers = registers.or_else(|| Some(Sleep::of(task.tid)?.registers));
                let instruction = registers.unwrap_or_default().instruction;
                (origin::of_other(instruction, thread), MemoryMap::default())
            }
        };
        let program = self.processes.entry(task.pid).or_default().program(thread);
        let birth = birth_of(control_block.as_ref(), Origin { program, ..origin }, map);
        let birth = Birth { task, name: thread.full_name(), ..birth };
        let live = Live { control_block, has_full_name: birth.name.is_some(), ..Live::default() };
        let name = birth.name.clone().or_else(|| thread.name());
        self.add(Birth { name, ..birth }, live);
        self.live.get(&task.tid)?.tell_cpu_time(&mut self.log);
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
/// reached from its neighbour above, from its guard, or through glibc's list from one that is `known`.
fn control_blocks(
    mut known: Vec<ControlBlock>,
    mappings: &[Mapping],
    reader: &mut Tracee,
) -> Vec<ControlBlock> {
    let is_anonymous = |mapping: &&Mapping| mapping.is_writable && !mapping.path.is_absolute();
    for (index, mapping) in mappings.iter().enumerate().filter(|(_, it)| is_anonymous(it)) {
        let mut end = mapping.span.end;
        while let Some(found) = reader.control_block_below(mapping.span.start..end) {
            end = found.stack_block.as_ref().map_or(0, |block| block.start).min(found.address());
            known.push(found);
        }
        if end > mapping.span.start
            && mappings[..index].last().is_some_and(|it| guards(it, mapping))
        {
            known.extend(reader.control_block_above(mapping.span.start..end));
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

fn guards(below: &Mapping, mapping: &Mapping) -> bool {
    /// What a heap keeps closed for later is larger.
    const LARGEST_GUARD: u64 = 1 << 20;
    let is_small = below.span.end - below.span.start <= LARGEST_GUARD;
    is_small && !below.is_readable && below.inode == 0 && below.span.end == mapping.span.start
}
