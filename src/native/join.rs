//! What can be done with a thread once it exists: start it, join it or detach it.
//!
//! It mirrors glibc's `nptl/pthread_join_common.c` and `nptl/pthread_detach.c`.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::panic::RefUnwindSafe;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::record::{IdleRecord, OwnedRecord};
use super::routine::Launch;
use super::{cache, retired};
use crate::host::Libc;
use crate::process::{Deadline, Generation};

/// The right to join a thread. Dropping it detaches the thread.
pub(crate) struct NativeThread {
    record: ManuallyDrop<OwnedRecord>,
    tid: u32,
    pthread: usize,
    /// Not read from the record, which glibc may have reused or unmapped in the child of a fork.
    generation: Generation,
}

// SAFETY: through a shared reference, only atomics and fields that never change are read.
unsafe impl Sync for NativeThread {}
impl RefUnwindSafe for NativeThread {}

/// Why a join has no ended thread to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lost {
    /// This is the child of a fork, and the thread is from before it.
    Forked,
    /// The thread was killed, or made the exit call itself. Its stack must stay as it is for good.
    Killed,
}

impl NativeThread {
    pub(super) fn new(
        record: OwnedRecord,
        tid: u32,
        pthread: usize,
        generation: Generation,
    ) -> Self {
        Self { record: ManuallyDrop::new(record), tid, pthread, generation }
    }

    /// The kernel's id for the thread.
    pub(crate) fn tid(&self) -> u32 {
        self.tid
    }

    /// The libc's id for the thread.
    pub(crate) fn pthread(&self) -> usize {
        self.pthread
    }

    /// Waits until the thread is gone, and frees what it had.
    pub(crate) fn join(self) -> Result<(), Lost> {
        let record = self.into_record().ok_or(Lost::Forked)?;

        // Wait for the kernel's word, not the thread's: after ZOMBIE it still stands on its stack.
        // SAFETY: the record has had a thread.
        unsafe { record.host.wait(record.area, None) };
        if !record.has_finished() {
            return Err(Lost::Killed);
        }
        // SAFETY: the thread is gone, and no frame of the program's is left on its stack.
        cache::give_back(unsafe { IdleRecord::release(record) });
        Ok(())
    }

    /// Gives the thread up. A `supplied_stack` is dropped once the thread is gone.
    pub(crate) fn detach(self, supplied_stack: Option<Box<dyn Send>>) {
        // In the child of a fork, its caller may be running on that very stack.
        let Some(record) = self.into_record() else { return std::mem::forget(supplied_stack) };
        if supplied_stack.is_some() {
            retired::ANY_SUPPLIED.store(true, Relaxed);
        }
        record.supplied_stack.set(supplied_stack);
        // SAFETY: the record has had a thread, and is still ours alone.
        unsafe { record.host.detach(record.area) };

        // The detach races with the thread's end. Whichever comes second gets the record.
        if !record.handshake.detach() {
            return;
        }
        if record.mapping.is_some() {
            retired::retire(record);
            retired::reap();
        } else {
            // The record is in memory that we may not keep, and the thread is all but gone.
            // SAFETY: it has finished, and is gone once the wait returns.
            unsafe {
                record.host.wait(record.area, None);
                drop(IdleRecord::release(record));
            }
        }
    }

    /// Whether [`join`](Self::join) would return at once, after waiting at most `timeout` for that.
    pub(crate) fn ends_within(&self, timeout: Duration) -> bool {
        let record = &self.record;
        let has_ended = || !self.generation.is_current() || record.is_gone();
        // SAFETY: the record has had a thread.
        let sleep = |left| unsafe { record.host.wait(record.area, Some(left)) };
        has_ended() || !timeout.is_zero() && Deadline::after(timeout).wait(has_ended, sleep)
    }

    /// `None` in the child of a fork, where the thread is not there to wait for.
    pub(super) fn into_record(self) -> Option<OwnedRecord> {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `self` is not dropped, so the record is taken only here.
        this.generation.is_current().then(|| unsafe { ManuallyDrop::take(&mut this.record) })
    }
}

impl Drop for NativeThread {
    fn drop(&mut self) {
        // SAFETY: `self` is not used again, and its fields have no destructors.
        unsafe { std::ptr::read(self) }.detach(None);
    }
}

/// A thread whose gate is closed. If this is dropped, the thread exits and its launch is discarded.
pub(crate) struct GatedThread {
    thread: ManuallyDrop<NativeThread>,
    /// A copy of the record's, for the child of a fork to discard.
    launch: Option<ManuallyDrop<Launch>>,
}

impl GatedThread {
    pub(super) fn new(thread: NativeThread, launch: Option<ManuallyDrop<Launch>>) -> Self {
        Self { thread: ManuallyDrop::new(thread), launch }
    }

    pub(crate) fn thread(&self) -> &NativeThread {
        &self.thread
    }

    /// Sleeps until the thread has set itself up, and is at the gate.
    pub(crate) fn wait_until_initialized(&self) {
        self.thread.record.handshake.wait_until_initialized();
    }

    /// Opens the gate. That gives the launch to the thread, and so uses up the right to discard it.
    pub(crate) fn start(self) -> NativeThread {
        if self.thread.generation.is_current() {
            self.thread.record.handshake.start();
        }
        // SAFETY: `self` is not dropped, so the thread is taken only here.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).thread) }
    }

    /// Detaches the thread, and then opens the gate. So the caller has no more to do with its memory.
    #[cfg(stand_in)]
    pub(crate) fn start_detached(self) {
        let has_finished = self.thread.record.handshake.detach();
        debug_assert!(!has_finished, "it is still at the gate");
        std::mem::forget(self.start());
    }
}

impl Drop for GatedThread {
    fn drop(&mut self) {
        if !self.thread.generation.is_current() {
            // In this process no one will take the record's launch.
            return drop(self.launch.take().map(ManuallyDrop::into_inner));
        }
        // The gate is closed, so the thread does not touch the launch, and never will.
        let unused = self.thread.record.launch.take();
        self.thread.record.handshake.cancel();
        // SAFETY: the field is not used again.
        let _ = unsafe { ManuallyDrop::take(&mut self.thread) }.join();
        drop(unused);
    }
}
