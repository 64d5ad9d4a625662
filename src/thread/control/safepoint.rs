//! The word by which one thread holds another.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use crate::raw::futex::{self, AtomicU32, Kind};

/// Why a thread is held. Each is lifted by itself.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Hold {
    World = 1 << 1,
    Suspend = 1 << 2,
}

const SAFE: u32 = 1 << 0;
const HELD: u32 = Hold::World as u32 | Hold::Suspend as u32;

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
        if word & HELD != 0 {
            futex::wake_all(&self.word, Kind::Private);
        }
        word & SAFE == 0
    }

    /// Thread: waits until nothing holds it, and goes on.
    pub(crate) fn leave(&self) {
        while let Err(word) = self.word.compare_exchange(SAFE, 0, AcqRel, Acquire) {
            debug_assert!(word & SAFE != 0, "left a safepoint that was not entered");
            futex::wait(&self.word, word, Kind::Private, None);
        }
    }

    /// Holder: keeps the thread from leaving, once it is safe.
    pub(crate) fn request(&self, hold: Hold) {
        self.word.fetch_or(hold as u32, AcqRel);
    }

    /// Holder: whether there is no more to wait for. The thread is safe, or `hold` has been lifted.
    pub(crate) fn is_settled(&self, hold: Hold) -> bool {
        self.word.load(Acquire) & (SAFE | hold as u32) != hold as u32
    }

    /// Holder: sleeps once, for at most `timeout`.
    pub(crate) fn sleep_unless_settled(&self, hold: Hold, timeout: Duration) {
        let word = self.word.load(Acquire);
        if word & (SAFE | hold as u32) == hold as u32 {
            futex::wait(&self.word, word, Kind::Private, Some(timeout));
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
        self.is_held_by(Hold::World)
    }

    fn is_held_by(&self, hold: Hold) -> bool {
        let both = SAFE | hold as u32;
        self.word.load(Acquire) & both == both
    }

    fn clear(&self, holds: u32) {
        if self.word.fetch_and(!holds, AcqRel) & holds != 0 {
            futex::wake_all(&self.word, Kind::Private);
        }
    }
}
