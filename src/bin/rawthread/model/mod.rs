//! Turns facts into threads, each with an origin, named steps, a memory map and a fate. Nothing here
//! looks at a process.
//!
//! ```text
//! facts -> Recorder -> Record -> classify -> Thread
//!          keeps the calls       gives each call its step
//!          around each clone
//! ```

mod burst;
mod cause;
mod classify;
mod cpu;
mod failure;
mod fate;
mod handshake;
pub mod inside;
mod notice;
mod record;
mod recorder;
mod step;
#[cfg(test)]
mod tests;
mod thread;
mod timeline;
mod timing;
mod waits;
mod windows;

pub use failure::FailedCreation;
pub use fate::Fate;
pub use notice::{News, Notice};
pub use record::Keep;
pub use recorder::{Recorder, Recording};
pub use step::StepKind;
pub use thread::{Lane, Life, LifeStep};
pub use windows::BOUNDARY;

pub use crate::event::{Crash, FirstInstruction, Maker, MemoryMap, Origin, Part};
