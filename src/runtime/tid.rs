//! A thread's id in the kernel, which goes to another thread once this one has exited.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::raw::futex::{self, AtomicU32, Kind};

const ENDED: u32 = 1 << 31;

pub(crate) struct Tid {
    number: AtomicU32,
    /// How many threads are using the number, and `ENDED`. The count rises only while that is clear,
    /// and the thread exits only after it has set it and seen a count of 0.
    users: AtomicU32,
}

impl Tid {
    pub(crate) fn new() -> Self {
        Self { number: AtomicU32::new(0), users: AtomicU32::new(0) }
    }

    /// 0 until it is known.
    pub(crate) fn get(&self) -> u32 {
        self.number.load(Relaxed)
    }

    /// The creator and the child both call this, so each knows the tid without waiting.
    pub(crate) fn set(&self, tid: u32) {
        self.number.store(tid, Relaxed);
    }

    /// In the child of a fork, where the thread has a new id and its users are not there.
    pub(crate) fn survive_fork(&self, tid: u32) {
        self.set(tid);
        self.users.fetch_and(ENDED, Relaxed);
    }

    /// Calls `f`, which must not panic, while the thread cannot exit. `None` if it is too late.
    pub(crate) fn while_alive<T>(&self, f: impl FnOnce(u32) -> T) -> Option<T> {
        let one_more = |users| (users & ENDED == 0).then(|| users + 1);
        self.users.fetch_update(Acquire, Relaxed, one_more).ok()?;
        let result = f(self.get());
        if self.users.fetch_sub(1, Release) == ENDED + 1 {
            futex::wake_all(&self.users, Kind::Private);
        }
        Some(result)
    }

    /// Thread: turns new users away, and waits for those that there are.
    pub(crate) fn end(&self) {
        let mut users = self.users.fetch_or(ENDED, AcqRel) | ENDED;
        while users != ENDED {
            futex::wait(&self.users, users, Kind::Private, None);
            users = self.users.load(Acquire);
        }
    }
}
