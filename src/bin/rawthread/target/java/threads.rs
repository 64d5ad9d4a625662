//! Finds the `JavaThread` that has a given tid, in the JVM's list of them.

use anyhow::Result;

use super::structs::{Field, Structs};
use crate::event::{Memory, Tid};
use crate::target::bounded::{TOO_LARGE, bytes};
use crate::target::roster::{MOST_THREADS, Roster, linked};

pub struct Threads {
    list: List,
    pub os_thread: Field,
    tid: Field,
    pub roster: Roster,
}

#[derive(Clone, Copy)]
enum List {
    /// The newest is first.
    Linked { head: u64, next: u64 },
    /// After JDK 11. The newest is last, and each change makes a new array and frees the old.
    Array { current: Field, length: Field, elements: Field },
}

impl Threads {
    pub fn new(structs: &Structs) -> Result<Self> {
        Ok(Self {
            list: match structs.offset("Threads::_thread_list") {
                Ok(head) => List::Linked { head, next: structs.offset("JavaThread::_next")? },
                _ => List::Array {
                    current: structs.field("ThreadsSMRSupport::_java_thread_list")?,
                    length: structs.field("ThreadsList::_length")?,
                    elements: structs.field("ThreadsList::_threads")?,
                },
            },
            os_thread: structs.field("JavaThread::_osthread|Thread::_osthread")?,
            tid: structs.field("OSThread::_thread_id")?,
            roster: Roster::default(),
        })
    }

    /// `None` for a thread that runs no Java, such as a collector's.
    pub fn find(&mut self, memory: &impl Memory, tid: Tid) -> Option<u64> {
        let tid_of = |thread| self.tid.of(memory, self.os_thread.of(memory, thread)?);
        self.roster.find(tid as u64, tid_of, || self.list.newest_first(memory))
    }

    pub fn tid_of(&self, memory: &impl Memory, thread: u64) -> Option<Tid> {
        self.tid.of(memory, self.os_thread.of(memory, thread)?)?.try_into().ok()
    }

    /// The list is read only once the first is asked for.
    pub fn all(&self, memory: &impl Memory) -> impl Iterator<Item = u64> {
        [self.list].into_iter().flat_map(|list| list.newest_first(memory)).take(MOST_THREADS)
    }
}

impl List {
    fn newest_first(self, memory: &impl Memory) -> Box<dyn Iterator<Item = u64> + '_> {
        match self {
            Self::Linked { head, next } => Box::new(linked(memory, head, next)),
            Self::Array { current, length, elements } => {
                // The JVM's other threads run on, and one may free the array as we copy it.
                const TRIES: usize = 8;
                let copy = (0..TRIES).find_map(|_| {
                    let list = current.get(memory)?;
                    let length = length.of(memory, list).filter(|&it| it <= MOST_THREADS as u64)?;
                    let copy = bytes(memory, elements.of(memory, list)?, length * 8)?;
                    (current.get(memory)? == list).then_some(copy)
                });
                let copy = copy.unwrap_or_default();
                let indices = (0..copy.len() / 8).rev();
                let threads = indices.map(move |it| u64::from_ne_bytes(copy.as_chunks().0[it]));
                Box::new(threads.filter(|&thread| thread < TOO_LARGE))
            }
        }
    }
}
