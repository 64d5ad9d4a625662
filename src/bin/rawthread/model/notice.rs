//! What is worth telling as it happens.

use std::time::Duration;

use super::{Crash, FailedCreation, Origin};
use crate::event::{StackUse, Tid};

#[derive(Debug)]
pub struct Notice {
    pub at: Duration,
    pub tid: Tid,
    pub news: News,
}

#[derive(Debug)]
pub enum News {
    /// The thread is older than the trace.
    Found {
        name: Option<String>,
        origin: Origin,
    },
    Started {
        creator: Tid,
        origin: Origin,
    },
    Ended {
        name: Option<String>,
        lifetime: Duration,
        stack_used: Option<StackUse>,
        by_itself: bool,
    },
    Failed(FailedCreation),
    Crashed(Crash),
}
