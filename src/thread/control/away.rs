//! A thread's own side of a safepoint: polling, and blocking regions.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use crate::overflow::{self, Watch};
use crate::thread::current;
use crate::thread::identity::Inner;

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
        while_away(Activity::Running, || {});
    }
    overflow::deliver();
}

/// Runs `f` as a blocking region, like HotSpot's `_thread_in_native`.
///
/// [`stop_the_world`](crate::stop_the_world) and [`suspend`](crate::Thread::suspend) do not wait
/// for a thread that is inside one; it waits for them on its way out. So `f` must keep away from
/// what they protect. This crate's `park`, `sleep`, `join` and `scope` wait in such a region.
pub fn blocking<T>(f: impl FnOnce() -> T) -> T {
    while_away(Activity::Blocked, f)
}

/// Runs `f` at a safepoint, showing `activity`.
pub(crate) fn while_away<T>(activity: Activity, f: impl FnOnce() -> T) -> T {
    current::with(|thread| {
        let _away = thread.and_then(|thread| Away::new(thread, activity));
        f()
    })
}

/// Comes back from a safepoint when dropped, even by a panic.
struct Away<'a> {
    thread: &'a Inner,
    before: Activity,
    outermost: bool,
}

impl<'a> Away<'a> {
    fn new(thread: &'a Inner, activity: Activity) -> Option<Self> {
        let before = thread.doing.get();
        // A poll inside a blocking region changes nothing.
        if activity == Activity::Running && thread.safepoint.is_safe() {
            return None;
        }
        thread.doing.set(activity);
        // If the stopper could be suspended, it would be with the world in its hand.
        let outermost = !thread.doing.is_stopper() && thread.safepoint.enter();
        Some(Self { thread, before, outermost })
    }
}

impl Drop for Away<'_> {
    fn drop(&mut self) {
        self.thread.doing.set(self.before);
        if self.outermost {
            self.thread.safepoint.leave();
        }
    }
}

/// Why a thread is at a safepoint, for [`State`](crate::State).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Running,
    Parked,
    Sleeping,
    Blocked,
}

/// What one thread says of itself, for any to read.
#[derive(Default)]
pub(crate) struct Doing {
    activity: AtomicU8,
    is_stopper: AtomicBool,
}

impl Doing {
    pub(crate) fn get(&self) -> Activity {
        use Activity::{Blocked, Parked, Running, Sleeping};
        [Running, Parked, Sleeping, Blocked][usize::from(self.activity.load(Relaxed))]
    }

    fn set(&self, activity: Activity) {
        self.activity.store(activity as u8, Relaxed);
    }

    pub(crate) fn is_stopper(&self) -> bool {
        self.is_stopper.load(Relaxed)
    }

    pub(super) fn set_stopper(&self, is_stopper: bool) {
        self.is_stopper.store(is_stopper, Relaxed);
        // Polls made during the stop were not answered.
        Watch::with(|watch| watch.poll.request_safepoint());
    }
}
