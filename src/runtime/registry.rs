//! The list of live threads: ours, and those that are attached.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, ptr};

use super::current;
use super::identity::{Inner, Thread, ThreadId};
use super::safepoint::Hold;
use crate::overflow::Watch;
use crate::process::ForkLocal;
use crate::raw::StackLayout;

static REGISTRY: ForkLocal<Registry> =
    ForkLocal::new(Registry::new(None, None), Registry::after_fork);
/// Told when a thread leaves, when waiters are let go, and when a stop ends.
static CHANGED: Condvar = Condvar::new();

pub(super) struct Registry {
    threads: Vec<Thread>,
    /// The caller of `fork`, in the child. It is apart because it is put here without allocating.
    survivor: Option<Thread>,
    /// The handles of ended threads, which could not drop their own. It has room for all members.
    ended: Vec<Thread>,
    /// Whose turn it is to stop threads.
    pub(super) stopper: Option<Thread>,
    /// The non-daemons that are in `wait_for_non_daemons`. They are let go together.
    pub(super) waiting_for_all: Vec<ThreadId>,
    /// How many sleep on `CHANGED`: with none, telling it would be a wasted system call.
    sleepers: usize,
}

/// Lets holders find the calling thread's watch. It comes before the thread first leaves its
/// safepoint, which publishes it.
///
/// # Safety
///
/// `own` is the calling thread, which will [`remove`] itself before it exits.
pub(super) unsafe fn publish_watch(own: &Inner) {
    Watch::with(|watch| own.watch.store(ptr::from_ref(watch).cast_mut(), Relaxed));
}

pub(super) fn lock() -> MutexGuard<'static, Registry> {
    REGISTRY.lock()
}

impl Registry {
    const fn new(survivor: Option<Thread>, stopper: Option<Thread>) -> Self {
        Self {
            threads: Vec::new(),
            survivor,
            ended: Vec::new(),
            stopper,
            waiting_for_all: Vec::new(),
            sleepers: 0,
        }
    }

    /// The other threads are forgotten, not freed: they may have been changing what they had.
    fn after_fork(old: Option<Self>) -> Self {
        mem::forget(old);
        let caller = current::existing();
        let stopper = caller.clone().filter(|it| it.inner().is_stopper());
        Self::new(caller.filter(|it| !it.inner().watch.load(Relaxed).is_null()), stopper)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Thread> {
        self.survivor.iter().chain(&self.threads)
    }

    pub(super) fn contains(&self, thread: &Inner) -> bool {
        let is_it = |member: &Thread| ptr::eq(member.inner(), thread);
        self.survivor.as_ref().is_some_and(is_it)
            || self.threads.get(thread.index.load(Relaxed) as usize).is_some_and(is_it)
    }

    /// Asks `thread`, if it is a member, to wait at its next safepoint.
    pub(super) fn hold(&self, thread: &Inner, hold: Hold) {
        // One that is safe already need not poll, and its watch is on a page that is dear to touch.
        if self.contains(thread) && thread.safepoint.request(hold) {
            // SAFETY: a member's thread-locals are there while we have the lock.
            if let Some(watch) = unsafe { thread.watch.load(Relaxed).as_ref() } {
                watch.poll.request_safepoint();
            }
        }
    }

    /// Unlocks until something changes, or for at most `timeout`.
    pub(super) fn sleep(mut this: MutexGuard<'_, Self>, timeout: Duration) -> MutexGuard<'_, Self> {
        this.sleepers += 1;
        this = CHANGED.wait_timeout(this, timeout).unwrap_or_else(PoisonError::into_inner).0;
        this.sleepers -= 1;
        this
    }

    pub(super) fn announce_change(&self) {
        if self.sleepers > 0 {
            CHANGED.notify_all();
        }
    }
}

/// Lists `thread`, which is at a safepoint. If a stop covers it, it stays there.
pub(super) fn add(thread: &Thread) {
    let inner = thread.inner();
    inner.scope.iter().for_each(|scope| scope.one_more());
    let mut registry = lock();
    let index = registry.threads.len();
    inner.index.store(index as u32, Relaxed);
    registry.threads.push(thread.clone());
    registry.ended.clear();
    registry.ended.reserve(index + 2);
    if let Some(stopper) = registry.stopper.as_ref().filter(|it| it.id() != thread.id()) {
        let asked_by = &inner.stops.asked_by;
        // One that has been asked already has detached since, and is back.
        if asked_by.load(Relaxed) == 0 && inner.stops_with_world.load(Relaxed) {
            asked_by.store(stopper.inner().stops.of_world.load(Relaxed), Relaxed);
        }
        if asked_by.load(Relaxed) != 0 {
            inner.safepoint.request(Hold::Stop);
        }
    }
}

/// Unlists `thread` if it is a member, and lifts its holds. It neither allocates nor frees.
///
/// # Safety
///
/// `thread` is alive at the call. It may not be afterwards, so it is a pointer.
pub(super) unsafe fn remove(thread: *const Inner) {
    let mut registry = lock();
    // SAFETY: the registry's handles are dropped only under the lock.
    let inner = unsafe { &*thread };
    let handle = match registry.survivor.take_if(|it| ptr::eq(it.inner(), thread)) {
        Some(survivor) => survivor,
        None if registry.contains(inner) => {
            let index = inner.index.load(Relaxed);
            let handle = registry.threads.swap_remove(index as usize);
            if let Some(moved) = registry.threads.get(index as usize) {
                moved.inner().index.store(index, Relaxed);
            }
            handle
        }
        None => return,
    };
    inner.safepoint.release_all();
    inner.watch.store(ptr::null_mut(), Relaxed);
    inner.scope.iter().for_each(|scope| scope.one_less());
    registry.announce_change();
    // There is room, except for the survivor of a fork in a child that has made no thread.
    if registry.ended.len() < registry.ended.capacity() {
        registry.ended.push(handle);
    } else {
        mem::forget(handle);
    }
}

/// Drops the handles that ended threads have left, and the room that a burst of threads took.
pub(crate) fn sweep() {
    const LEAST_ROOM: usize = 64;
    let mut registry = lock();
    registry.ended.clear();
    let room = LEAST_ROOM.max(2 * registry.threads.len());
    if registry.threads.capacity() > 2 * room {
        registry.threads.shrink_to(room);
        registry.ended.shrink_to(room);
    }
}

impl Thread {
    /// Where its stack and zones lie, and how the zones were made. `None` for a thread that
    /// rawthread did not make, unless it is [attached](crate::attach).
    pub fn stack_layout(&self) -> Option<StackLayout> {
        let inner = self.inner();
        if inner.is_ours {
            return inner.stack.get().copied();
        }
        let registry = lock();
        // SAFETY: such a thread begins its watch before it is added, and ends it after it is removed.
        registry.contains(inner).then(|| unsafe { inner.watch.load(Relaxed).as_ref() }?.stack())?
    }
}

/// Every live thread that rawthread made, and every [attached](crate::attach) one, oldest first.
pub fn threads() -> Vec<Thread> {
    // A thread with no tid is still being made.
    let mut threads: Vec<_> =
        lock().members().filter(|thread| thread.tid() != 0).cloned().collect();
    threads.sort_by_key(|thread| thread.id().number());
    threads
}
