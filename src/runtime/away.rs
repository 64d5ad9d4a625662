//! A thread's own side of a safepoint: polling, and blocking regions.
//!
//! It mirrors `ThreadBlockInVM` in HotSpot's `share/runtime/interfaceSupport.inline.hpp`.

use std::cell::Cell;

use super::current::{self, Region};
use super::identity::Inner;
use super::position::with_position;
use super::state::State;
use crate::overflow::{self, StackOverflow, Watch};
use crate::raw::arch::Position;

/// The safepoint poll. With nothing pending it is one load and one branch.
///
/// Here the thread is held for [`Thread::suspend`](crate::Thread::suspend) and
/// [`stop_the_world`](crate::stop_the_world), and from here a stack overflow unwinds to the nearest
/// [`overflow::catch`]. Call it on entry to recursive functions and in long loops.
///
/// With `panic=abort` it cannot unwind, and leaves overflows to [`try_checkpoint`].
#[inline(always)]
pub fn checkpoint() {
    if poll_is_raised() {
        with_position(|position| {
            answer_poll(position);
            overflow::deliver();
        });
    }
}

/// A [`checkpoint`] that never unwinds: it returns a stack overflow as [`overflow::check`] does. For
/// `extern "C"` functions, generated code and `panic=abort`.
///
/// ```
/// /// Generated code calls this on entry to each function, and throws if it says false.
/// extern "C" fn poll() -> bool {
///     rawthread::try_checkpoint().is_ok()
/// }
///
/// extern "C" fn depth() -> u64 {
///     if poll() { std::hint::black_box(depth()) + 1 } else { 0 }
/// }
///
/// assert!(rawthread::spawn(|| depth()).join().unwrap() > 1000);
/// ```
#[inline(always)]
pub fn try_checkpoint() -> Result<(), StackOverflow> {
    if !poll_is_raised() {
        return Ok(());
    }
    with_position(answer_poll);
    overflow::check()
}

#[inline(always)]
fn poll_is_raised() -> bool {
    #[cold]
    #[inline]
    fn seldom() {}
    let is_raised = Watch::with(|watch| watch.poll.is_raised());
    if is_raised {
        seldom();
    }
    is_raised
}

fn answer_poll(position: &Position) {
    if Watch::with(|watch| watch.poll.take_safepoint_request()) {
        // A poll inside a blocking region changes nothing.
        current::with(|thread| {
            let running = thread.filter(|thread| !thread.safepoint.is_safe());
            drop(running.map(|thread| Away::new(thread, State::Runnable, position)));
        });
    }
}

/// Runs `f` as a blocking region, like HotSpot's `_thread_in_native`.
///
/// [`stop_the_world`](crate::stop_the_world) and [`suspend`](crate::Thread::suspend) do not wait
/// for a thread that is inside one; it waits for them on its way out. So `f` must keep away from
/// what they protect. This crate's `park`, `sleep`, `join` and `scope` wait in such a region.
#[inline(always)]
pub fn blocking<T>(f: impl FnOnce() -> T) -> T {
    while_away(State::Blocked, f)
}

thread_local! {
    /// The thread's state before [`enter_blocking`], while it is in that region.
    static ENTERED_FROM: Cell<Option<State>> = const { Cell::new(None) };
}

/// Begins a [`blocking`] region that lasts until [`leave_blocking`], for a pool that has one hook before
/// a worker goes idle and another after. In a region already, or inside a stop, it does nothing.
///
/// The thread goes on through its frames meanwhile, so it has no [roots](crate::Thread::roots): it must
/// hold no pointer that a collector needs to find.
///
/// ```
/// let worker = rawthread::spawn(|| {
///     rawthread::enter_blocking();
///     std::thread::park(); // A wait that rawthread knows nothing of.
///     assert!(rawthread::leave_blocking());
/// });
/// assert!(rawthread::stop_the_world(std::time::Duration::MAX, || ()).is_ok());
/// worker.thread().unpark();
/// worker.join().unwrap();
/// ```
pub fn enter_blocking() {
    let thread = current::current();
    let thread = thread.inner();
    if !thread.is_stopper() && !thread.safepoint.is_safe() {
        ENTERED_FROM.set(Some(thread.state.get()));
        thread.state.set(State::Blocked);
        thread.position.set(&Position::default());
        thread.safepoint.enter();
    }
}

/// Ends the region that [`enter_blocking`] began, after waiting out any stop. Returns whether it ended
/// one: inside a stop it does nothing.
pub fn leave_blocking() -> bool {
    // If the stopper were suspended, it would wait here with all other threads stopped.
    if current::with(|thread| thread.is_some_and(Inner::is_stopper)) {
        return false;
    }
    let Some(state) = ENTERED_FROM.take() else { return false };
    current::with(|thread| {
        if let Some(thread) = thread.filter(|thread| thread.safepoint.is_safe()) {
            thread.state.set(state);
            thread.safepoint.leave();
        }
    });
    true
}

/// Runs `f` at a safepoint, showing `state`.
#[inline(always)]
pub(super) fn while_away<T>(state: State, f: impl FnOnce() -> T) -> T {
    with_position(|position| {
        current::with(|thread| {
            let _away = thread.map(|thread| Away::new(thread, state, position));
            let _unknown = thread.is_none().then(|| AwayWithoutHandle::new(state, position));
            f()
        })
    })
}

/// Comes back from the blocking region, if any, that `thread` was in when its frames were abandoned.
/// A holder may be reading its stack, so it must not end before the hold does.
pub(super) fn leave_abandoned_region(thread: &Inner) {
    if thread.safepoint.is_safe() && thread.position.get().stack_pointer != 0 {
        let position_before = Some(Position::default());
        drop(Away { thread, state_before: State::Runnable, position_before });
    }
}

/// Comes back from a safepoint when dropped, even by a panic.
struct Away<'a> {
    thread: &'a Inner,
    state_before: State,
    /// `None` if the thread is not to leave the safepoint.
    position_before: Option<Position>,
}

impl<'a> Away<'a> {
    fn new(thread: &'a Inner, state: State, position: &Position) -> Self {
        let state_before = thread.state.get();
        thread.state.set(state);
        // A stopper never counts as safe: if it were suspended, all other threads would stay stopped.
        let enters = !thread.is_stopper() && !thread.safepoint.is_safe();
        let position_before = enters.then(|| thread.position.replace(position));
        if enters {
            thread.safepoint.enter();
        }
        Self { thread, state_before, position_before }
    }
}

impl Drop for Away<'_> {
    fn drop(&mut self) {
        self.thread.state.set(self.state_before);
        if let Some(position) = &self.position_before {
            self.thread.safepoint.leave();
            self.thread.position.set(position);
        }
    }
}

/// The same for a thread that has no handle. It may get one inside, which then begins in the region.
struct AwayWithoutHandle {
    outer: Option<Region>,
}

impl AwayWithoutHandle {
    fn new(state: State, position: &Position) -> Self {
        let outer = current::REGION.get();
        let position = outer.map_or(*position, |outer| outer.position);
        current::REGION.set(Some(Region { state, position }));
        Self { outer }
    }
}

impl Drop for AwayWithoutHandle {
    fn drop(&mut self) {
        current::REGION.set(self.outer);
        let state_before = self.outer.map_or(State::Runnable, |outer| outer.state);
        let position_before = self.outer.is_none().then(Position::default);
        current::with(|thread| {
            drop(thread.map(|thread| Away { thread, state_before, position_before }));
        });
    }
}
