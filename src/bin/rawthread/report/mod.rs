//! What `explain` and `trace` found, as plain data: the input of every renderer.
//!
//! It is also a stored format. The JSON is these types, `show` reads them back, and
//! `docs/command-line.md` documents every field. None may go away, and a new one needs a default.

mod build;
mod call;
mod inside;
mod java;
mod notes;
mod saved;
mod side_by_side;
mod thread;
mod whole;

pub use crate::event::{Frame, Frames};
pub use build::{Builder, nanoseconds};
pub use inside::{Cost, Idle, InsideThread, Recorded, Sharing};
pub use java::InJava;
pub use saved::{Saved, TOO_NEW};
pub use side_by_side::{Aspect, Side, SideBySide};
pub use thread::{Call, Crash, Failure, Kind, Part, Spawn, Step, Text, Thread};
pub use whole::{Explanation, Refusal, Report, Trace, ending};
