//! A thread that is lent to C code, which knows it by its `pthread_t` alone.
//!
//! C code may give such a thread up through the libc's own join or detach, and we are not told. So the
//! libc is left able to free it. Whoever of us clears the record's `is_lent` has the thread back.

use std::mem;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::join::Thread;
use super::record::{Mapping, Record};
use crate::host::Libc;
use crate::raw::stack::unmap_memory;

impl Thread {
    /// Gives the thread to the libc. A stack that it cannot free stays mapped for good.
    pub(crate) fn lend(self) {
        let Some(record) = self.into_record() else { return };
        let is_ours = record.mapping.as_ref().is_some_and(|it| it.stack.layout() == record.stack);
        let pages = record.stack.usable().start..record.stack.thread_area().end;
        // SAFETY: the thread is still ours alone, and so are the pages.
        if is_ours && unsafe { record.host.lend(record.area, pages) } {
            record.is_lent.store(true, Release);
            // This races with the thread's end, as a detach does.
            if record.handshake.detach() {
                // SAFETY: the thread has finished, and no one has its `pthread_t` to free it by yet.
                unsafe { unmap_the_rest(&record) };
            }
        }
    }
}

/// Child: announces ZOMBIE. True if no one will free the thread, so that it has to see to that itself.
///
/// # Safety
///
/// The record is the calling thread's, which is in the `finish` of [`Libc::exit`].
pub(super) unsafe fn finish(record: &Record) -> bool {
    // SAFETY: this is the one call.
    let is_detached_in_libc = unsafe { record.host.was_detached(record.area) };
    let is_given_up = record.handshake.finish();
    if is_detached_in_libc && record.is_lent.swap(false, AcqRel) {
        return true;
    }
    if is_given_up && record.is_lent.load(Acquire) {
        // SAFETY: `lend` came first, and so left this to us.
        unsafe { unmap_the_rest(record) };
        return false;
    }
    is_given_up
}

/// Unmaps the zones and the signal stack, which the libc knows nothing of.
///
/// # Safety
///
/// The thread has finished, and its record is never dropped. This is called once.
unsafe fn unmap_the_rest(record: &Record) {
    // SAFETY: no one else frees the mapping, and the thread needs neither part any more.
    unsafe {
        if let Some(Mapping { stack, .. }) = ptr::read(&record.mapping) {
            let layout = stack.layout();
            mem::forget(stack);
            unmap_memory(layout.zones());
            unmap_memory(layout.thread_area().end..layout.whole().end);
        }
    }
}

#[cfg(stand_in)]
pub(crate) use by_id::Lent;

/// The stand-in's threads are lent from their birth.
#[cfg(stand_in)]
mod by_id {
    use std::ptr::NonNull;
    use std::sync::atomic::Ordering::{AcqRel, Release};

    use crate::host::{Area, ControlBlocks, Libc};
    use crate::native::record::{OwnedRecord, Record, Vacant};
    use crate::native::{Notes, Thread, cache};
    use crate::process::Generation;

    /// The way from a thread's area to its record.
    #[derive(Clone, Copy)]
    pub(crate) struct Lent(NonNull<Record>);

    impl Lent {
        /// # Safety
        ///
        /// This copy of the crate built the area, which is not freed while the result is used.
        pub(crate) unsafe fn of(control_blocks: &ControlBlocks, area: Area) -> Self {
            // SAFETY: an area's annex holds its record.
            Self(unsafe { NonNull::new_unchecked(control_blocks.annex(area)) }.cast())
        }

        fn record(&self) -> &Record {
            // SAFETY: the caller of `of` vouched for it.
            unsafe { self.0.as_ref() }
        }

        /// Lends a thread that is yet to be cloned.
        ///
        /// # Safety
        ///
        /// Once the thread may run, its creator forgets the [`Thread`] that it gets.
        pub(crate) unsafe fn lend(self) {
            self.record().is_lent.store(true, Release);
        }

        /// `None` if another caller has, or the thread itself.
        pub(crate) fn take_back(self) -> Option<Thread> {
            let record = self.record();
            // SAFETY: the flag gives the record to one caller, and its area has had a thread.
            record.is_lent.swap(false, AcqRel).then(|| unsafe {
                let pthread = record.host.pthread(record.area);
                Thread::new(OwnedRecord::from_ptr(self.0), 0, pthread, record.generation.get())
            })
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

    impl Thread {
        /// Frees a thread however it ended, as `pthread_join` does.
        ///
        /// # Safety
        ///
        /// The thread is gone or left behind, and nothing on its stack is needed any more.
        pub(crate) unsafe fn free(self) {
            if let Some(record) = self.into_record() {
                // SAFETY: it asks just that.
                cache::give_back(unsafe { Vacant::release(record) });
            }
        }
    }
}
