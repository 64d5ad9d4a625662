//! Follows events as they come, and asks each stopped thread what only it can tell.

use std::collections::HashMap;
use std::time::Duration;
use std::{mem, vec};

use syscalls::Sysno;

use super::crash::Fault;
use super::process::Process;
use super::record::{Keep, Launch, Record};
use super::space::PAGE;
use super::windows::Windows;
use super::{Crash, Failure, Fate, Maker, News, Notice, Part, Thread, timeline};
use crate::event::{
    Advice, Call, Event, EventKind, Inspect, MapFlags, Op, Outcome, Protection, Task, Tid, Tracee,
};

#[derive(Debug)]
pub struct Recorder {
    keep: Keep,
    now: Duration,
    records: Vec<Record>,
    live: HashMap<Tid, Live>,
    processes: HashMap<Tid, Process>,
    /// Each with the record of its child. `None` for one that was made good.
    failures: Vec<Option<(Failure, Option<usize>)>>,
    crashes: Vec<Crash>,
    notices: Vec<Notice>,
    saw_foreign_calls: bool,
}

/// What a whole trace showed.
pub struct Recording {
    /// In the order of their creation. Each is built as it is asked for, and frees its record.
    pub threads: Box<dyn Iterator<Item = Thread>>,
    /// Each with its child, if it got as far as that.
    pub failures: Vec<(Failure, Option<Thread>)>,
    /// At most one for each process.
    pub crashes: Vec<Crash>,
    /// Whether some program's calls could not be read, so that its threads are missing.
    pub saw_foreign_calls: bool,
}

/// A live thread, main threads included.
#[derive(Debug, Default)]
struct Live {
    pid: Tid,
    windows: Windows,
    /// The call in progress, and the record of the thread that it joins or frees.
    pending: Option<(Call, Option<usize>)>,
    launch: Option<Box<Launch>>,
    last_failure: Option<usize>,
    fault: Fault,
}

impl Recorder {
    pub fn new(keep: Keep) -> Self {
        Self {
            keep,
            now: Duration::ZERO,
            records: Vec::new(),
            live: HashMap::new(),
            processes: HashMap::new(),
            failures: Vec::new(),
            crashes: Vec::new(),
            notices: Vec::new(),
            saw_foreign_calls: false,
        }
    }

    pub fn observe(&mut self, Event { at, tid, kind }: Event, inspect: &mut dyn Inspect) {
        self.now = at;
        inspect.take_delay();
        self.saw_foreign_calls |= matches!(kind, EventKind::Foreign);
        let pid = match (&kind, self.live.get(&tid)) {
            (&EventKind::Found { pid }, _) | (_, Some(&Live { pid, .. })) => pid,
            (EventKind::Executed { .. }, None) => tid,
            _ => return,
        };
        let thread = &mut Tracee { task: Task { pid, tid }, inspect };
        match kind {
            EventKind::Entered(op) => self.enter(op, thread),
            EventKind::Returned(outcome) => self.returned(outcome, thread),
            EventKind::Cloned { child } => self.cloned(child, thread),
            EventKind::Born => self.born(thread),
            EventKind::Found { .. } => self.found(thread),
            EventKind::Executed { caller } => {
                self.end(caller);
                self.end(tid);
                thread.inspect.forget(pid);
                self.processes.insert(pid, Process::default());
                self.add(thread.task, None);
                Some(())
            }
            EventKind::Signalled(delivery) => {
                let live = self.live.get_mut(&tid);
                live.and_then(|live| {
                    let map = live.windows.own.map(|own| &self.records[own].map);
                    live.fault.deliver(at, delivery, map, thread)
                })
                .and_then(|crash| self.crashed(crash, thread))
            }
            EventKind::Exiting => self.exiting(thread),
            EventKind::Ended => {
                self.end(tid);
                // A main thread is reported after all the others.
                self.processes.remove(&tid).map(|_| thread.inspect.forget(tid))
            }
            EventKind::Foreign | EventKind::Suspended | EventKind::Continued => None,
        };
    }

