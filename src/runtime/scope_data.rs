//! Counts what a scope must wait for: each thread, and each result.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::process::Generation;
use crate::raw::futex::{self, Kind};

pub(crate) struct ScopeData {
    /// The count, and `WAITING`. Each decrement releases and the waiter acquires, so all that the
    /// threads did happens before the scope ends.
    count: AtomicU32,
    panicked: AtomicBool,
    generation: Generation,
}

const WAITING: u32 = 1 << 31;

impl ScopeData {
    pub(crate) fn new() -> Self {
        let (count, panicked) = Default::default();
        Self { count, panicked, generation: Generation::current() }
    }

    /// After a fork the count may include threads that are not there, so it cannot be waited for,
    /// and must not be given new ones.
    pub(crate) fn was_forked(&self) -> bool {
        !self.generation.is_current()
    }

    pub(crate) fn one_more(&self) {
        // Only leaked handles could get this far.
        if self.count.fetch_add(1, Relaxed) & !WAITING > WAITING / 2 {
            std::process::abort();
        }
    }

    pub(crate) fn one_less(&self) {
        if self.count.fetch_sub(1, Release) == WAITING + 1 {
            futex::wake_all(&self.count, Kind::Private);
        }
    }

    pub(crate) fn result_dropped(&self, unseen_panic: bool) {
        self.panicked.fetch_or(unseen_panic, Relaxed);
        self.one_less();
    }

    /// Waits for a count of 0. False if a fork has made that hopeless.
    pub(crate) fn wait(&self) -> bool {
        loop {
            match self.count.fetch_or(WAITING, Acquire) | WAITING {
                WAITING => return true,
                _ if self.was_forked() => return false,
                count => futex::wait(&self.count, count, Kind::Private, None),
            }
        }
    }

    pub(crate) fn any_panicked(&self) -> bool {
        self.panicked.load(Relaxed)
    }
}
