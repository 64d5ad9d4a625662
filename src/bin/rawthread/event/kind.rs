//! One thing that one traced thread did.

use std::time::Duration;

use super::call::{Op, Outcome, Tid};

/// One thing that one traced thread did.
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
    Born(FirstInstruction),
    /// Its process runs a new program. The thread `caller` asked for that, and now has this tid.
    Executed { caller: Tid },
    /// It made a call of another architecture, as a 32-bit program does.
    Foreign,
    /// Its process was stopped, as by Ctrl-Z.
    Suspended,
    /// Its process is not stopped, or no longer.
    Continued,
    /// This is its name.
    Named(String),
    /// It is gone.
    Ended,
}

/// A new thread's registers and memory, read before it has run.
#[derive(Clone, Debug, Default)]
pub struct FirstInstruction {
    pub stack_pointer: u64,
    pub thread_pointer: u64,
    pub creator_thread_pointer: u64,
    /// The value of the word that `CLONE_CHILD_CLEARTID` will clear.
    pub tid_word: Option<u32>,
    /// Whether the thread pointer points at itself, as x86_64 requires.
    pub points_at_itself: bool,
    /// Whether the stack protector's canary is the creator's. aarch64 keeps it in a global.
    pub has_creators_canary: bool,
    /// The dynamic thread vector's entries: where each library's thread-locals begin.
    pub tls_blocks: Vec<u64>,
}