    /// What has happened since this was last called.
    pub fn notices(&mut self) -> vec::Drain<'_, Notice> {
        self.notices.drain(..)
    }

    /// Takes a last look at the threads that outlive the trace.
    pub fn leave(&mut self, inspect: &mut dyn Inspect) {
        for (&tid, live) in &self.live {
            let Some(record) = live.windows.own.map(|own| &mut self.records[own]) else { continue };
            let thread = &mut Tracee { task: Task { pid: live.pid, tid }, inspect };
            record.name = thread.name().or(record.name.take());
            record.measured_at = None;
            record.measure(thread);
        }
    }

    /// For processes that outlive the trace: reads what has become of their ended threads. Returns
    /// how many seem leaked, which a join in a moment would still change.
    pub fn survey(&mut self, inspect: &mut dyn Inspect) -> usize {
        // A thread that has ended since, even a main thread, has no memory to read.
        let mut any_thread = HashMap::new();
        for task in self.live.iter().map(|(&tid, live)| Task { pid: live.pid, tid }) {
            if !any_thread.contains_key(&task.pid) && inspect.program(task).is_some() {
                any_thread.insert(task.pid, task);
            }
        }
        let surveys = any_thread.into_values().filter_map(|task| {
            let process = self.processes.get_mut(&task.pid)?;
            Some(process.survey(&mut self.records, &Tracee { task, inspect }))
        });
        surveys.sum()
    }

    /// Ends the trace, which has lasted `length`.
    pub fn finish(mut self, length: Duration) -> Recording {
        for mut live in mem::take(&mut self.live).into_values() {
            if let Some((call, owner)) = live.pending.take() {
                live.windows.file(call, owner, self.keep, &mut self.records);
            }
        }
        // A program may schedule a thread that it has started, and that has not got far.
        for record in self.records.iter_mut().filter(|it| it.origin.maker == Some(Maker::Rawthread))
        {
            record.is_stillborn &= record.unblocked_at().is_none();
        }
        let Self { keep, mut records, crashes, saw_foreign_calls, .. } = self;
        let build = move |record| timeline::build(record, keep, length);
        let failures = self.failures.into_iter().flatten().filter_map(|(failure, child)| {
            let Some(child) = child.map(|child| &mut records[child]) else {
                return Some((failure, None));
            };
            let husk = Record { is_stillborn: true, ..Record::default() };
            child.is_stillborn.then(|| (failure, Some(build(mem::replace(child, husk)))))
        });
        let failures = failures.collect();
        let threads = records.into_iter().filter(|record| !record.is_stillborn).map(build);
        Recording { threads: Box::new(threads), failures, crashes, saw_foreign_calls }
    }

    /// Looks at what the call is about to change. When it returns, a newer thread may have the address.
    fn enter(&mut self, op: Op, thread: &mut Tracee) -> Option<()> {
        let Task { pid, tid } = thread.task;
        let (live, process) = (self.live.get_mut(&tid)?, self.processes.get_mut(&pid)?);
        let (own, mut owner, mut crash) = (live.windows.own, None, None);
        match &op {
            Op::Clone(request) if request.makes_thread() => {
                let tid_field = request.parent_tid..request.parent_tid.saturating_add(1);
                process.reclaim(&tid_field, &mut self.records, thread);
                let mut launch = Launch::read(request, &process.space, thread);
                launch.origin.program = process.program(thread);
                live.launch = Some(Box::new(launch));
            }
            Op::Futex(futex) if futex.waits() => {
                let is_stale = |record: &Record| record.ended.is_some() && record.is_joined();
                owner = process.awaited(futex.word).filter(|&it| !is_stale(&self.records[it]));
            }
            Op::Unmap(span) if !span.is_empty() && span.start.is_multiple_of(PAGE) => {
                owner = process.unmap(span, &mut self.records, thread);
                if let Some(own) = own.filter(|_| own == owner).map(|own| &mut self.records[own]) {
                    // Nobody can be waiting for a thread that frees its own stack.
                    own.fate = Some(Fate::Detached);
                    own.measure(thread);
                }
            }
            Op::Advise(span, Advice::MADV_DONTNEED | Advice::MADV_FREE) => {
                let own = own.map(|own| &mut self.records[own]);
                own.filter(|own| own.map.touches_stack(span))
                    .into_iter()
                    .for_each(|own| own.measure(thread));
            }
            Op::Other(Sysno::exit, _) => {
                own.into_iter()
                    .for_each(|own| process.see_exit(own, &mut self.records[own], thread));
            }
            Op::Other(call @ (Sysno::exit_group | Sysno::execve | Sysno::execveat), _) => {
                process.survey(&mut self.records, thread);
                if let Some(own) = own.map(|own| &mut self.records[own]) {
                    own.name = thread.name();
                    own.measure(thread);
                }
                crash = (*call == Sysno::exit_group).then(|| live.fault.exit(thread)).flatten();
            }
            Op::Other(Sysno::rt_sigreturn, _) => live.fault.clear(),
            _ => {}
        }
        let at = self.now + thread.inspect.take_delay();
        live.pending = Some((Call { at, tid, op, outcome: None, took: None }, owner));
        self.crashed(crash?, thread)
    }

    fn returned(&mut self, outcome: Outcome, thread: &mut Tracee) -> Option<()> {
        let Task { pid, tid } = thread.task;
        let (live, process) = (self.live.get_mut(&tid)?, self.processes.get_mut(&pid)?);
        let Some((call, owner)) = live.pending.take() else {
            // The clone was filed when its child appeared.
            let clone = self.records[live.windows.last_child?].clone.as_mut()?;
            clone.took.get_or_insert(self.now - clone.at);
            return None;
        };
        let call = Call { outcome: Some(outcome), took: Some(self.now - call.at), ..call };
        process.space.apply(&call);
        if maps_code(&call.op) {
            thread.inspect.forget(pid);
        }

        let Windows { own, recent, last_child } = &live.windows;
        if let Some(earlier) = live.last_failure.map(|index| &mut self.failures[index]) {
            earlier.take_if(|(failure, _)| failure.is_retried_by(&call, recent.iter()));
        }
        // In a sandbox, a thread of rawthread's schedules itself.
        let is_at_gate =
            |&own: &usize| self.records[own].is_being_set_up() && self.records[own].map.has_zones;
        let child = own.filter(is_at_gate).or(*last_child);
        let record = child.map(|child| &self.records[child]);
        if let Some(mut failure) = Failure::of(&call, recent.back(), record, thread) {
            failure.program = process.program(thread);
            let child = child.filter(|_| failure.child.is_some());
            child.into_iter().for_each(|child| self.records[child].is_stillborn = true);
            self.notices.push(Notice { at: call.at, tid, news: News::Failed(failure.clone()) });
            live.last_failure = Some(self.failures.len());
            self.failures.push(Some((failure, child)));
        }
        live.windows.file(call, owner, self.keep, &mut self.records);
        let child = child.filter(|&child| !self.records[child].is_being_set_up())?;
        self.announce(child)
    }

    fn cloned(&mut self, tid: Tid, creator: &mut Tracee) -> Option<()> {
        let (pid, live) = (creator.task.pid, self.live.get_mut(&creator.task.tid)?);
        let (call, _) = live.pending.take()?;
        let process = self.processes.get_mut(&pid)?;
        if let Some(own) = live.windows.own {
            self.records[own].call_count += 1;
            self.records[own].at_work.get_or_insert(call.at);
        }
        if !matches!(&call.op, Op::Clone(request) if request.makes_thread()) {
            let copy = process.fork();
            self.processes.insert(tid, copy);
            self.add(Task { pid: tid, tid }, None);
            return None;
        }
        let (task, clone) = (Task { pid, tid }, Call { outcome: Some(Ok(tid as u64)), ..call });
        let mut record = Record::cloned(task, clone, *live.launch.take()?, &process.space);
        record.began = self.now;
        record.before = live.windows.recent.drain(..).collect();
        let (index, is_pthread) = (self.records.len(), record.origin.is_pthread());
        live.windows.last_child = Some(index);
        self.add(task, Some(record));
        // A libc may yet fail to set it up.
        (!is_pthread).then(|| self.announce(index))?
    }

    fn born(&mut self, thread: &mut Tracee) -> Option<()> {
        let own = self.live.get(&thread.task.tid)?.windows.own?;
        self.records[own].see_birth(&self.processes.get(&thread.task.pid)?.space, thread);
        Some(())
    }

    fn found(&mut self, thread: &mut Tracee) -> Option<()> {
        let Task { pid, tid } = thread.task;
        let program = self.processes.entry(pid).or_default().program(thread);
        let record = (tid != pid).then(|| {
            let mut record = Record::found(self.now, thread);
            record.origin.program = program;
            let news = News::Found { name: record.name.clone(), origin: record.origin.clone() };
            self.notices.push(Notice { at: self.now, tid, news });
            record
        });
        self.add(thread.task, record)
    }

    fn add(&mut self, Task { pid, tid }: Task, record: Option<Record>) -> Option<()> {
        let process = self.processes.get_mut(&pid)?;
        process.alive += 1;
        let own = record.map(|mut record| {
            process.add(self.records.len(), &mut record);
            self.records.push(record);
            self.records.len() - 1
        });
        self.live.insert(
            tid,
            Live { pid, windows: Windows { own, ..Windows::default() }, ..Live::default() },
        );
        Some(())
    }

    /// Tells of a thread's start, once.
    fn announce(&mut self, index: usize) -> Option<()> {
        let record = &mut self.records[index];
        let is_news = !mem::replace(&mut record.is_announced, true) && !record.is_stillborn;
        let creator = record.clone.as_ref().filter(|_| is_news)?.tid;
        let news = News::Started { creator, origin: record.origin.clone() };
        self.notices.push(Notice { at: record.began, tid: record.tid, news });
        Some(())
    }

    fn crashed(&mut self, mut crash: Crash, thread: &Tracee) -> Option<()> {
        let process = self.processes.get_mut(&crash.task.pid).filter(|it| !it.has_crashed)?;
        process.has_crashed = true;
        (crash.name, crash.program) = (thread.name(), process.program(thread));
        let own = self.live.get(&crash.task.tid).and_then(|live| live.windows.own);
        if let Some(record) = own.filter(|_| crash.is_overflow).map(|own| &mut self.records[own]) {
            // A large frame uses it all up, and touches none of it.
            record.depth.used = record.map.size(Part::Stack);
        }
        // Its creator may not have got to do so.
        own.and_then(|own| self.announce(own));
        let news = News::Crashed(crash.clone());
        self.notices.push(Notice { at: self.now, tid: crash.task.tid, news });
        self.crashes.push(crash);
        Some(())
    }

    /// The last look at a thread, and with the last thread at its process's memory.
    fn exiting(&mut self, thread: &mut Tracee) -> Option<()> {
        let live = self.live.get(&thread.task.tid)?;
        if let Some(own) = live.windows.own.map(|own| &mut self.records[own]) {
            own.name = thread.name();
            own.measure(thread);
        }
        let process = self.processes.get_mut(&thread.task.pid)?;
        let is_killed =
            !matches!(live.pending, Some((Call { op: Op::Other(Sysno::exit, _), .. }, _)));
        process.alive = process.alive.saturating_sub(1);
        if is_killed && !mem::replace(&mut process.is_dying, true) || process.alive == 0 {
            process.survey(&mut self.records, thread);
        }
        Some(())
    }

    fn end(&mut self, tid: Tid) -> Option<()> {
        let mut live = self.live.remove(&tid)?;
        if let Some((call, owner)) = live.pending.take() {
            live.windows.file(call, owner, self.keep, &mut self.records);
        }
        let own = live.windows.own?;
        self.announce(own);
        let record = &mut self.records[own];
        record.ended = Some(self.now);
        record.first.shrink_to_fit();
        let news = News::Ended {
            name: record.name.clone(),
            lifetime: self.now - record.began,
            stack_used: record.depth.used,
            by_itself: record.has_exited,
        };
        (!record.is_stillborn).then(|| self.notices.push(Notice { at: self.now, tid, news }))
    }
}

/// Whether a call brings in a library's code.
fn maps_code(op: &Op) -> bool {
    matches!(op, Op::Map { protection, flags, .. }
        if protection.contains(Protection::PROT_EXEC) && !flags.contains(MapFlags::MAP_ANONYMOUS))
}
