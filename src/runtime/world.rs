//! The holder's side of a safepoint: suspending one thread, and stopping some or all.
//!
//! It mirrors `SafepointSynchronize::begin` and `end` in HotSpot's `share/runtime/safepoint.cpp`.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{error, fmt};

use super::away::while_away;
use super::current::current;
use super::identity::Thread;
use super::position::with_position;
use super::registry::{self, Registry};
use super::safepoint::Hold;
use super::state::State;
use crate::overflow::Watch;
use crate::process::Deadline;
use crate::raw::arch::Position;

impl Thread {
    /// Asks the thread to wait at its next [`checkpoint`](crate::checkpoint), or at the end of the
    /// [`blocking`](crate::blocking) region that it is in, until [`resume`](Self::resume).
    ///
    /// This returns at once; see [`wait_until_suspended`](Self::wait_until_suspended). Requests are
    /// not counted. It does nothing to a thread that is not among [`threads`](crate::threads).
    pub fn suspend(&self) {
        registry::lock().hold(self.inner(), Hold::Suspend);
    }

    /// Waits at most `timeout` for a [`suspend`](Self::suspend) to take hold, and says if it has.
    #[must_use]
    pub fn wait_until_suspended(&self, timeout: Duration) -> bool {
        while_away(State::Blocked, || settles(self, Hold::Suspend, Deadline::after(timeout)));
        self.inner().safepoint.is_suspended()
    }

    /// Lets a suspended thread go on.
    pub fn resume(&self) {
        self.inner().safepoint.release(Hold::Suspend);
    }
}

/// Runs `f` while every other thread is held at a [`checkpoint`](crate::checkpoint) or is inside a
/// [`blocking`](crate::blocking) region.
///
/// That is every thread in [`threads`](crate::threads), less those built with
/// [`safepoints(false)`](crate::Builder::safepoints). One that starts meanwhile waits before its
/// closure. `f` sees all that they wrote before they stopped, and they then see all that it wrote.
///
/// If some have not stopped within `timeout`, all go on, `f` is not run, and the error names them.
/// Callers take turns. `f` must not wait for a stopped thread, or for a lock that one holds. A
/// thread that is not scheduled between two stops stays held through both.
///
/// There is no way to stop a thread at just any instruction, as the JVM's `Thread.stop` once did:
/// it could be inside `malloc`, or half-way through a change that `unsafe` code relies on.
#[inline(always)]
pub fn stop_the_world<T>(timeout: Duration, f: impl FnOnce() -> T) -> Result<T, Stragglers> {
    with_position(|position| Stop::make(Whom::World, timeout, position).map(|_stop| f()))
}

/// Like [`stop_the_world`], for `threads` alone. All others run on, and are not waited for.
///
/// Each is held even if it was built with [`safepoints(false)`](crate::Builder::safepoints). The
/// caller and those that have ended are passed over. One that rawthread did not make and that is not
/// [attached](crate::attach) cannot be held, and is a straggler at once. One that drops its
/// attachment before it has stopped counts as ended, and runs on.
///
/// All stops in a process take turns, whichever threads they cover. One inside another adds its
/// threads to those that are held, for as long as it lasts. A thread that starts meanwhile runs, so
/// a runtime should [`create`](crate::Builder::create) each, list it, and only then start it.
///
/// ```
/// use std::time::Duration;
///
/// let (_send, receive) = std::sync::mpsc::channel::<()>();
/// let _never_polls = rawthread::spawn(move || receive.recv());
/// let mutator = rawthread::spawn(|| loop { rawthread::checkpoint() });
///
/// let is_held = || mutator.thread().roots().is_some();
/// assert!(rawthread::stop_threads([mutator.thread()], Duration::MAX, is_held)?);
/// # Ok::<(), rawthread::Stragglers>(())
/// ```
#[inline(always)]
pub fn stop_threads<'a, T>(
    threads: impl IntoIterator<Item = &'a Thread>,
    timeout: Duration,
    f: impl FnOnce() -> T,
) -> Result<T, Stragglers> {
    with_position(|position| {
        let chosen = Whom::Chosen(threads.into_iter().cloned().collect());
        Stop::make(chosen, timeout, position).map(|_stop| f())
    })
}

fn settles(thread: &Thread, hold: Hold, deadline: Deadline) -> bool {
    let safepoint = &thread.inner().safepoint;
    deadline.wait(|| safepoint.is_settled(hold), |left| safepoint.sleep_unless_settled(hold, left))
}

enum Whom {
    World,
    Chosen(Vec<Thread>),
}

/// One stop. Dropping it lets go the threads that it added to those of the stops around it.
struct Stop {
    caller: Thread,
    depth: u32,
    asked: Vec<Thread>,
    /// `None` if the caller is in a blocking region, and so shows a position already.
    position_before: Option<Position>,
}

