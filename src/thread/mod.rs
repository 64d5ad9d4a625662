//! `std::thread`'s face: the builder, closures and their results, handles, scopes and errors.

mod attach;
mod builder;
mod error;
mod handle;
mod make;
mod memory;
mod method;
mod options;
mod owner;
mod packet;
mod reaped;
mod schedule;
mod scope;
pub mod stack;
mod supplied;

pub use attach::attach;
pub use builder::{Builder, spawn};
pub use error::SpawnError;
pub use handle::{Initialized, JoinHandle};
pub use method::{SpawnMethod, spawn_method};
pub use scope::{Scope, ScopedInitialized, ScopedJoinHandle, scope};
