//! A list of records, linked through them, so that an exiting thread can use it without allocating.

#![allow(unsafe_code)]

use std::iter;
use std::ptr::NonNull;

use super::record::{OwnedRecord, Record};

const OLDER: usize = 0;
const NEWER: usize = 1;

/// It owns its records, and leaks them if it is dropped.
pub(super) struct List {
    /// The oldest and the newest.
    ends: [Option<NonNull<Record>>; 2],
}

// SAFETY: it is a collection of `OwnedRecord`s.
unsafe impl Send for List {}

impl List {
    pub(super) const EMPTY: Self = Self { ends: [None, None] };

    pub(super) fn is_empty(&self) -> bool {
        self.ends[OLDER].is_none()
    }

    /// Whether there are at least `count` records.
    pub(super) fn holds(&self, count: usize) -> bool {
        self.newest_first().take(count).count() == count
    }

    /// Adds `record` as the newest.
    pub(super) fn push(&mut self, record: OwnedRecord) {
        let (newest, record) = (self.ends[NEWER], Some(record.as_ptr()));
        self.connect(newest, record);
        self.connect(record, None);
    }

    pub(super) fn take_oldest(&mut self) -> Option<OwnedRecord> {
        self.ends[OLDER].map(|oldest| self.remove(oldest))
    }

    /// Takes the newest record that is `wanted`.
    pub(super) fn take_newest(&mut self, wanted: impl Fn(&Record) -> bool) -> Option<OwnedRecord> {
        let found = self.newest_first().find(|&record| wanted(self.get(record)))?;
        Some(self.remove(found))
    }

    fn newest_first(&self) -> impl Iterator<Item = NonNull<Record>> {
        iter::successors(self.ends[NEWER], |&record| self.get(record).links[OLDER].get())
    }

    fn remove(&mut self, record: NonNull<Record>) -> OwnedRecord {
        let [older, newer] = [OLDER, NEWER].map(|side| self.get(record).links[side].get());
        self.connect(older, newer);
        // SAFETY: the list owned it, and no longer leads to it.
        unsafe { OwnedRecord::from_ptr(record) }
    }

    /// Makes the two neighbours. `None` is the end of the list.
    fn connect(&mut self, older: Option<NonNull<Record>>, newer: Option<NonNull<Record>>) {
        match older {
            Some(older) => self.get(older).links[NEWER].set(newer),
            None => self.ends[OLDER] = newer,
        }
        match newer {
            Some(newer) => self.get(newer).links[OLDER].set(older),
            None => self.ends[NEWER] = older,
        }
    }

    fn get(&self, record: NonNull<Record>) -> &Record {
        // SAFETY: this file passes only records that the list owns, so they are mapped.
        unsafe { record.as_ref() }
    }
}
