//! Finds a thread in a runtime's list of its threads, without reading the whole list each time.

use std::collections::{HashMap, HashSet};
use std::iter;

use super::bounded::pointer;
use crate::event::Memory;

/// The kernel has no more tids than this.
pub const MOST_THREADS: usize = 1 << 22;

#[derive(Default)]
pub struct Roster {
    /// The address of the runtime's record of each thread, by its id. It may have ended since.
    seen: HashMap<u64, u64>,
}

impl Roster {
    /// The record of the thread `wanted`. `id` reads a record's id, and the records of the `list`
    /// come newest first.
    ///
    /// The search ends among records that are known, so its cost does not grow with their number.
    /// One known record is too few: that thread may have left the list, and come back as the newest.
    pub fn find<List: Iterator<Item = u64>>(
        &mut self,
        wanted: u64,
        id: impl Fn(u64) -> Option<u64>,
        list: impl FnOnce() -> List,
    ) -> Option<u64> {
        const ENOUGH_KNOWN: usize = 16;
        let check = |record: Option<&u64>| record.copied().filter(|&it| id(it) == Some(wanted));
        if let Some(record) = check(self.seen.get(&wanted)) {
            return Some(record);
        }
        let mut known = 0;
        for record in list().take(MOST_THREADS) {
            let Some(id) = id(record) else { continue };
            known = if self.seen.insert(id, record) == Some(record) { known + 1 } else { 0 };
            if known == ENOUGH_KNOWN {
                break;
            }
        }
        check(self.seen.get(&wanted))
    }

    /// Makes the next search read the whole list. A thread can be missed while the list changes.
    pub fn forget(&mut self) {
        self.seen.clear();
    }
}

/// The items of a linked list, up to a null pointer or a loop. `head` is where its first is named.
pub fn linked(memory: &impl Memory, head: u64, next: u64) -> impl Iterator<Item = u64> {
    let mut passed = HashSet::new();
    let items = iter::successors(pointer(memory, head), move |item| pointer(memory, item + next));
    items.take_while(move |&item| item != 0 && passed.insert(item))
}
