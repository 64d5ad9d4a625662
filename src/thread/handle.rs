//! The handles: a thread at the gate, and a thread that runs.

use std::fmt;
use std::sync::Arc;
use std::thread::Result;
use std::time::Duration;

use memmap2::MmapMut;

use super::gate::Gated;
use super::identity::Thread;
use super::native::{LeftInParent, Native};
use super::packet::Packet;
use super::reaped::wait_until_reaped;

/// A kernel thread that is set up and waits at the gate. From [`Builder::create`](crate::Builder::create).
///
/// Dropped unstarted, it is stillborn: the thread exits, and the closure is dropped without running.
#[must_use = "a thread that is dropped unstarted never runs"]
pub struct Initialized<T> {
    pub(super) gated: Gated,
    pub(super) packet: Arc<Packet<T>>,
}

impl<T> Initialized<T> {
    /// The thread that waits.
    pub fn thread(&self) -> &Thread {
        self.gated.thread()
    }

    /// Lets the thread run its closure.
    pub fn start(self) -> JoinHandle<T> {
        JoinHandle { native: self.gated.start(), packet: self.packet }
    }
}

impl<T> fmt::Debug for Initialized<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Initialized").field(self.thread()).finish()
    }
}

/// The right to join a thread. Dropping it detaches the thread.
pub struct JoinHandle<T> {
    native: Native,
    packet: Arc<Packet<T>>,
}

// SAFETY: `T` was `Send` when the thread was made. As with std's, generic code need not say so.
unsafe impl<T> Send for JoinHandle<T> {}
// SAFETY: a shared handle gives no access to the `T`.
unsafe impl<T> Sync for JoinHandle<T> {}

impl<T> JoinHandle<T> {
    /// The thread.
    pub fn thread(&self) -> &Thread {
        self.native.thread()
    }

    /// Whether the closure has ended. Destructors of thread-locals may still be running.
    pub fn is_finished(&self) -> bool {
        Arc::strong_count(&self.packet) == 1
    }

    /// Waits until the thread has exited, its thread-locals destroyed, and returns its result.
    ///
    /// The error is the payload of a panic, or a [`StackOverflow`](crate::overflow::StackOverflow).
    /// In the child of a `fork`, for a thread from before it, it is a `&str` that says so.
    ///
    /// # Panics
    ///
    /// If a thread joins itself.
    pub fn join(self) -> Result<T> {
        self.join_with_stack().0
    }

    /// Joins the thread if it exits within `timeout`, and otherwise hands the handle back.
    pub fn join_timeout(self, timeout: Duration) -> std::result::Result<Result<T>, Self> {
        if self.native.ends_within(timeout) { Ok(self.join()) } else { Err(self) }
    }

    /// Joins the thread if it has exited, and otherwise hands the handle back at once.
    pub fn try_join(self) -> std::result::Result<Result<T>, Self> {
        self.join_timeout(Duration::ZERO)
    }

    /// Joins the thread, and waits until it is fully gone: no longer in `/proc/self/task`, nor
    /// counted by the kernel.
    ///
    /// After a plain join, ours or pthread's, a thread lingers for some microseconds. Use this
    /// before a call that needs the process to have one thread, such as `unshare(CLONE_NEWUSER)`.
    pub fn join_reaped(self) -> Result<T> {
        let tid = self.thread().tid();
        let result = self.join();
        wait_until_reaped(tid);
        result
    }

    /// Joins the thread, and also returns the memory given to [`Builder::stack`](crate::Builder::stack).
    pub fn join_with_stack(self) -> (Result<T>, Option<MmapMut>) {
        match self.native.join() {
            Ok(stack) => (self.packet.take(), stack),
            Err(LeftInParent) => {
                (Err(Box::new("the thread was made before this process forked")), None)
            }
        }
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(self.thread()).finish()
    }
}
