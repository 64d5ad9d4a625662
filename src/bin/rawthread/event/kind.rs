//! One thing that one traced thread did.

use std::time::Duration;

use super::call::{Op, Outcome, Tid};

/// One thing that one traced thread did. Unless it is gone, the thread is stopped for now.
#[derive(Clone, Debug)]
pub struct Event {
    /// Since the trace began.
    pub at: Duration,
    pub tid: Tid,
    pub kind: EventKind,
}

#[derive(Clone, Debug)]
pub enum EventKind {
    /// It began a system call.
    Entered(Op),
    /// That call returned.
    Returned(Outcome),
    /// That call made a thread or a process. This comes before any event of the child.
    Cloned { child: Tid },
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
    /// Its process was stopped, as by Ctrl-Z.
    Suspended,
    /// Its process is not stopped, or no longer.
    Continued,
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
