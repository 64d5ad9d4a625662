//! A native thread: what `pthread_create` makes, for a function pointer and an argument.
//!
//! A whole life reads in these files, in this order. For a Rust closure, `thread/make.rs` comes before
//! them, and `runtime/life.rs` has the steps that it adds on the child.
//!
//! | File | Who runs it | Steps |
//! |---|---|---|
//! | [`create`] | The creator | All of its steps |
//! | [`stack`] | The creator | Map stack, guard stack |
//! | [`run`] | The child | All of its steps, from the first instruction to the exit |
//! | `host/glibc/area.rs` | Both | Build control block, clone; enter the libc, and leave it |
//! | `raw/handshake.rs` | Both | The gate, where the child waits until it may run |
//! | [`tidy`] | The child | Trim stack |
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
mod lending;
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
pub(crate) use create::{Built, build};
pub(crate) use failure::Failure;
pub(crate) use join::{GatedThread, Lost, NativeThread};
pub use retired::set_cache_limit;
#[cfg(stand_in)]
pub(crate) use routine::Notes;
pub(crate) use routine::{Launch, Life};
pub use schedule::Policy;
pub(crate) use schedule::{CpuSet, Schedule};
pub(crate) use tidy::{lowest_used, scrub};
