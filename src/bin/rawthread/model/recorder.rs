//! Gathers facts as they come, into a record for each thread.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;
use std::{mem, vec};

use syscalls::Sysno;

use super::burst::{Burst, is_other_work};
use super::record::{Keep, Record};
use super::windows::Windows;
use super::{Crash, FailedCreation, Fate, Life, Maker, News, Notice, Part, timeline, waits};
use crate::event::{Birth, Call, Fact, Gap, Op, RefusedCall, Serial, Span, StackUse, What};

#[derive(Debug)]
pub struct Recorder {
    keep: Keep,
    /// By their serial numbers.
    records: Vec<Record>,
    live: HashMap<Serial, Live>,
    /// Each with its child. `None` for one that was made good.
    failures: Vec<Option<(FailedCreation, Option<Serial>)>>,
    crashes: Vec<Crash>,
    notices: Vec<Notice>,
    gaps: BTreeSet<Gap>,
    /// How many threads have ended.
    endings: usize,
}

/// What a whole trace showed.
pub struct Recording {
    /// In the order of their creation. Each is built as it is asked for, and frees its record.
    pub threads: Box<dyn Iterator<Item = Life>>,
    /// One for each process.
    pub main_threads: Vec<Life>,
    /// Each with its child, if it got as far as that.
    pub failures: Vec<(FailedCreation, Option<Life>)>,
    /// At most one for each process.
    pub crashes: Vec<Crash>,
    pub gaps: BTreeSet<Gap>,
}

#[derive(Debug, Default)]
struct Live {
    windows: Windows,
    last_failure: Option<usize>,
    /// The one that its last child is part of, unless it has done other work since.
    burst: Option<Burst>,
}

impl Recorder {
    pub fn new(keep: Keep) -> Self {
        Self {
            keep,
            records: Vec::new(),
            live: HashMap::new(),
            failures: Vec::new(),
            crashes: Vec::new(),
            notices: Vec::new(),
            gaps: BTreeSet::new(),
            endings: 0,
        }
    }

    pub fn learn(&mut self, Fact { at, thread, what }: Fact) {
        if let What::Began(birth) = what {
            return self.began(at, thread, *birth);
        }
        let record = &mut self.records[thread];
        match what {
            What::Began(_) | What::Located(..) => {}
            What::Prepared(found) => {
                (record.first_instruction, record.map) = (Some(found.0), found.1)
            }
            What::Executed { program, map } => {
                (record.origin.program, record.map, record.stack_used) = (program, *map, None);
                self.live.insert(thread, Live::of(thread));
            }
            What::Named(name) => record.name = Some(name),
            What::Used(used) if !record.has_overflowed => record.stack_used = Some(used),
            What::Used(_) => {}
            What::Ran(time) => record.cpu.read(at, time),
            What::Stood(position) => record.position = Some(position),
            What::Guarded { zones, by_hotspot } => guard(record, zones, by_hotspot),
            What::Ended { by_itself } => self.ended(at, thread, by_itself),
            What::Joined => record.fate = Some(Fate::Joined),
            What::Detached => record.fate = Some(Fate::Detached),
            // A join that was seen as the thread ended may not be through yet.
            What::Released | What::Unjoined { .. } if record.fate == Some(Fate::Joined) => {}
            What::Released => (record.fate, record.is_released) = (None, true),
            What::Unjoined { process_ends } => {
                (record.fate, record.is_unjoined) = (process_ends.then_some(Fate::Leaked), true);
            }
            What::Refused(refusal) => self.refused(thread, *refusal),
            What::Crashed(crash) => self.crashed(at, thread, *crash),
            What::Called { call, about } => self.called(thread, call, about),
            What::Unwatched => {
                record.was_unwatched = true;
                record.at_work.get_or_insert(at);
                if let Some(child) = self.child_in_hand(thread) {
                    self.announce(child);
                }
                self.live.insert(thread, Live::of(thread));
            }
            What::Missed(gap) => self.gaps.extend([gap]),
        }
    }

