//! The word by which one thread holds another.
//!
//! It mirrors the poll word in HotSpot's `share/runtime/safepointMechanism.cpp`.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use crate::raw::futex::{self, AtomicU32, Kind};

/// Why a thread is held. Each is lifted by itself.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Hold {
    Stop = 1 << 1,
    Suspend = 1 << 2,
}

const SAFE: u32 = 1 << 0;
const HELD: u32 = Hold::Stop as u32 | Hold::Suspend as u32;
const WAITING: u32 = 1 << 3;

/// A wake walks all the sleepers in one bucket of a hash table. Since Linux 6.17 private futexes
/// have a table of as few as 16 buckets, which every parked thread is in. Shared ones have at least
/// 256 for each CPU.
const KIND: Kind = Kind::Shared;

/// One thread's safepoint.
pub(crate) struct Safepoint {
    /// | `SAFE` | a hold | The thread |
    /// |---|---|---|
    /// | no | no | runs |
    /// | no | yes | runs to its next poll, while the holder waits |
    /// | yes | no | is blocked, or has not begun, and may go on when it likes |
    /// | yes | yes | cannot go on |
    ///
    /// Only the thread changes `SAFE`, and clears it only by a compare-and-swap from a value with no
    /// hold. So a holder that has seen `SAFE` beside its bit knows that it stays. All changes are
    /// acquire-release: the holder sees the thread's writes, and afterwards the thread the holder's.
    ///
    /// The thread or a holder sets `WAITING` before it sleeps, and only beside a hold. Lifting a
    /// hold clears it. Without it nobody is woken, so a blocked thread costs a stop no system call.
    word: AtomicU32,
}

impl Safepoint {
    /// A thread begins safe.
    pub(crate) const fn new() -> Self {
        Self { word: AtomicU32::new(SAFE) }
    }

    /// Thread: says that it is safe. False if it was already.
    pub(crate) fn enter(&self) -> bool {
        let word = self.word.fetch_or(SAFE, AcqRel);
        self.wake_sleepers(word);
        word & SAFE == 0
    }

    /// Thread: waits until nothing holds it, and goes on.
    pub(crate) fn leave(&self) {
        while let Err(word) = self.word.compare_exchange(SAFE, 0, AcqRel, Acquire) {
            debug_assert!(word & SAFE != 0, "left a safepoint that was not entered");
            self.sleep(word, None);
        }
    }

    /// Holder: keeps the thread from leaving, once it is safe. True if it is not safe yet.
    pub(crate) fn request(&self, hold: Hold) -> bool {
        self.word.fetch_or(hold as u32, AcqRel) & SAFE == 0
    }

    /// Holder: whether there is no more to wait for. The thread is safe, or `hold` has been lifted.
    pub(crate) fn is_settled(&self, hold: Hold) -> bool {
        self.word.load(Acquire) & (SAFE | hold as u32) != hold as u32
    }

    /// Holder: sleeps once, for at most `timeout`.
    pub(crate) fn sleep_unless_settled(&self, hold: Hold, timeout: Duration) {
        let word = self.word.load(Acquire);
        if word & (SAFE | hold as u32) == hold as u32 {
            self.sleep(word, Some(timeout));
        }
    }

    /// Holder: lifts `hold`.
    pub(crate) fn release(&self, hold: Hold) {
        self.clear(hold as u32);
    }

    /// Lifts every hold, for a thread that no holder can find any more.
    pub(crate) fn release_all(&self) {
        self.clear(HELD);
    }

    pub(crate) fn is_safe(&self) -> bool {
        self.word.load(Acquire) & SAFE != 0
    }

    pub(crate) fn is_suspended(&self) -> bool {
        self.is_held_by(Hold::Suspend)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.is_held_by(Hold::Stop)
    }

    pub(crate) fn is_held(&self) -> bool {
        let word = self.word.load(Acquire);
        word & SAFE != 0 && word & HELD != 0
    }

    fn is_held_by(&self, hold: Hold) -> bool {
        let both = SAFE | hold as u32;
        self.word.load(Acquire) & both == both
    }

    fn clear(&self, holds: u32) {
        self.wake_sleepers(self.word.fetch_and(!(holds | WAITING), AcqRel));
    }

    /// Sleeps unless the word has changed from `seen`, which has a hold.
    fn sleep(&self, seen: u32, timeout: Option<Duration>) {
        if self.word.compare_exchange(seen, seen | WAITING, AcqRel, Acquire).is_ok() {
            futex::wait(&self.word, seen | WAITING, KIND, timeout);
        }
    }

    /// Follows a change of the word from `before`.
    fn wake_sleepers(&self, before: u32) {
        if before & WAITING != 0 {
            futex::wake_all(&self.word, KIND);
        }
    }
}
