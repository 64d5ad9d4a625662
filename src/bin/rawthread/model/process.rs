//! What is kept of one process: its memory, and which thread each piece of that belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Fate;
use super::record::Record;
use super::space::AddressSpace;
use crate::event::{Span, Tracee};

/// The numbers are indices of records.
#[derive(Debug, Default)]
pub struct Process {
    pub space: AddressSpace,
    program: Option<Arc<str>>,
    /// How many of its threads have not reached their end, the main one included.
    pub alive: usize,
    /// Whether one of them has been killed, as all are when the process ends.
    pub is_dying: bool,
    pub has_crashed: bool,
    /// The last thread to have each stack top, and each word that a joiner sleeps on.
    stacks: BTreeMap<u64, usize>,
    join_words: BTreeMap<u64, usize>,
    /// The pthreads that have ended and may yet be joined, by their control blocks' tid fields.
    unjoined: BTreeMap<u64, usize>,
}

impl Process {
    /// The child of a fork has the memory, but none of the threads.
    pub fn fork(&self) -> Self {
        Self { space: self.space.clone(), program: self.program.clone(), ..Self::default() }
    }

    pub fn program(&mut self, thread: &Tracee) -> Option<Arc<str>> {
        if self.program.is_none() {
            self.program = thread.inspect.program(thread.task).map(Into::into);
        }
        self.program.clone()
    }

    /// Makes `record` the owner of its stack and its join word.
    pub fn add(&mut self, index: usize, record: &mut Record) {
        let earlier = record.map.stack_top.and_then(|top| self.stacks.insert(top - 1, index));
        record.reuses_stack = earlier.is_some();
        self.join_words.extend(record.map.join_word.map(|word| (word, index)));
    }

    /// The thread that a wait on `word` is for.
    pub fn awaited(&self, word: u64) -> Option<usize> {
        self.join_words.get(&word).copied()
    }

    /// Follows a `munmap` as it begins, and returns the thread whose stack goes with it.
    pub fn unmap(
        &mut self,
        span: &Span,
        records: &mut [Record],
        caller: &mut Tracee,
    ) -> Option<usize> {
        self.space.unmap(span.clone());
        self.reclaim(span, records, caller);
        take_range(&mut self.join_words, span);
        take_range(&mut self.stacks, span).into_iter().max()
    }

    /// The thread of `record` calls `exit`.
    pub fn see_exit(&mut self, index: usize, record: &mut Record, thread: &Tracee) {
        record.has_exited = true;
        let is_open = record.origin.is_pthread() && record.fate.is_none();
        match record.control_block.as_ref().filter(|_| is_open) {
            Some(control_block) if control_block.exits_detached(thread) => {
                record.fate = Some(Fate::Detached)
            }
            Some(control_block) => self.unjoined.extend([(control_block.tid_field, index)]),
            None => {}
        }
    }

    /// The control blocks in `span` are about to be reused or unmapped: the last chance to read them.
    pub fn reclaim(&mut self, span: &Span, records: &mut [Record], caller: &mut Tracee) {
        for index in take_range(&mut self.unjoined, span) {
            let record = &mut records[index];
            record.fate = record.control_block.as_ref().map(|it| Fate::on_release(it, caller));
        }
    }

    /// Reads what has become of the threads that may yet be joined. Returns how many still may.
    pub fn survey(&mut self, records: &mut [Record], any_thread: &Tracee) -> usize {
        self.unjoined.retain(|_, &mut index| {
            let record = &mut records[index];
            let control_block = record.control_block.as_ref();
            let read = control_block.and_then(|it| Fate::so_far(it, record.tid, any_thread));
            record.fate = read.unwrap_or(record.fate);
            read.is_none_or(|fate| fate == Some(Fate::Leaked))
        });
        self.unjoined.len()
    }
}

fn take_range(owners: &mut BTreeMap<u64, usize>, span: &Span) -> Vec<usize> {
    let addresses: Vec<_> = owners.range(span.clone()).map(|(&address, _)| address).collect();
    addresses.iter().filter_map(|address| owners.remove(address)).collect()
}
