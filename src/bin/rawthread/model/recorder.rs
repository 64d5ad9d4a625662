//! Keeps, of all events, the few calls around each thread's birth and death.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::time::Duration;

use syscalls::Sysno;

use super::classify::{is_landmark, may_matter};
use super::record::{Keep, Record};
use super::space::{AddressSpace, PAGE};
use super::{MemoryMap, Thread, timeline};
use crate::event::{Call, Event, EventKind, FirstInstruction, Op, Tid};

/// With [`Keep::Everything`], the call that sets one thread's calls off from the next one's.
pub const BOUNDARY: Sysno = Sysno::getppid;

/// How many calls are kept before a clone, after it, and at each end of a thread's life.
const WINDOW: usize = 48;

#[derive(Debug)]
pub struct Recorder {
    keep: Keep,
    records: Vec<Record>,
    tasks: HashMap<Tid, Task>,
    processes: HashMap<Tid, Process>,
    saw_foreign_calls: bool,
}

/// A live thread, main threads included. The numbers are indices of records.
#[derive(Debug, Default)]
struct Task {
    pid: Tid,
    own: Option<usize>,
    last_child: Option<usize>,
    /// The call in progress, and the thread that it joins or frees.
    pending: Option<(Call, Option<usize>)>,
    recent: VecDeque<Call>,
}

#[derive(Debug, Default)]
struct Process {
    space: AddressSpace,
    /// The record of the last thread to have each stack top, and each tid word.
    stacks: BTreeMap<u64, usize>,
    tid_words: HashMap<u64, usize>,
}

impl Recorder {
    pub fn new(keep: Keep) -> Self {
        let (tasks, processes) = Default::default();
        Self { keep, records: Vec::new(), tasks, processes, saw_foreign_calls: false }
    }

    pub fn observe(&mut self, Event { at, tid, kind }: Event) {
        match kind {
            EventKind::Entered(op) => self.enter(Call { at, tid, op, outcome: None }),
            EventKind::Returned(outcome) => {
                if let Some((call, owner)) = self.take_pending(tid) {
                    self.file(Call { outcome: Some(outcome), ..call }, owner);
                }
            }
            EventKind::Cloned { child } => self.cloned(tid, child),
            EventKind::Born(first) => self.born(tid, first),
            EventKind::Executed { caller } => {
                self.end(caller, Some(at));
                self.end(tid, Some(at));
                self.tasks.insert(tid, Task { pid: tid, ..Task::default() });
                self.processes.insert(tid, Process::default());
            }
            EventKind::Foreign => self.saw_foreign_calls = true,
            EventKind::Suspended | EventKind::Continued => {}
            EventKind::Named(name) => {
                if let Some(own) = self.tasks.get(&tid).and_then(|task| task.own) {
                    self.records[own].name = Some(name);
                }
            }
            EventKind::Ended => {
                self.end(tid, Some(at));
                // A main thread is reported after all the others.
                self.processes.remove(&tid);
            }
        }
    }

    /// Whether some program's calls could not be read, so that its threads are missing.
    pub fn saw_foreign_calls(&self) -> bool {
        self.saw_foreign_calls
    }

    /// The threads, in the order of their creation. `name` names those that still run.
    pub fn finish(mut self, name: impl Fn(Tid) -> Option<String>) -> Vec<Thread> {
        let running: Vec<_> = self.tasks.iter().map(|(&tid, task)| (tid, task.own)).collect();
        for (tid, own) in running {
            self.end(tid, None);
            if let Some(own) = own {
                self.records[own].name = name(tid);
            }
        }
        self.records.into_iter().map(|record| timeline::build(record, self.keep)).collect()
    }

    /// The owner is looked up now: when the call returns, a newer thread may have the address.
    fn enter(&mut self, call: Call) {
        let Some(task) = self.tasks.get_mut(&call.tid) else { return };
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        let owner = match &call.op {
            Op::Futex(futex) if futex.waits() => process.tid_words.get(&futex.word).copied(),
            Op::Unmap(span) if !span.is_empty() && span.start.is_multiple_of(PAGE) => {
                process.space.unmap(span.clone());
                let tops: Vec<_> =
                    process.stacks.range(span.clone()).map(|(&top, _)| top).collect();
                tops.iter().filter_map(|top| process.stacks.remove(top)).max()
            }
            _ => None,
        };
        let is_stale = |&owner: &usize| {
            let record = &self.records[owner];
            call.futex().is_some() && record.ended.is_some() && !record.late.is_empty()
        };
        let owner = owner.filter(|owner| !is_stale(owner));
        task.pending = Some((call, owner));
    }

