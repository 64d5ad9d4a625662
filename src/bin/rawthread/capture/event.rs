//! What a stop under ptrace means: one thing that one thread is doing.

use crate::event::{Op, Outcome, Tid};

/// Unless it is gone, the thread is stopped for now.
#[derive(Clone, Debug)]
pub enum Event {
    /// It began a system call.
    Entered(Op),
    /// It is inside a call, `clone` or an exit, whose beginning was not seen.
    CaughtIn(Op),
    /// That call returned.
    Returned(Outcome),
    /// That call made a thread or a process. This comes before any event of the child.
    Cloned { child: Tid, is_thread: bool },
    /// It is a new thread, and is about to run.
    Born,
    /// It was a thread of process `pid` before the trace began. This is its first event.
    Found { pid: Tid },
    /// Its process runs a new program. The thread `caller` asked for that, and now has this tid.
    Executed { caller: Tid },
    /// It made a call of another architecture, as a 32-bit program does.
    Foreign,
    /// It is about to receive a signal.
    Signalled(Delivery),
    /// It has stopped for a reason that says nothing of threads.
    Paused,
    /// Its calls are not followed from here on.
    Unwatched,
    /// It is about to go, and still has its memory.
    Exiting,
    /// It is gone.
    Ended,
}

/// A signal, and where it comes from.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub signal: i32,
    /// Whether another process sent it.
    pub is_from_outside: bool,
    /// The address that faulted, if it is a fault and the kernel names one.
    pub address: Option<u64>,
}
