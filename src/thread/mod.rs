//! The safe API.
//!
//! [`spawn`] is the creator's path and [`entry`] the child's: read those two first.

mod attach;
mod builder;
mod chain;
mod control;
mod current;
mod daemons;
mod deadline;
mod dump;
mod entry;
mod error;
mod fork;
mod gate;
mod handle;
mod hooks;
mod identity;
mod launch;
mod limits;
mod native;
mod options;
mod packet;
mod process;
mod reaped;
mod registry;
mod running;
mod schedule;
mod scope;
mod slot;
mod spawn;
pub mod stack;

pub use attach::{Attached, attach};
pub use builder::{Builder, spawn};
pub use control::{
    Interrupted, Stragglers, blocking, checkpoint, interrupted, park, park_timeout, sleep,
    sleep_interruptibly, stop_the_world,
};
pub use current::current;
pub use daemons::wait_for_non_daemons;
pub use dump::{Dump, Frame, MissingFrames, ThreadDump, dump};
pub use error::SpawnError;
pub use handle::{Initialized, JoinHandle};
pub use hooks::add_hooks;
pub use identity::{State, Thread, ThreadId};
pub use limits::{Limit, LimitKind};
pub use process::check_libc;
pub use registry::threads;
pub use schedule::Policy;
pub use scope::{Scope, ScopedJoinHandle, scope};