impl Stop {
    /// Returns once the threads are held.
    fn make(whom: Whom, timeout: Duration, position: &Position) -> Result<Self, Stragglers> {
        let deadline = Deadline::after(timeout);
        let stop = Self::ask(whom, deadline, position)?;
        let is_late = |thread: &&Thread| !settles(thread, Hold::Stop, deadline);
        Stragglers::unless_empty(stop.asked.iter().filter(is_late).cloned().collect())?;
        Ok(stop)
    }

    /// Waits for the caller's turn, and asks the threads to stop.
    fn ask(whom: Whom, deadline: Deadline, position: &Position) -> Result<Self, Stragglers> {
        let caller = current();
        let own = caller.inner();
        // For the threads of the world, or for those of the chosen that cannot be held.
        let mut found = Vec::new();
        let room = |registry: &Registry| match &whom {
            Whom::World => registry.most_members(),
            Whom::Chosen(threads) => threads.len(),
        };
        let mut registry =
            wait_for_turn(&caller, deadline, || registry::lock_with_room(&mut found, room))?;
        let depth = own.stops.innermost.load(Relaxed) + 1;
        let mut asked = match whom {
            Whom::World => {
                let _ = own.stops.of_world.compare_exchange(0, depth, Relaxed, Relaxed);
                let takes_part = |thread: &&Thread| thread.inner().stops_with_world.load(Relaxed);
                found.extend(registry.members().filter(takes_part).cloned());
                found
            }
            Whom::Chosen(mut threads) => {
                found.extend(threads.extract_if(.., |thread| !registry.contains(thread.inner())));
                found.retain(|it| it.id() != caller.id() && it.state() != State::Zombie);
                if !found.is_empty() {
                    drop(registry);
                    return Err(Stragglers(found));
                }
                threads
            }
        };
        asked.retain(|thread| {
            let asked_by = &thread.inner().stops.asked_by;
            thread.id() != caller.id()
                && asked_by.compare_exchange(0, depth, Relaxed, Relaxed).is_ok()
        });
        asked.iter().for_each(|thread| registry.hold(thread.inner(), Hold::Stop));
        let position_before = (!own.safepoint.is_safe()).then(|| own.position.replace(position));
        own.stops.innermost.store(depth, Relaxed);
        registry.stopper = Some(caller.clone());
        Ok(Self { caller, depth, asked, position_before })
    }
}

/// Returns the registry as `lock` does, with no stopper but `caller`.
fn wait_for_turn(
    caller: &Thread,
    deadline: Deadline,
    mut lock: impl FnMut() -> MutexGuard<'static, Registry>,
) -> Result<MutexGuard<'static, Registry>, Stragglers> {
    loop {
        let registry = lock();
        let Some(other) = registry.stopper.clone().filter(|it| it.id() != caller.id()) else {
            return Ok(registry);
        };
        drop(registry);
        if deadline.left().is_zero() {
            return Err(Stragglers(vec![other]));
        }
        // The other stopper may be waiting for us.
        while_away(State::Blocked, || {
            registry::done_or_sleep(deadline.left(), |registry| registry.stopper.is_none())
        });
    }
}

impl Drop for Stop {
    fn drop(&mut self) {
        let (own, depth) = (self.caller.inner(), self.depth);
        let let_go = |thread: &Thread| {
            if thread.inner().stops.asked_by.compare_exchange(depth, 0, Relaxed, Relaxed).is_ok() {
                thread.inner().safepoint.release(Hold::Stop);
            }
        };
        let mut registry = registry::lock();
        self.asked.iter().for_each(let_go);
        if own.stops.of_world.compare_exchange(depth, 0, Relaxed, Relaxed).is_ok() {
            // Those that came meanwhile.
            registry.members().for_each(let_go);
        }
        own.stops.innermost.store(depth - 1, Relaxed);
        if let Some(position) = &self.position_before {
            own.position.set(position);
        }
        if depth == 1 {
            registry.stopper = None;
            // The caller's own polls were not answered during the stop.
            Watch::with(|watch| watch.poll.request_safepoint());
            registry::announce_change();
        }
    }
}

/// The threads that kept [`stop_the_world`] or [`stop_threads`] waiting past its time-out.
#[derive(Clone, Debug)]
pub struct Stragglers(Vec<Thread>);

impl Stragglers {
    fn unless_empty(threads: Vec<Thread>) -> Result<(), Self> {
        if threads.is_empty() { Ok(()) } else { Err(Self(threads)) }
    }

    /// Those that reached no safepoint or cannot be held, or the one whose own stop lasted all that time.
    pub fn threads(&self) -> &[Thread] {
        &self.0
    }
}

impl fmt::Display for Stragglers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the world did not stop in time; waiting for")?;
        for (index, thread) in self.0.iter().enumerate() {
            let (comma, name) = (if index == 0 { "" } else { "," }, thread.name());
            write!(f, "{comma} {:?} (tid {})", name.unwrap_or("<unnamed>"), thread.tid())?;
            if thread.stack_layout().is_none() {
                f.write_str(", which is not attached")?;
            }
        }
        Ok(())
    }
}

impl error::Error for Stragglers {}
