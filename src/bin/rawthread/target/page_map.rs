//! Which pages a process has touched.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::os::unix::fs::FileExt;

use rawthread::raw::page_size;

use crate::event::{Span, Task, Tid};

/// The page map of each process that has been asked about, kept open.
#[derive(Default)]
pub struct PageMaps(HashMap<Tid, PageMap>);

pub struct PageMap(File);

impl PageMaps {
    pub fn of(&mut self, task: Task) -> Option<&PageMap> {
        Some(match self.0.entry(task.pid) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(room) => {
                room.insert(PageMap(File::open(format!("/proc/{}/pagemap", task.tid)).ok()?))
            }
        })
    }

    pub fn forget(&mut self, pid: Tid) {
        self.0.remove(&pid);
    }
}

impl PageMap {
    /// The pages of `span` that have been touched, cut to it, from low to high.
    pub fn resident(&self, span: &Span) -> Option<Vec<Span>> {
        const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
        const GUARD_REGION: u64 = 1 << 58;
        /// Each page has an entry, and a stack may be given terabytes that it never uses.
        const MOST_PAGES: u64 = 1 << 22;
        let page = page_size() as u64;
        let end = span.end.div_ceil(page);
        let pages = (span.start / page).max(end.saturating_sub(MOST_PAGES))..end;
        let mut entries = vec![[0; 8]; pages.clone().count()];
        self.0.read_exact_at(entries.as_flattened_mut(), pages.start * 8).ok()?;
        let touched = pages.zip(entries).filter(|&(_, entry)| {
            let entry = u64::from_ne_bytes(entry);
            entry & PRESENT_OR_SWAPPED != 0 && entry & GUARD_REGION == 0
        });
        let cut = |(index, _)| span.start.max(index * page)..span.end.min((index + 1) * page);
        Some(touched.map(cut).collect())
    }

    /// `false` also if that cannot be told.
    pub fn is_untouched(&self, address: u64) -> bool {
        self.resident(&(address..address.saturating_add(1))).is_some_and(|pages| pages.is_empty())
    }
}
