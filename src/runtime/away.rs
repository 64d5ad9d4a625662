//! A thread's own side of a safepoint: polling, and blocking regions.

use std::sync::atomic::Ordering::Relaxed;

use super::current;
use super::identity::Inner;
use super::state::State;
use crate::overflow::{self, Watch};

/// The safepoint poll. With nothing pending it is one load and one branch.
///
/// Here the thread is held for [`Thread::suspend`](crate::Thread::suspend) and
/// [`stop_the_world`](crate::stop_the_world), and from here a stack overflow unwinds to the nearest
/// [`overflow::catch`]. Call it on entry to recursive functions and in long loops.
///
/// With `panic=abort` it leaves overflows to [`overflow::check`].
#[inline(always)]
pub fn checkpoint() {
    if Watch::with(|watch| watch.poll.is_raised()) {
        answer_poll();
    }
}

#[cold]
#[inline(never)]
fn answer_poll() {
    if Watch::with(|watch| watch.poll.take_safepoint_request()) {
        while_away(State::Runnable, || {});
    }
    overflow::deliver();
}

/// Runs `f` as a blocking region, like HotSpot's `_thread_in_native`.
///
/// [`stop_the_world`](crate::stop_the_world) and [`suspend`](crate::Thread::suspend) do not wait
/// for a thread that is inside one; it waits for them on its way out. So `f` must keep away from
/// what they protect. This crate's `park`, `sleep`, `join` and `scope` wait in such a region.
pub fn blocking<T>(f: impl FnOnce() -> T) -> T {
    while_away(State::Blocked, f)
}

/// Runs `f` at a safepoint, showing `state`.
pub(super) fn while_away<T>(state: State, f: impl FnOnce() -> T) -> T {
    current::with(|thread| {
        let _away = thread.and_then(|thread| Away::new(thread, state));
        f()
    })
}

/// Comes back from a safepoint when dropped, even by a panic.
struct Away<'a> {
    thread: &'a Inner,
    before: State,
    outermost: bool,
}

impl<'a> Away<'a> {
    fn new(thread: &'a Inner, state: State) -> Option<Self> {
        let before = thread.state.get();
        // A poll inside a blocking region changes nothing.
        if state == State::Runnable && thread.safepoint.is_safe() {
            return None;
        }
        thread.state.set(state);
        // A stopper never counts as safe: if it were suspended, all other threads would stay stopped.
        let outermost = !thread.is_stopper.load(Relaxed) && thread.safepoint.enter();
        Some(Self { thread, before, outermost })
    }
}

impl Drop for Away<'_> {
    fn drop(&mut self) {
        self.thread.state.set(self.before);
        if self.outermost {
            self.thread.safepoint.leave();
        }
    }
}
