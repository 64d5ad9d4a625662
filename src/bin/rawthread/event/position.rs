//! Where a living thread is, and what it waits for.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::call::Tid;
use super::frame::Frames;

#[derive(Clone, Debug)]
pub struct Position {
    /// The id that the thread knows itself by, and that locks name it by. In a container that is
    /// not the one that we do.
    pub own_tid: Tid,
    pub state: State,
    /// The system call that it sleeps in.
    pub call: Option<&'static str>,
    pub frames: Frames,
    pub wait: Option<Wait>,
    /// Who holds what it waits for, by that thread's `own_tid`.
    pub owner: Option<Tid>,
}

/// What the kernel is doing with a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// On a CPU, or ready for one.
    Running,
    Sleeping,
    /// Asleep where no signal can wake it, mostly for a disk or a network file system.
    Uninterruptible,
    /// By a signal or a debugger.
    Stopped,
}

/// A wait that another thread has to end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Wait {
    pub on: Awaited,
    /// Of the lock, the Java object or the futex word.
    pub address: u64,
    /// That of a Java object.
    pub class: Option<Arc<str>>,
    pub has_timeout: bool,
    /// Whether the lock names an owner that is no living thread.
    #[serde(default)]
    pub is_abandoned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Awaited {
    Mutex,
    Rwlock,
    /// Another thread's end.
    Join,
    /// Java's `synchronized`.
    Monitor,
    /// What a Java thread has parked on, such as a `ReentrantLock`.
    Object,
    /// A futex word of which no more is known.
    Word,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Sleeping => "sleeping",
            Self::Uninterruptible => "uninterruptible",
            Self::Stopped => "stopped",
        }
    }
}

impl Wait {
    pub fn new(on: Awaited, address: u64) -> Self {
        Self { on, address, class: None, has_timeout: false, is_abandoned: false }
    }
}
