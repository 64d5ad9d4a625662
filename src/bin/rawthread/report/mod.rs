//! What `explain` and `trace` found, as plain data: the input of every renderer.
//!
//! It is also a stored format. The JSON is these types, `show` reads them back, and
//! `docs/command-line.md` documents every field. None may go away, and a new one needs a default.

mod build;
mod call;
mod notes;
mod saved;
mod thread;
mod whole;

pub use crate::event::{Frame, Frames};
pub use build::{Builder, nanoseconds};
pub use saved::{Saved, TOO_NEW};
pub use thread::{Call, Crash, Failure, Kind, Part, Spawn, Step, Text, Thread};
pub use whole::{Explanation, Refusal, Report, Trace, ending};
