//! What `small_stack` keeps of each process and each thread.

use std::sync::Arc;
use std::time::Duration;

use crate::event::{Backtrace, ThreadLocals};
use crate::target::breakpoint::Breakpoint;

/// What is known of a process's thread-locals.
#[derive(Clone, Debug, Default)]
pub enum Crowding {
    #[default]
    Unread,
    /// They fit the smallest stack, or the libc puts them elsewhere.
    Harmless,
    Large {
        pthread_create: u64,
        thread_locals: Arc<ThreadLocals>,
    },
}

/// One thread's calls of `pthread_create`.
#[derive(Debug, Default)]
pub struct Attempts {
    pub has_tried_breakpoint: bool,
    pub breakpoint: Option<Breakpoint>,
    /// The last one, if it may fail or have failed.
    pub open: Option<Attempt>,
}

#[derive(Debug)]
pub struct Attempt {
    pub at: Duration,
    pub stack_size: Option<u64>,
    pub backtrace: Backtrace,
}
