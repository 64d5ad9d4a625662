//! Reads another process: its memory, what `/proc` says of it, and its code.

mod code;
mod inspector;
pub mod limits;
pub mod proc;
pub mod stopped;

pub use inspector::Inspector;
