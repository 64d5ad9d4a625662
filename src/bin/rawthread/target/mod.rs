//! Reads another process: its memory, what `/proc` says of it, its libc's structures, and its code.

mod arenas;
pub mod breakpoint;
mod code;
pub mod control_block;
mod detaching;
mod inspector;
pub mod limits;
pub mod maps;
pub mod proc;
pub mod stopped;
pub mod thread_locals;
mod tracee;

pub use inspector::{Inspector, Recent};
pub use tracee::{SignalState, Tracee};
