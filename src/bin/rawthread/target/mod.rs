//! Reads another process: its memory, what `/proc` says of it, and its code.

mod arenas;
mod code;
mod inspector;
pub mod limits;
pub mod maps;
pub mod proc;
pub mod stopped;
mod thread_locals;

pub use inspector::Inspector;