    fn take_pending(&mut self, tid: Tid) -> Option<(Call, Option<usize>)> {
        self.tasks.get_mut(&tid)?.pending.take()
    }

    /// Puts a call in every window that it may belong to.
    fn file(&mut self, call: Call, owner: Option<usize>) {
        let Some(task) = self.tasks.get_mut(&call.tid) else { return };
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.space.apply(&call);
        }
        let keeps_all = self.keep == Keep::Everything;
        let window = if keeps_all { usize::MAX / 2 } else { WINDOW };
        let matters = keeps_all || may_matter(&call.op);

        if let Some(own) = task.own.map(|own| &mut self.records[own]) {
            own.call_count += 1;
            if !matters {
                own.at_work.get_or_insert(call.at);
            } else if own.first.len() < window
                || own.first.len() < 2 * window && is_landmark(&call, &own.map)
            {
                own.first.push(call.clone());
            } else {
                push_recent(&mut own.last, call.clone(), window);
            }
        }
        if keeps_all && matches!(call.op, Op::Other(BOUNDARY, _)) {
            task.recent.clear();
            task.last_child = None;
        } else if let Some(owner) = owner {
            if task.own != Some(owner) {
                push_within(&mut self.records[owner].late, call, window);
            }
        } else if matters {
            if let Some(child) = task.last_child {
                push_within(&mut self.records[child].after, call.clone(), window);
            }
            push_recent(&mut task.recent, call, window);
        }
    }

    fn cloned(&mut self, creator: Tid, tid: Tid) {
        let Some((call, _)) = self.take_pending(creator) else { return };
        let Op::Clone(request) = call.op.clone() else { return };
        let Some(task) = self.tasks.get_mut(&creator) else { return };
        let pid = task.pid;
        let process = self.processes.entry(pid).or_default();
        if let Some(own) = task.own {
            self.records[own].call_count += 1;
            self.records[own].at_work.get_or_insert(call.at);
        }
        if !request.makes_thread() {
            let copy = Process { space: process.space.clone(), ..Process::default() };
            self.processes.insert(tid, copy);
            self.tasks.insert(tid, Task { pid: tid, ..Task::default() });
            return;
        }

        let index = self.records.len();
        let map = MemoryMap::new(&request, &process.space);
        let above = map.stack_mapping.as_ref().map(|mapping| request.stack_top..mapping.end);
        let earlier = process.stacks.insert(request.stack_top.wrapping_sub(1), index);
        process.tid_words.extend(request.tid_word().map(|word| (word, index)));
        task.last_child = Some(index);
        self.records.push(Record {
            tid,
            pid,
            name: None,
            request,
            first_instruction: None,
            map,
            closed_above: above.map(|above| process.space.closed(&above)).unwrap_or_default(),
            reuses_stack: earlier.is_some(),
            ended: None,
            before: mem::take(&mut task.recent).into(),
            clone: Call { outcome: Some(Ok(tid as u64)), ..call },
            after: Vec::new(),
            late: Vec::new(),
            first: Vec::new(),
            last: VecDeque::new(),
            call_count: 0,
            at_work: None,
        });
        self.tasks.insert(tid, Task { pid, own: Some(index), ..Task::default() });
    }

    fn born(&mut self, tid: Tid, first: FirstInstruction) {
        let Some(own) = self.tasks.get(&tid).and_then(|task| task.own) else { return };
        let record = &mut self.records[own];
        if let Some(process) = self.processes.get(&record.pid) {
            record.map.find_thread_locals(&record.request, &first, &process.space);
        }
        record.first_instruction = Some(first);
    }

    fn end(&mut self, tid: Tid, at: Option<Duration>) {
        if let Some((call, owner)) = self.take_pending(tid) {
            self.file(call, owner);
        }
        if let Some(own) = self.tasks.remove(&tid).and_then(|task| task.own) {
            self.records[own].ended = at;
        }
    }
}

/// Keeps the first `window` calls.
fn push_within(calls: &mut Vec<Call>, call: Call, window: usize) {
    if calls.len() < window {
        calls.push(call);
    }
}

/// Keeps the last `window` calls.
fn push_recent(calls: &mut VecDeque<Call>, call: Call, window: usize) {
    if calls.len() == window {
        calls.pop_front();
    }
    calls.push_back(call);
}
