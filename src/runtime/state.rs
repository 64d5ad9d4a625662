//! What a thread is doing.

use std::fmt;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

/// What a thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// The kernel thread exists, but has not yet set itself up.
    Allocated,
    /// It waits at the gate for [`start`](crate::Initialized::start).
    Initialized,
    /// It runs, or waits in a way that rawthread is not told of: for a lock, say, or for input.
    Runnable,
    /// It is in [`park`](crate::park) or [`park_timeout`](crate::park_timeout).
    Parked,
    /// It is in [`sleep`](crate::sleep) or [`sleep_interruptibly`](crate::sleep_interruptibly).
    Sleeping,
    /// It is in a [`blocking`](crate::blocking) region, or waits for other threads to end.
    Blocked,
    /// It is held by [`suspend`](crate::Thread::suspend), or at a checkpoint by
    /// [`stop_the_world`](crate::stop_the_world) or [`stop_threads`](crate::stop_threads).
    Suspended,
    /// It has ended.
    Zombie,
}

impl fmt::Display for State {
    /// The name in capitals, as HotSpot writes it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase())
    }
}

/// The state that a thread gives itself, for any other to read. Only a holder can suspend it, so
/// [`State::Suspended`] is read from its safepoint.
pub(super) struct OwnState(AtomicU8);

impl OwnState {
    pub(super) fn new(state: State) -> Self {
        Self(AtomicU8::new(state as u8))
    }

    pub(super) fn get(&self) -> State {
        use State::{
            Allocated, Blocked, Initialized, Parked, Runnable, Sleeping, Suspended, Zombie,
        };
        let all = [Allocated, Initialized, Runnable, Parked, Sleeping, Blocked, Suspended, Zombie];
        all[usize::from(self.0.load(Acquire))]
    }

    pub(super) fn set(&self, state: State) {
        self.0.store(state as u8, Release);
    }
}
