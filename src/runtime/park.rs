//! Parking, sleeping and interrupts.
//!
//! It mirrors `Parker` in HotSpot's `os/posix/os_posix.cpp`, on top of std's parking.

use std::time::Duration;
use std::{error, fmt};

use super::away::while_away;
use super::current::{self, current};
use super::identity::Thread;
use super::parker::Parker;
use super::state::State;
use crate::process::Deadline;

impl Thread {
    /// Wakes the thread from [`park`], or makes its next one return at once. That goes for
    /// [`std::thread::park`] too.
    pub fn unpark(&self) {
        self.inner().parker.unpark();
    }

    /// Sets the thread's interrupt flag, and wakes it from [`park`] or [`sleep_interruptibly`].
    ///
    /// It is a request that the thread reads with [`interrupted`]. Nothing else is woken.
    pub fn interrupt(&self) {
        self.inner().parker.interrupt();
    }

    /// Whether the thread's interrupt flag is set.
    pub fn is_interrupted(&self) -> bool {
        self.inner().parker.is_interrupted()
    }
}

/// Whether the calling thread's interrupt flag was set. Clears it.
pub fn interrupted() -> bool {
    current::with(|thread| thread.is_some_and(|thread| thread.parker.take_interrupt()))
}

/// Blocks until the thread is [unparked](Thread::unpark) or [interrupted](Thread::interrupt). It
/// returns at once while the interrupt flag is set, and may return for no reason.
pub fn park() {
    park_with(std::thread::park);
}

/// Like [`park`], for at most `timeout`.
pub fn park_timeout(timeout: Duration) {
    park_with(|| std::thread::park_timeout(timeout));
}

/// [`park_timeout`], in milliseconds.
#[deprecated(note = "replaced by `park_timeout`, as in std")]
pub fn park_timeout_ms(ms: u32) {
    park_timeout(Duration::from_millis(ms.into()));
}

fn park_with(park: impl FnOnce()) {
    current::with(|thread| {
        let parker = thread.map(|thread| &thread.parker);
        if let Some(parker) = parker {
            parker.connect();
        }
        while_away(State::Parked, || {
            if !parker.is_some_and(Parker::is_interrupted) {
                park();
            }
        });
    });
}

/// Sleeps for at least `duration`, interrupted or not.
pub fn sleep(duration: Duration) {
    while_away(State::Sleeping, || std::thread::sleep(duration));
}

/// [`sleep`], in milliseconds.
#[deprecated(note = "replaced by `sleep`, as in std")]
pub fn sleep_ms(ms: u32) {
    sleep(Duration::from_millis(ms.into()));
}

/// Sleeps for `duration`, unless the thread is or gets [interrupted](Thread::interrupt). Then it
/// clears the flag and fails.
pub fn sleep_interruptibly(duration: Duration) -> Result<(), Interrupted> {
    let thread = current();
    let parker = &thread.inner().parker;
    let sleep = |left| parker.sleep_unless_interrupted(left);
    let wait = || Deadline::after(duration).wait(|| parker.take_interrupt(), sleep);
    if while_away(State::Sleeping, wait) { Err(Interrupted) } else { Ok(()) }
}

/// A sleep was cut short by [`Thread::interrupt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("the thread was interrupted")
    }
}

impl error::Error for Interrupted {}
