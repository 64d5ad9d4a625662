//! Parking, sleeping and interrupts.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::Duration;
use std::{error, fmt, hint};

use super::{Activity, while_away};
use crate::raw::futex::{self, Kind};
use crate::thread::deadline::Deadline;
use crate::thread::{Thread, current};

/// A thread's park token is std's, so that our `unpark` and std's `park` meet. But only the thread
/// itself can get std's handle, so an unpark from before then is kept for it.
#[derive(Default)]
pub(crate) struct Parker {
    std: OnceLock<std::thread::Thread>,
    /// `CONNECTED` and `UNPARKED`, each set by a `fetch_or`: whoever is second passes the token on.
    early: AtomicU8,
    /// 0 or 1, and a futex.
    interrupted: AtomicU32,
}

const CONNECTED: u8 = 1 << 0;
const UNPARKED: u8 = 1 << 1;

impl Parker {
    /// Called by the thread itself.
    pub(crate) fn connect(&self) {
        if self.std.get().is_none() {
            let std = self.std.get_or_init(std::thread::current);
            if self.early.fetch_or(CONNECTED, AcqRel) & UNPARKED != 0 {
                std.unpark();
            }
        }
    }

    /// std's handle is a new thread's first allocation, and std aborts if that fails. At the very
    /// edge of a limit we leave it to [`park`].
    pub(crate) fn connect_unless_out_of_memory(&self) {
        // SAFETY: the memory is only freed again. It is of the handle's size, so that gets it next.
        unsafe {
            let probe = hint::black_box(libc::malloc(48));
            if !probe.is_null() {
                libc::free(probe);
                self.connect();
            }
        }
    }

    fn unpark(&self) {
        if self.std.get().is_some() || self.early.fetch_or(UNPARKED, AcqRel) & CONNECTED != 0 {
            self.std.get().iter().for_each(|std| std.unpark());
        }
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Acquire) != 0
    }

    fn take_interrupt(&self) -> bool {
        self.interrupted.swap(0, Acquire) != 0
    }
}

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
        let parker = &self.inner().parker;
        parker.interrupted.store(1, Release);
        futex::wake_all(&parker.interrupted, Kind::Private);
        parker.unpark();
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

fn park_with(park: impl FnOnce()) {
    current::with(|thread| {
        let parker = thread.map(|thread| &thread.parker);
        parker.iter().for_each(|parker| parker.connect());
        while_away(Activity::Parked, || {
            if !parker.is_some_and(Parker::is_interrupted) {
                park();
            }
        });
    });
}

/// Sleeps for at least `duration`, interrupted or not.
pub fn sleep(duration: Duration) {
    while_away(Activity::Sleeping, || std::thread::sleep(duration));
}

/// Sleeps for `duration`, unless the thread is or gets [interrupted](Thread::interrupt). Then it
/// clears the flag and fails.
pub fn sleep_interruptibly(duration: Duration) -> Result<(), Interrupted> {
    let thread = current();
    let parker = &thread.inner().parker;
    let sleep = |left| futex::wait(&parker.interrupted, 0, Kind::Private, Some(left));
    let wait = || Deadline::after(duration).wait(|| parker.take_interrupt(), sleep);
    if while_away(Activity::Sleeping, wait) { Err(Interrupted) } else { Ok(()) }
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
