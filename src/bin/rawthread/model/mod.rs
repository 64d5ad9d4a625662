//! Turns events into threads, each with named steps and a memory map. No system call is made here.
//!
//! ```text
//! events -> Recorder -> Record -> classify -> Thread
//!           keeps the calls       gives each call its step
//!           around each clone
//! ```

mod classify;
mod handshake;
mod memory_map;
mod record;
mod recorder;
mod space;
mod step;
#[cfg(test)]
mod tests;
mod thread;
mod timeline;

pub use memory_map::{MemoryMap, Part};
pub use record::Keep;
pub use recorder::{BOUNDARY, Recorder};
pub use step::StepKind;
pub use thread::{Lane, Step, Thread};
