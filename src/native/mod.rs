//! A native thread: what `pthread_create` makes, for a function pointer and an argument.
//!
//! A whole life reads in six files, in this order:
//!
//! | File | Who runs it | Steps |
//! |---|---|---|
//! | [`create`] | The creator | All of its steps, in one function |
//! | [`stack`] | The creator | Map stack, guard stack |
//! | `host/glibc/area.rs` | Both | Build control block, clone; enter the libc, and leave it |
//! | `raw/handshake.rs` | Both | The gate, where the child waits until it may run |
//! | [`run`] | The child | All of its steps, from the first instruction to the exit |
//! | [`join`] | Whoever has the thread | Start, join, detach |
//!
//! Nothing here allocates for a thread. All that the sides share is one [`record`], which lies in the
//! stack's own mapping. Closures, names and handles are the business of the layers above.

mod attributes;
#[cfg(stand_in)]
mod by_id;
mod cache;
mod census;
mod create;
mod failure;
mod join;
mod lent;
mod limits;
mod list;
mod record;
mod retired;
mod routine;
mod run;
mod schedule;
mod stack;
mod tidy;

pub(crate) use attributes::{Attributes, LEAST_STACK, Residence, Shape, StackSource};
#[cfg(stand_in)]
pub(crate) use attributes::{PthreadStack, Upkeep};
#[cfg(stand_in)]
pub(crate) use by_id::{LeftBehind, Lent};
pub use cache::cache_limit;
pub(crate) use cache::with_room;
pub(crate) use create::{create, spawn};
pub(crate) use failure::Failure;
pub(crate) use join::{Initialized, Lost, Thread};
pub use retired::set_cache_limit;
#[cfg(stand_in)]
pub(crate) use routine::Notes;
pub(crate) use routine::{Events, Launch, Observer};
pub use schedule::Policy;
pub(crate) use schedule::{CpuSet, Schedule};
pub(crate) use tidy::{lowest_used, scrub};
