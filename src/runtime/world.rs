//! The holder's side of a safepoint: suspending one thread, and stopping all.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{error, fmt};

use super::away::while_away;
use super::current::current;
use super::identity::Thread;
use super::registry::{self, Registry};
use super::safepoint::Hold;
use super::state::State;
use crate::overflow::Watch;
use crate::process::Deadline;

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
pub fn stop_the_world<T>(timeout: Duration, f: impl FnOnce() -> T) -> Result<T, Stragglers> {
    let deadline = Deadline::after(timeout);
    let (_stop, mut threads) = Stop::begin(deadline)?;
    threads.retain(|thread| !settles(thread, Hold::World, deadline));
    if threads.is_empty() { Ok(f()) } else { Err(Stragglers(threads)) }
}

fn settles(thread: &Thread, hold: Hold, deadline: Deadline) -> bool {
    let safepoint = &thread.inner().safepoint;
    deadline.wait(|| safepoint.is_settled(hold), |left| safepoint.sleep_unless_settled(hold, left))
}

/// The caller's turn to stop the world. Dropping it lets the world go on.
struct Stop {
    outermost: bool,
}

impl Stop {
    /// Waits for the turn, and asks the threads to stop. Returns those that were asked.
    fn begin(deadline: Deadline) -> Result<(Self, Vec<Thread>), Stragglers> {
        let caller = current();
        loop {
            let mut registry = registry::lock();
            match &registry.stopper {
                None => {
                    let takes_part = |thread: &&Thread| {
                        thread.id() != caller.id() && thread.inner().stops_with_world.load(Relaxed)
                    };
                    let threads: Vec<_> = registry.members().filter(takes_part).cloned().collect();
                    threads.iter().for_each(|thread| registry.hold(thread.inner(), Hold::World));
                    caller.inner().is_stopper.store(true, Relaxed);
                    registry.stopper = Some(caller);
                    return Ok((Self { outermost: true }, threads));
                }
                Some(stopper) if stopper.id() == caller.id() => {
                    return Ok((Self { outermost: false }, Vec::new()));
                }
                Some(stopper) if deadline.left().is_zero() => {
                    return Err(Stragglers(vec![stopper.clone()]));
                }
                Some(_) => drop(registry),
            }
            // The other stopper may be waiting for us.
            while_away(State::Blocked, || {
                let registry = registry::lock();
                if registry.stopper.is_some() {
                    drop(Registry::sleep(registry, deadline.left()));
                }
            });
        }
    }
}

impl Drop for Stop {
    fn drop(&mut self) {
        if self.outermost {
            let mut registry = registry::lock();
            registry.stopper = None;
            current().inner().is_stopper.store(false, Relaxed);
            // The caller's own polls were not answered during the stop.
            Watch::with(|watch| watch.poll.request_safepoint());
            registry.members().for_each(|thread| thread.inner().safepoint.release(Hold::World));
            registry.announce_change();
        }
    }
}

/// The threads that kept [`stop_the_world`] waiting past its time-out.
#[derive(Clone, Debug)]
pub struct Stragglers(Vec<Thread>);

impl Stragglers {
    /// Those that reached no safepoint, or the one that had the world stopped all that time.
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
        }
        Ok(())
    }
}

impl error::Error for Stragglers {}
