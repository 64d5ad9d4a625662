//! Owning a kernel thread: waiting for it, or giving it up.

use std::time::Duration;

use memmap2::MmapMut;

use super::control::{Activity, while_away};
use super::current;
use super::deadline::Deadline;
use super::fork::Generation;
use super::identity::Thread;
use super::slot::{self, Lease, OwnedSlot, SuppliedStack};
use crate::raw::JoinWord;

/// A kernel thread and its slot. Dropping it detaches the thread.
pub(super) struct Native {
    thread: Thread,
    /// Taken by `join`, `cancel` or `drop`.
    slot: Option<OwnedSlot>,
    generation: Generation,
}

/// The thread was made before a fork, and stayed in the parent process.
pub(super) struct LeftInParent;

impl Native {
    pub(super) fn new(thread: Thread, slot: Lease) -> Self {
        Self { thread, slot: Some(slot.into_slot()), generation: Generation::current() }
    }

    pub(super) fn thread(&self) -> &Thread {
        &self.thread
    }

    pub(super) fn keep_supplied_stack(&mut self, stack: Option<SuppliedStack>) {
        if let Some(slot) = &mut self.slot {
            slot.supplied = stack;
        }
    }

    /// Whether `join` would return at once, after waiting at most `timeout` for that.
    pub(super) fn ends_within(&self, timeout: Duration) -> bool {
        let Ok(word) = self.join_word() else { return true };
        if timeout.is_zero() {
            return word.is_clear();
        }
        self.refuse_to_wait_for_self();
        let wait =
            || Deadline::after(timeout).wait(|| word.is_clear(), |left| word.sleep(Some(left)));
        while_away(Activity::Blocked, wait)
    }

    /// Waits until the thread is gone, and returns the stack that it was given, if any.
    pub(super) fn join(mut self) -> Result<Option<MmapMut>, LeftInParent> {
        let word = self.join_word()?;
        self.refuse_to_wait_for_self();
        while_away(Activity::Blocked, || word.wait());
        Ok(self.slot.take().and_then(slot::release))
    }

    /// Tells a thread at the gate to exit, and waits until it has.
    pub(super) fn cancel(mut self) {
        if let Ok(word) = self.join_word() {
            self.thread.inner().handshake.cancel();
            word.wait();
            self.slot.take().and_then(slot::release);
        }
    }

    fn join_word(&self) -> Result<&JoinWord, LeftInParent> {
        let slot = self.slot.as_ref().filter(|_| self.generation.is_current());
        slot.map(|slot| slot.join_word()).ok_or(LeftInParent)
    }

    fn refuse_to_wait_for_self(&self) {
        let is_self = current::is(self.thread.inner());
        assert!(!is_self, "failed to join thread: a thread cannot join itself (deadlock avoided)");
    }
}

impl Drop for Native {
    fn drop(&mut self) {
        // After a fork, the caller of that may be running on the slot, and its malloc state is stale.
        if let Some(slot) = self.slot.take().filter(|_| self.generation.is_current()) {
            slot::orphan(slot, self.thread.inner());
        }
    }
}
