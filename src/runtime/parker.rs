//! A thread's park token and its interrupt flag.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::hint;
use std::panic::RefUnwindSafe;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use crate::raw::futex::{self, Kind};

/// A thread's park token is std's, so that our `unpark` and std's `park` meet. But only the thread
/// itself can get std's handle, so an unpark from before then is kept for it.
#[derive(Default)]
pub(super) struct Parker {
    /// The thread itself writes it, while `CONNECTED` is clear. Others read it as one `USER` each.
    std: UnsafeCell<Option<std::thread::Thread>>,
    /// The flags below, and the count of users. Of `CONNECTED` and `UNPARKED`, whoever sets the second
    /// passes the token on.
    state: AtomicU32,
    /// 0 or 1, and a futex.
    interrupted: AtomicU32,
}

const CONNECTED: u32 = 1 << 0;
const UNPARKED: u32 = 1 << 1;
const DISCONNECTED: u32 = 1 << 2;
const USER: u32 = 1 << 3;

// SAFETY: `state` keeps the cell's one writer apart from its readers.
unsafe impl Sync for Parker {}
// No panic can come between a change of the cell and that of the state.
impl RefUnwindSafe for Parker {}

impl Parker {
    /// Called by the thread itself.
    pub(super) fn connect(&self) {
        if self.state.load(Relaxed) & (CONNECTED | DISCONNECTED) == 0 {
            let std = Some(std::thread::current());
            // SAFETY: no one reads the cell before `CONNECTED` is set.
            unsafe { *self.std.get() = std };
            if self.state.swap(CONNECTED, AcqRel) & UNPARKED != 0 {
                self.unpark();
            }
        }
    }

    /// Called by the thread itself, once it can park no more: lets go of std's handle, unless an
    /// `unpark` is using it just now.
    pub(super) fn disconnect(&self) {
        if self.state.compare_exchange(CONNECTED, DISCONNECTED, Acquire, Relaxed).is_ok() {
            // SAFETY: there was no user, and there can be no new one.
            drop(unsafe { (*self.std.get()).take() });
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
        let enter =
            |state| Some(if state & CONNECTED != 0 { state + USER } else { state | UNPARKED });
        if self.state.fetch_update(AcqRel, Relaxed, enter).is_ok_and(|state| state & CONNECTED != 0)
        {
            // SAFETY: the cell is not written while it has a user.
            if let Some(std) = unsafe { &*self.std.get() } {
                std.unpark();
            }
            self.state.fetch_sub(USER, Release);
        }
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.interrupted.load(Acquire) != 0
    }

    pub(super) fn take_interrupt(&self) -> bool {
        self.interrupted.swap(0, Acquire) != 0
    }
}