    /// What has happened since this was last called.
    pub fn notices(&mut self) -> vec::Drain<'_, Notice> {
        self.notices.drain(..)
    }

    /// Ends the trace, which has lasted `length`.
    pub fn finish(self, length: Duration) -> Recording {
        let Self { keep, mut records, failures, crashes, gaps, .. } = self;
        // A program may schedule a thread that it has started, and that has not got far.
        for record in records.iter_mut().filter(|it| it.origin.maker == Some(Maker::Rawthread)) {
            record.is_stillborn &= record.unblocked_at().is_none();
        }
        waits::follow(&mut records);
        let build = move |record| timeline::build(record, keep, length);
        let failures = failures.into_iter().flatten().filter_map(|(failure, child)| {
            let Some(child) = child.map(|child| &mut records[child]) else {
                return Some((failure, None));
            };
            let husk = Record { is_stillborn: true, ..Record::default() };
            child.is_stillborn.then(|| (failure, Some(build(mem::replace(child, husk)))))
        });
        let failures = failures.collect();
        records.retain(|record| !record.is_stillborn);
        let main_threads = records.extract_if(.., |it| it.is_main()).map(build).collect();
        let threads = Box::new(records.into_iter().map(build));
        Recording { threads, main_threads, failures, crashes, gaps }
    }

    fn began(&mut self, at: Duration, thread: Serial, birth: Birth) {
        assert_eq!(thread, self.records.len(), "threads are numbered in order");
        let creator = birth.creator;
        let mut record = Record::new(at, birth, creator.map(|it| self.records[it].tid));
        record.is_announced = record.is_main() || creator.is_none();
        if !record.is_main() {
            if let Some(Live { windows, burst, .. }) = creator.and_then(|it| self.live.get_mut(&it))
            {
                let next = Burst::with(thread, at, self.endings, *burst);
                (record.burst, *burst) = (Some(next.first), Some(next));
                record.before = windows.recent.drain(..).collect();
                windows.last_child = Some(thread);
            } else if record.tid != 0 {
                let news = News::Found { name: record.name.clone(), origin: record.origin.clone() };
                self.notices.push(Notice { at, tid: record.tid, news });
            }
        }
        // A libc may yet fail to set it up.
        let is_certain = !record.origin.is_pthread();
        self.records.push(record);
        self.live.insert(thread, Live::of(thread));
        if is_certain {
            self.announce(thread);
        }
    }

    fn called(&mut self, thread: Serial, call: Call, about: Option<Serial>) {
        if matches!(call.op, Op::Clone(_) | Op::Other(Sysno::clone3, _))
            && let Some(child) = about
        {
            // The call was filed when its child appeared.
            if let Some(clone) = &mut self.records[child].clone {
                clone.took = call.took;
            }
            self.records[thread].call_count += 1;
            self.records[thread].at_work.get_or_insert(call.at);
            return;
        }
        self.forgive(thread, &call);
        // The word of a thread that has been joined may serve anything since.
        let is_stale = |it: &Record| {
            call.futex().is_some() && it.ended.is_some() && it.ending_wait().is_some()
        };
        let about = about.filter(|&it| !is_stale(&self.records[it]));
        if let Some(live) = self.live.get_mut(&thread) {
            live.burst.take_if(|_| is_other_work(&call.op));
            live.windows.file(call, about, self.keep, &mut self.records);
        }
        let child = self.child_in_hand(thread);
        if let Some(child) = child.filter(|&child| !self.records[child].is_being_set_up()) {
            self.announce(child);
        }
    }

    fn refused(&mut self, thread: Serial, refusal: RefusedCall) {
        self.forgive(thread, &refusal.call);
        let (record, child) = (&self.records[thread], self.child_in_hand(thread));
        let Some(failure) = FailedCreation::of(refusal, record, child.map(|it| &self.records[it]))
        else {
            return;
        };
        let news = News::Failed(failure.clone());
        self.notices.push(Notice { at: failure.at(), tid: record.tid, news });
        let child = child.filter(|_| failure.child.is_some());
        if let Some(child) = child {
            self.records[child].is_stillborn = true;
        }
        if let Some(live) = self.live.get_mut(&thread) {
            live.last_failure = Some(self.failures.len());
        }
        self.failures.push(Some((failure, child)));
    }

    /// Takes back the thread's last failure, if `call` is a second try.
    fn forgive(&mut self, thread: Serial, call: &Call) {
        if let Some(Live { windows, last_failure: Some(last), .. }) = self.live.get(&thread) {
            self.failures[*last].take_if(|(it, _)| it.is_retried_by(call, windows.recent.iter()));
        }
    }

    /// The new thread that `thread`'s calls may be setting up: the last that it made, or itself. In a
    /// sandbox, a thread of rawthread's schedules itself.
    fn child_in_hand(&self, thread: Serial) -> Option<Serial> {
        let own = &self.records[thread];
        let is_at_gate = own.origin.maker == Some(Maker::Rawthread) && own.is_being_set_up();
        if is_at_gate { Some(thread) } else { self.live.get(&thread)?.windows.last_child }
    }

    /// Tells of a thread's start, once.
    fn announce(&mut self, thread: Serial) {
        let record = &mut self.records[thread];
        let is_news = !mem::replace(&mut record.is_announced, true) && !record.is_stillborn;
        if let Some(creator) = record.creator.filter(|_| is_news) {
            let news = News::Started { creator, origin: record.origin.clone() };
            self.notices.push(Notice { at: record.began, tid: record.tid, news });
        }
    }

    fn crashed(&mut self, at: Duration, thread: Serial, crash: Crash) {
        let record = &mut self.records[thread];
        if crash.is_overflow && !record.is_main() {
            // A large frame uses it all up, and touches none of it.
            let all = record.map.size(Part::Stack).map(|bytes| StackUse { bytes, bound: None });
            (record.stack_used, record.has_overflowed) = (all, true);
        }
        // Its creator may not have got to do so.
        self.announce(thread);
        self.notices.push(Notice { at, tid: crash.task.tid, news: News::Crashed(crash.clone()) });
        self.crashes.push(crash);
    }

    fn ended(&mut self, at: Duration, thread: Serial, by_itself: bool) {
        self.live.remove(&thread);
        self.endings += 1;
        self.announce(thread);
        let record = &mut self.records[thread];
        record.has_exited = by_itself;
        let at = at.max(record.began);
        record.ended = Some(at);
        record.first.shrink_to_fit();
        if !record.is_stillborn && !record.is_main() && record.tid != 0 {
            let (name, lifetime) = (record.name.clone(), at - record.began);
            let news = News::Ended { name, lifetime, stack_used: record.stack_used, by_itself };
            self.notices.push(Notice { at, tid: record.tid, news });
        }
    }
}

impl Live {
    fn of(own: Serial) -> Self {
        Self { windows: Windows { own, ..Windows::default() }, ..Self::default() }
    }
}

/// The program has closed `zones`, at the bottom of the thread's stack.
fn guard(record: &mut Record, zones: Span, by_hotspot: bool) {
    record.is_hotspot |= by_hotspot;
    let start = record.map.find(Part::Guard).map_or(zones.start, |guard| guard.start);
    match by_hotspot {
        true => record.map.add(Part::GuardZones, zones),
        false => record.map.add(Part::Guard, start..zones.end),
    }
}
