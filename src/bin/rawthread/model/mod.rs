//! Turns events into threads, each with an origin, named steps, a memory map and a fate. No system
//! call is made here.
//!
//! ```text
//! events -> Recorder -> Record -> classify -> Thread
//!           keeps the calls       gives each call its step
//!           around each clone
//! ```

mod cause;
mod classify;
mod control_block;
mod crash;
mod depth;
mod failure;
mod fate;
mod first_instruction;
mod handshake;
mod memory_map;
mod notice;
mod origin;
mod process;
mod record;
mod recorder;
mod space;
mod step;
#[cfg(test)]
mod tests;
mod thread;
mod timeline;
mod timing;
mod windows;

pub use crash::Crash;
pub use failure::Failure;
pub use fate::Fate;
pub use first_instruction::FirstInstruction;
pub use memory_map::{MemoryMap, Part};
pub use notice::{News, Notice};
pub use origin::{Maker, Origin};
pub use record::Keep;
pub use recorder::{Recorder, Recording};
pub use step::StepKind;
pub use thread::{Lane, Step, Thread};
pub use windows::BOUNDARY;
