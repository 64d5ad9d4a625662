//! The list of live threads: ours, and those that are attached.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Condvar, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, ptr};

use super::control::Hold;
use super::fork::{self, ForkLocal};
use super::identity::{Inner, Thread, ThreadId};
use crate::overflow::Watch;
use crate::raw::StackLayout;

static REGISTRY: ForkLocal<Registry> = ForkLocal::new(Registry::new(None, None));
/// Told when a thread leaves, when waiters are let go, and when a stop ends.
static CHANGED: Condvar = Condvar::new();

pub(super) struct Registry {
    threads: Vec<Thread>,
    /// The caller of `fork`, in the child. It is apart because it is put here without allocating.
    survivor: Option<Thread>,
    /// Who has stopped the world.
    pub(super) stopper: Option<Thread>,
    /// The non-daemons that are in `wait_for_non_daemons`. They are let go together.
    pub(super) waiting_for_all: Vec<ThreadId>,
    /// How many sleep on `CHANGED`: with none, telling it would be a wasted system call.
    sleepers: usize,
}

/// A thread's own part of the registry.
#[derive(Default)]
pub(super) struct Membership {
    /// Its place in `threads`. Used under the lock.
    index: AtomicU32,
    /// Its watch, which is a thread-local. The thread sets this, and clears it under the lock.
    watch: AtomicPtr<Watch>,
}

impl Membership {
    /// Called by the thread before it first leaves its safepoint, which publishes it.
    ///
    /// # Safety
    ///
    /// The thread will [`remove`] itself before it exits.
    pub(super) unsafe fn publish_own_watch(&self) {
        Watch::with(|watch| self.watch.store(ptr::from_ref(watch).cast_mut(), Relaxed));
    }
}

pub(super) fn lock() -> MutexGuard<'static, Registry> {
    // If this fails, so does every spawn, and the registry stays empty.
    let _ = fork::follow();
    REGISTRY.lock()
}

impl Registry {
    const fn new(survivor: Option<Thread>, stopper: Option<Thread>) -> Self {
        Self { threads: Vec::new(), survivor, stopper, waiting_for_all: Vec::new(), sleepers: 0 }
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Thread> {
        self.survivor.iter().chain(&self.threads)
    }

    pub(super) fn contains(&self, thread: &Inner) -> bool {
        let is_it = |member: &Thread| ptr::eq(member.inner(), thread);
        self.survivor.as_ref().is_some_and(is_it)
            || self.threads.get(thread.membership.index.load(Relaxed) as usize).is_some_and(is_it)
    }

    /// Asks `thread`, if it is a member, to wait at its next safepoint.
    pub(super) fn hold(&self, thread: &Inner, hold: Hold) {
        if self.contains(thread) {
            thread.safepoint.request(hold);
            // SAFETY: a member's thread-locals are there while we have the lock.
            if let Some(watch) = unsafe { thread.membership.watch.load(Relaxed).as_ref() } {
                watch.poll.request_safepoint();
            }
        }
    }

    /// The stack of `thread`, if it is a member that we did not make.
    pub(super) fn attached_stack(&self, thread: &Inner) -> Option<StackLayout> {
        let is_attached = thread.stack.is_none() && self.contains(thread);
        // SAFETY: such a thread begins its watch before it is added, and ends it after it is removed.
        is_attached.then(|| unsafe { thread.membership.watch.load(Relaxed).as_ref() }?.stack())?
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

/// A thread that is listed, and counted by its scope, but may yet fail to be made.
#[must_use]
pub(super) struct Registration<'a>(&'a Inner);

/// Lists `thread`, which is at a safepoint. If the world is stopped, it stays there.
pub(super) fn add(thread: &Thread) -> Registration<'_> {
    let inner = thread.inner();
    inner.scope.iter().for_each(|scope| scope.one_more());
    let mut registry = lock();
    inner.membership.index.store(registry.threads.len() as u32, Relaxed);
    registry.threads.push(thread.clone());
    let stopped_by_another = registry.stopper.as_ref().is_some_and(|it| it.id() != thread.id());
    if stopped_by_another && inner.stops_with_world.load(Relaxed) {
        inner.safepoint.request(Hold::World);
    }
    Registration(inner)
}

impl Registration<'_> {
    /// The thread exists, and will remove itself.
    pub(super) fn keep(self) {
        mem::forget(self);
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        remove(self.0);
    }
}

/// Unlists `thread`, and lifts its holds. The caller has another handle to it, so nothing is freed.
pub(super) fn remove(thread: &Inner) {
    let mut registry = lock();
    thread.safepoint.release_all();
    thread.membership.watch.store(ptr::null_mut(), Relaxed);
    let was_survivor = registry.survivor.take_if(|it| ptr::eq(it.inner(), thread)).is_some();
    if !was_survivor && registry.contains(thread) {
        let index = thread.membership.index.load(Relaxed);
        registry.threads.swap_remove(index as usize);
        if let Some(moved) = registry.threads.get(index as usize) {
            moved.inner().membership.index.store(index, Relaxed);
        }
    }
    registry.announce_change();
    drop(registry);
    thread.scope.iter().for_each(|scope| scope.one_less());
}

/// # Safety
///
/// As for [`ForkLocal::replace`].
pub(super) unsafe fn start_again(survivor: Option<Thread>) {
    let was_member = |thread: &Thread| !thread.inner().membership.watch.load(Relaxed).is_null();
    let stopper = survivor.clone().filter(|thread| thread.inner().doing.is_stopper());
    // SAFETY: passed on to the caller.
    unsafe { REGISTRY.replace(Registry::new(survivor.filter(was_member), stopper)) }
}

/// Every live thread that rawthread made, and every [attached](crate::attach) one, oldest first.
pub fn threads() -> Vec<Thread> {
    // A thread with no tid is still being made.
    let mut threads: Vec<_> =
        lock().members().filter(|thread| thread.tid() != 0).cloned().collect();
    threads.sort_by_key(|thread| thread.id().number());
    threads
}
