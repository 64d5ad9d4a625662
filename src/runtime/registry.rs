//! The list of live threads: ours, and those that are attached.
//!
//! Two rules keep its lock harmless. No allocator is called under it, since a global allocator may itself
//! spawn, sleep or park. And an exiting thread does not take it, since that thread blocks signals, and
//! the holder may have been stopped by one. It [`depart`]s, and the next [`sweep`] takes it off the list.
//!
//! It mirrors `Threads::add` and `Threads::remove` in HotSpot's `share/runtime/threads.cpp`.

#![allow(unsafe_code)]

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::time::Duration;
use std::{mem, ptr};

use super::current;
use super::identity::{Inner, Thread};
use super::safepoint::Hold;
use super::state::State;
use crate::overflow::Watch;
use crate::process::ForkLocal;
use crate::raw::StackLayout;
use crate::raw::futex::{self, Kind};

static REGISTRY: ForkLocal<Registry> =
    ForkLocal::new(Registry::new(None, None), Registry::after_fork);
/// The last thread to depart, which leads to the others. All are still listed, which keeps them alive.
static DEPARTED: AtomicPtr<Inner> = AtomicPtr::new(ptr::null_mut());
/// Changes when a thread leaves, when waiters are let go, and when a stop ends.
static CHANGES: AtomicU32 = AtomicU32::new(0);
/// The lowest bit of `CHANGES`. Without it, a wake would be a wasted system call.
const HAS_SLEEPERS: u32 = 1;
/// The list does not shrink below room for this many threads.
const LEAST_ROOM: usize = 64;

pub(super) struct Registry {
    threads: Vec<Thread>,
    /// The caller of `fork`, in the child. It is apart because it is put here without allocating.
    survivor: Option<Thread>,
    /// Whose turn it is to stop threads.
    pub(super) stopper: Option<Thread>,
}

/// Lets holders find the calling thread's watch. It comes before the thread first leaves its
/// safepoint, which publishes it.
///
/// # Safety
///
/// `own` is the calling thread, which will [`depart`] or [`remove`] itself before it exits.
pub(super) unsafe fn publish_watch(own: &Inner) {
    Watch::with(|watch| own.watch.store(ptr::from_ref(watch).cast_mut(), Relaxed));
}

pub(super) fn lock() -> MutexGuard<'static, Registry> {
    REGISTRY.lock()
}

/// Locks, with room for `wanted` handles in `spare`, which is empty.
pub(super) fn lock_with_room(
    spare: &mut Vec<Thread>,
    wanted: impl Fn(&Registry) -> usize,
) -> MutexGuard<'static, Registry> {
    loop {
        let registry = lock();
        let wanted = wanted(&registry);
        if wanted <= spare.capacity() {
            return registry;
        }
        drop(registry);
        // With some more, for the threads that come meanwhile.
        *spare = Vec::with_capacity(wanted + wanted / 8);
    }
}

/// Returns true if `is_done` does. Otherwise sleeps until something changes, for at most `timeout`.
pub(super) fn done_or_sleep(timeout: Duration, is_done: impl FnOnce(&Registry) -> bool) -> bool {
    // Read first, so that a change that `is_done` misses keeps us from sleeping.
    let seen = CHANGES.fetch_or(HAS_SLEEPERS, AcqRel) | HAS_SLEEPERS;
    let is_done = is_done(&lock());
    if !is_done {
        futex::wait(&CHANGES, seen, Kind::Private, Some(timeout));
    }
    is_done
}

pub(super) fn announce_change() {
    let next = |changes: u32| Some((changes | HAS_SLEEPERS).wrapping_add(1));
    if CHANGES.fetch_update(AcqRel, Relaxed, next).is_ok_and(|before| before & HAS_SLEEPERS != 0) {
        futex::wake_all(&CHANGES, Kind::Private);
    }
}

impl Registry {
    const fn new(survivor: Option<Thread>, stopper: Option<Thread>) -> Self {
        Self { threads: Vec::new(), survivor, stopper }
    }

