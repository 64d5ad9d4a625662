//! A thread's park token and its interrupt flag.

use std::hint;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::Duration;

use crate::raw::futex::{self, Kind};

/// A thread's park token is std's, so that our `unpark` and std's `park` meet. But only the thread
/// itself can get std's handle, so an unpark from before then is kept for it.
#[derive(Default)]
pub(super) struct Parker {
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
    pub(super) fn connect(&self) {
        if self.std.get().is_none() {
            let std = self.std.get_or_init(std::thread::current);
            if self.early.fetch_or(CONNECTED, AcqRel) & UNPARKED != 0 {
                std.unpark();
            }
        }
    }

    /// std's handle is a new thread's first allocation, and std aborts if that fails. At the very
    /// edge of a limit we leave it to [`park`](crate::park).
    pub(super) fn connect_unless_out_of_memory(&self) {
        // SAFETY: the memory is only freed again. It is of the handle's size, so that gets it next.
        unsafe {
            let probe = hint::black_box(libc::malloc(48));
            if !probe.is_null() {
                libc::free(probe);
                self.connect();
            }
        }
    }

    pub(super) fn interrupt(&self) {
        self.interrupted.store(1, Release);
        futex::wake_all(&self.interrupted, Kind::Private);
        self.unpark();
    }

    /// Sleeps once, for at most `timeout`, unless the flag is set.
    pub(super) fn sleep_unless_interrupted(&self, timeout: Duration) {
        futex::wait(&self.interrupted, 0, Kind::Private, Some(timeout));
    }

    pub(super) fn unpark(&self) {
        if self.std.get().is_some() || self.early.fetch_or(UNPARKED, AcqRel) & CONNECTED != 0 {
            self.std.get().iter().for_each(|std| std.unpark());
        }
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.interrupted.load(Acquire) != 0
    }

    pub(super) fn take_interrupt(&self) -> bool {
        self.interrupted.swap(0, Acquire) != 0
    }
}
