//! What is kept of one process: its memory, and which thread each piece of that belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::attempts::Crowding;
use super::space::AddressSpace;
use super::unjoined::{Unjoined, take_range};
use crate::event::{MemoryMap, Serial, Span, Tid};
use crate::target::Tracee;

#[derive(Debug, Default)]
pub struct Process {
    pub space: AddressSpace,
    program: Option<Arc<str>>,
    /// Its threads that have not reached their end, the main one included.
    pub alive: BTreeSet<Tid>,
    pub unjoined: Unjoined,
    pub crowding: Crowding,
    /// When the first of them was killed, as all are when the process ends.
    pub died: Option<Duration>,
    pub has_crashed: bool,
    /// The last thread to have each stack top, and each word that a joiner sleeps on.
    stacks: BTreeMap<u64, Serial>,
    join_words: BTreeMap<u64, Serial>,
}

impl Process {
    /// The child of a fork has the memory, but none of the threads.
    pub fn fork(&self) -> Self {
        Self {
            space: self.space.clone(),
            program: self.program.clone(),
            crowding: self.crowding.clone(),
            ..Self::default()
        }
    }

    pub fn program(&mut self, thread: &Tracee) -> Option<Arc<str>> {
        if self.program.is_none() {
            self.program = thread.program();
        }
        self.program.clone()
    }

    /// Whether an earlier thread had the stack of `map`.
    pub fn has_had(&self, map: &MemoryMap) -> bool {
        map.stack_top.is_some_and(|top| self.stacks.contains_key(&(top - 1)))
    }

    /// Makes `thread` the owner of its stack and its join word.
    pub fn add(&mut self, thread: Serial, map: &MemoryMap) {
        self.stacks.extend(map.stack_top.map(|top| (top - 1, thread)));
        self.join_words.extend(map.join_word.map(|word| (word, thread)));
    }

    /// The thread that a wait on `word` is for.
    pub fn awaited(&self, word: u64) -> Option<Serial> {
        self.join_words.get(&word).copied()
    }

    /// Says that what lay in `span` is gone, and returns the thread whose stack went with it.
    pub fn disown(&mut self, span: &Span) -> Option<Serial> {
        take_range(&mut self.join_words, span);
        take_range(&mut self.stacks, span).into_iter().max()
    }
}