    /// The other threads are forgotten, not freed: they may have been changing what they had.
    fn after_fork(old: Option<Self>) -> Self {
        mem::forget(old);
        DEPARTED.store(ptr::null_mut(), Relaxed);
        let caller = current::existing();
        let stopper = caller.clone().filter(|it| it.inner().is_stopper());
        Self::new(caller.filter(|it| !it.inner().watch.load(Relaxed).is_null()), stopper)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Thread> {
        self.survivor.iter().chain(&self.threads).filter(|it| !has_ended(it.inner()))
    }

    /// No fewer than there are members.
    pub(super) fn most_members(&self) -> usize {
        self.threads.len() + 1
    }

    pub(super) fn contains(&self, thread: &Inner) -> bool {
        let is_it = |listed: &Thread| ptr::eq(listed.inner(), thread);
        let is_listed = self.survivor.as_ref().is_some_and(is_it)
            || self.threads.get(thread.index.load(Relaxed) as usize).is_some_and(is_it);
        is_listed && !has_ended(thread)
    }

    /// Asks `thread`, if it is a member, to wait at its next safepoint.
    pub(super) fn hold(&self, thread: &Inner, hold: Hold) {
        // One that is safe already need not poll, and its watch is on a page that is dear to touch.
        if self.contains(thread) && thread.safepoint.request(hold) {
            thread.tid.while_alive(|_| {
                // SAFETY: the thread cannot exit meanwhile, so its thread-locals are there.
                if let Some(watch) = unsafe { thread.watch.load(Relaxed).as_ref() } {
                    watch.poll.request_safepoint();
                }
            });
        }
    }

    /// Takes `thread` off the list, and lifts its holds. Returns the list's handle.
    fn unlist(&mut self, thread: &Inner) -> Option<Thread> {
        let is_it = |listed: &Thread| ptr::eq(listed.inner(), thread);
        let handle = self.survivor.take_if(|it| is_it(it)).or_else(|| {
            let index = thread.index.load(Relaxed);
            self.threads.get(index as usize).filter(|it| is_it(it))?;
            self.threads.last()?.inner().index.store(index, Relaxed);
            Some(self.threads.swap_remove(index as usize))
        })?;
        thread.safepoint.release_all();
        thread.watch.store(ptr::null_mut(), Relaxed);
        Some(handle)
    }

    /// The room that the list should move to: it is full, or a burst of threads has left it mostly empty.
    fn better_room(&self) -> Option<usize> {
        let (used, room) = (self.threads.len(), self.threads.capacity());
        let fitting = LEAST_ROOM.max(2 * used);
        (used == room || room > 3 * fitting).then_some(fitting)
    }
}

fn has_ended(thread: &Inner) -> bool {
    thread.state.get() == State::Zombie
}

/// Locks a list that has room for one more. The caller drops `spare` once it has unlocked.
fn lock_resized(spare: &mut Vec<Thread>) -> MutexGuard<'static, Registry> {
    let mut registry = lock_with_room(spare, |it| it.better_room().unwrap_or(0));
    if registry.better_room().is_some() {
        spare.append(&mut registry.threads);
        mem::swap(spare, &mut registry.threads);
    }
    registry
}

/// Lists `thread`, which is at a safepoint. If a stop covers it, it stays there.
pub(super) fn add(thread: &Thread) {
    sweep();
    let inner = thread.inner();
    if let Some(scope) = &inner.scope {
        scope.one_more();
    }
    let mut spare = Vec::new();
    let mut registry = lock_resized(&mut spare);
    inner.index.store(registry.threads.len() as u32, Relaxed);
    registry.threads.push(thread.clone());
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

/// Unlists a thread that detaches, or that could not be made.
pub(super) fn remove(thread: &Thread) {
    let handle = lock().unlist(thread.inner());
    if handle.is_some() {
        if let Some(scope) = &thread.inner().scope {
            scope.one_less();
        }
        announce_change();
    }
}

/// Ends the membership of the calling thread. It takes no lock, and neither allocates nor frees.
///
/// # Safety
///
/// `own` is from [`Thread::as_ptr`], is listed and safe, and has ended its tid. It may be freed before
/// this returns.
pub(super) unsafe fn depart(own: *const Inner) {
    // SAFETY: the list keeps it alive until it is in `DEPARTED`.
    let inner = unsafe { &*own };
    inner.state.set(State::Zombie);
    inner.safepoint.release_all();
    if let Some(scope) = &inner.scope {
        scope.one_less();
    }
    let _ = DEPARTED.fetch_update(Release, Relaxed, |before| {
        // SAFETY: as above.
        unsafe { (*own).departed_before.store(before, Relaxed) };
        Some(own.cast_mut())
    });
    announce_change();
}

/// Drops the handles of departed threads, and the room that a burst of threads took.
pub(crate) fn sweep() {
    let mut next = DEPARTED.swap(ptr::null_mut(), Acquire);
    // SAFETY: each is listed until we unlist it, since only we have the way to it.
    while let Some(thread) = unsafe { next.as_ref() } {
        next = thread.departed_before.load(Relaxed);
        let mut spare = Vec::new();
        let handle = lock_resized(&mut spare).unlist(thread);
        // That calls the allocator, so it comes after the unlock.
        drop(handle);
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
    let mut threads = Vec::new();
    let registry = lock_with_room(&mut threads, Registry::most_members);
    // A thread with no tid is still being made.
    threads.extend(registry.members().filter(|thread| thread.tid() != 0).cloned());
    drop(registry);
    threads.sort_by_key(|thread| thread.id().number());
    threads
}
