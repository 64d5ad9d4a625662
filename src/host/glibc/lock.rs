//! glibc's private futex lock, which we take as it does.
//!
//! It mirrors `lll_lock` in glibc's `sysdeps/nptl/lowlevellock.h`.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::library::Symbols;

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

pub(super) struct Lock<'a> {
    word: &'a AtomicU32,
    wait_for_lock: extern "C" fn(&AtomicU32),
    wake_waiter: extern "C" fn(&AtomicU32),
}

impl<'a> Lock<'a> {
    pub(super) fn new(word: &'a AtomicU32, symbols: &Symbols) -> Self {
        Self { word, wait_for_lock: symbols.wait_for_lock, wake_waiter: symbols.wake_waiter }
    }

    /// Whether the word holds a value that a lock can have.
    pub(super) fn is_plausible(&self) -> bool {
        self.word.load(Relaxed) <= CONTENDED
    }

    pub(super) fn lock(&self) -> LockGuard<'_> {
        if self.word.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            (self.wait_for_lock)(self.word);
        }
        LockGuard(self)
    }
}

/// Unlocks when dropped.
pub(super) struct LockGuard<'a>(&'a Lock<'a>);

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        if self.0.word.swap(FREE, Release) == CONTENDED {
            (self.0.wake_waiter)(self.0.word);
        }
    }
}
