//! The handles: a thread at the gate, and a thread that runs.

#![allow(unsafe_code)]

use std::fmt;
use std::os::unix::thread::{JoinHandleExt, RawPthread};
use std::sync::Arc;
use std::thread::Result;
use std::time::Duration;

use memmap2::MmapMut;

use super::memory::StackMemory;
use super::owner::{Gated, Started};
use super::packet::Packet;
use super::reaped::wait_until_reaped;
use crate::runtime::api::{Thread, blocking};
use crate::runtime::is_current;

/// A kernel thread that is set up and waits at the gate. From [`Builder::create`](crate::Builder::create).
///
/// Dropped unstarted, it is stillborn: the thread exits, and the closure is dropped without running.
#[must_use = "a thread that is dropped unstarted never runs"]
pub struct Initialized<T> {
    pub(super) gated: Gated,
    pub(super) thread: Thread,
    pub(super) packet: Arc<Packet<T>>,
}

impl<T> Initialized<T> {
    /// The thread that waits.
    pub fn thread(&self) -> &Thread {
        &self.thread
    }

    /// Lets the thread run its closure.
    pub fn start(self) -> JoinHandle<T> {
        self.thread.mark_started();
        JoinHandle { started: self.gated.start(), thread: self.thread, packet: self.packet }
    }
}

impl<T> fmt::Debug for Initialized<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Initialized").field(self.thread()).finish()
    }
}

/// The right to join a thread. Dropping it detaches the thread.
pub struct JoinHandle<T> {
    pub(super) started: Started,
    pub(super) thread: Thread,
    pub(super) packet: Arc<Packet<T>>,
}

// SAFETY: `T` was `Send` when the thread was made. As with std's, generic code need not say so.
unsafe impl<T> Send for JoinHandle<T> {}
// SAFETY: a shared handle gives no access to the `T`.
unsafe impl<T> Sync for JoinHandle<T> {}

impl<T> JoinHandle<T> {
    /// The thread.
    pub fn thread(&self) -> &Thread {
        &self.thread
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
        self.refuse_to_wait_for_self();
        let joined = blocking(|| self.started.join()).map(drop);
        // SAFETY: unless it stayed in the parent, the thread is gone.
        unsafe { self.packet.take(joined) }
    }

    /// Joins the thread if it exits within `timeout`, and otherwise hands the handle back.
    pub fn join_timeout(self, timeout: Duration) -> std::result::Result<Result<T>, Self> {
        let has_ended = if timeout.is_zero() {
            self.started.ends_within(timeout)
        } else {
            self.refuse_to_wait_for_self();
            blocking(|| self.started.ends_within(timeout))
        };
        if has_ended { Ok(self.join()) } else { Err(self) }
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
        self.join_with_stack_memory()
    }

    /// Joins the thread, and also returns the memory given to
    /// [`Builder::stack_memory`](crate::Builder::stack_memory). If that is not an `M`, it is dropped.
    pub fn join_with_stack_memory<M: StackMemory>(self) -> (Result<T>, Option<M>) {
        self.refuse_to_wait_for_self();
        let (joined, stack) = match blocking(|| self.started.join()) {
            Ok(stack) => (Ok(()), stack.and_then(|mut stack| stack.take())),
            Err(lost) => (Err(lost), None),
        };
        // SAFETY: unless it stayed in the parent, the thread is gone.
        (unsafe { self.packet.take(joined) }, stack)
    }

    fn refuse_to_wait_for_self(&self) {
        // In the child of a fork, the join fails without waiting.
        let is_self = is_current(&self.thread) && !self.started.ends_within(Duration::ZERO);
        assert!(!is_self, "failed to join thread: a thread cannot join itself (deadlock avoided)");
    }
}

/// The thread's `pthread_t`, for calls such as `pthread_kill` and `pthread_getcpuclockid`.
///
/// ```
/// use std::os::unix::thread::JoinHandleExt;
///
/// // SAFETY: it has no preconditions.
/// let worker = rawthread::spawn(|| unsafe { libc::pthread_self() } as usize);
/// assert_eq!(worker.as_pthread_t() as usize, worker.join().unwrap());
/// ```
impl<T> JoinHandleExt for JoinHandle<T> {
    /// It is valid until the handle is joined or dropped. Do not pass it to `pthread_join` or
    /// `pthread_detach`.
    fn as_pthread_t(&self) -> RawPthread {
        self.started.pthread() as RawPthread
    }

    /// The caller may pass it to `pthread_join` or `pthread_detach`, and the libc then frees the stack.
    /// It cannot free memory that was supplied, or a stack of the `pthread-fallback`, so those stay.
    fn into_pthread_t(self) -> RawPthread {
        let pthread = self.as_pthread_t();
        self.started.lend();
        pthread
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(self.thread()).finish()
    }
}
