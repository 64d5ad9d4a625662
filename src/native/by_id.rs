//! Having a thread by its `pthread_t`. The stand-in's threads are [lent](super::lent) from their birth.

#![allow(unsafe_code)]

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::cache;
use super::create::Built;
use super::join::NativeThread;
use super::record::{IdleRecord, OwnedRecord, Record};
use super::routine::Notes;
use crate::host::{Area, ControlBlocks, Libc};
use crate::process::Generation;

/// The way from a thread's area to its record.
#[derive(Clone, Copy)]
pub(crate) struct Lent(NonNull<Record>);

impl Lent {
    /// # Safety
    ///
    /// This copy of the crate built the area, which is not freed while the result is used.
    pub(crate) unsafe fn of(control_blocks: &ControlBlocks, area: Area) -> Self {
        // SAFETY: the area holds a record there.
        Self(unsafe { NonNull::new_unchecked(control_blocks.record_place(area)) }.cast())
    }

    fn record(&self) -> &Record {
        // SAFETY: the caller of `of` vouched for it.
        unsafe { self.0.as_ref() }
    }

    /// Lends a thread that is yet to be cloned.
    ///
    /// # Safety
    ///
    /// Once the thread may run, its creator forgets the [`NativeThread`] that it gets.
    pub(crate) unsafe fn lend(self) {
        self.record().lending.lend();
    }

    /// `None` if another caller has, or the thread itself.
    pub(crate) fn take_back(self) -> Option<NativeThread> {
        let record = self.record();
        // SAFETY: the flag gives the record to one caller, and its area has had a thread.
        record.lending.take_back().then(|| unsafe {
            let pthread = record.host.pthread(record.area);
            NativeThread::new(OwnedRecord::from_ptr(self.0), 0, pthread, record.generation.get())
        })
    }

    /// Whether it has been neither joined nor detached through us.
    pub(crate) fn is_lent(self) -> bool {
        self.record().lending.is_lent()
    }

    pub(crate) fn notes(self) -> NonNull<Notes> {
        self.record().notes()
    }

    /// Whether this is the child of a fork, and the thread stayed behind.
    pub(crate) fn is_left_behind(self) -> bool {
        !self.record().generation.get().is_current()
    }

    /// For the thread that forked, in the child, where it lives on.
    pub(crate) fn carry_over(self, child: Generation) {
        self.record().generation.set(child);
    }
}

impl Built {
    pub(crate) fn area(&self) -> Area {
        self.record.area
    }
}

impl NativeThread {
    /// Frees a thread however it ended, as `pthread_join` does.
    ///
    /// # Safety
    ///
    /// The thread is gone or left behind, and nothing on its stack is needed any more.
    pub(crate) unsafe fn free(self) {
        if let Some(record) = self.into_record() {
            // SAFETY: it asks just that.
            cache::give_back(unsafe { IdleRecord::release(record) });
        }
    }
}

/// In the child of a fork: threads that stayed behind, linked through their records.
pub(crate) struct LeftBehind(AtomicPtr<Record>);

impl LeftBehind {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// # Safety
    ///
    /// The thread stayed behind and is on no other list, and the caller is the process's only one.
    pub(crate) unsafe fn add(&self, thread: Lent) {
        thread.record().links[0].set(NonNull::new(self.0.swap(thread.0.as_ptr(), AcqRel)));
    }

    /// Unmaps their stacks. Returns whether there were any.
    ///
    /// # Safety
    ///
    /// Nothing on those stacks is needed any more.
    pub(crate) unsafe fn free(&self) -> bool {
        let any = !self.0.load(Acquire).is_null();
        let mut next = any.then(|| NonNull::new(self.0.swap(null_mut(), AcqRel))).flatten();
        while let Some(record) = next {
            // SAFETY: the swap gave us the records, and their threads are not in this process.
            unsafe {
                next = record.as_ref().links[0].get();
                drop(IdleRecord::release(OwnedRecord::from_ptr(record)));
            }
        }
        any
    }
}
