//! Reads another process: its memory, what `/proc` says of it, its libc's structures, and its code.

mod arenas;
mod bounded;
pub mod breakpoint;
mod code;
pub mod control_block;
#[cfg(test)]
mod damage;
mod detaching;
mod inspector;
mod java;
pub mod limits;
mod locks;
pub mod maps;
mod page_map;
pub mod proc;
mod python;
mod roster;
mod runtimes;
mod sighting;
pub mod stopped;
pub mod thread_locals;
mod tracee;

pub use inspector::Inspector;
pub use sighting::Sighting;
pub use tracee::{SignalState, Tracee};
