//! A native thread together with the caller's stack, which must stay mapped for as long as it runs.

use std::mem;
use std::time::Duration;

use super::supplied::SuppliedStack;
use crate::native::{self, Lost};

/// A thread at the gate. Dropped, it exits without running.
pub(super) struct Gated {
    // Dropped first, which waits until the thread is gone.
    pub(super) thread: native::GatedThread,
    pub(super) stack: Option<Box<SuppliedStack>>,
}

impl Gated {
    pub(super) fn start(self) -> Started {
        Started::new(self.thread.start(), self.stack)
    }
}

/// A thread that may run. Dropped, it is detached, and takes its stack along.
pub(super) struct Started {
    /// Taken by `join` or `drop`.
    thread: Option<native::NativeThread>,
    stack: Option<Box<SuppliedStack>>,
}

impl Started {
    pub(super) fn new(thread: native::NativeThread, stack: Option<Box<SuppliedStack>>) -> Self {
        Self { thread: Some(thread), stack }
    }

    /// Whether `join` would return at once, after waiting at most `timeout` for that.
    pub(super) fn ends_within(&self, timeout: Duration) -> bool {
        self.thread.iter().all(|thread| thread.ends_within(timeout))
    }

    pub(super) fn pthread(&self) -> usize {
        self.thread.as_ref().map_or(0, native::NativeThread::pthread)
    }

    /// Leaves it to the libc's join or detach to free the thread. A supplied stack is never dropped.
    pub(super) fn lend(mut self) {
        mem::forget(self.stack.take());
        if let Some(thread) = self.thread.take() {
            thread.lend();
        }
    }

    /// Waits until the thread is gone, and returns the stack that it was given, if any.
    pub(super) fn join(mut self) -> Result<Option<Box<SuppliedStack>>, Lost> {
        let stack = self.stack.take();
        match self.thread.take().map_or(Ok(()), native::NativeThread::join) {
            Ok(()) => Ok(stack),
            Err(lost) => {
                // Frames that were never unwound are still on it.
                mem::forget(stack);
                Err(lost)
            }
        }
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            thread.detach(self.stack.take().map(|stack| stack as Box<dyn Send>));
        }
    }
}
