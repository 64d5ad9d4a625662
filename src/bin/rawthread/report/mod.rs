//! What `explain` and `trace` found, as plain data: the input of every renderer.
//!
//! It is also a stored format. The JSON is these types, `show` reads them back, and
//! `docs/json.md` documents every field. None may go away, and a new one needs a default.

mod build;
mod call;
pub mod code;
mod deadlocks;
mod gate;
mod groups;
mod inside;
mod java;
pub mod names;
mod notes;
mod saved;
mod side_by_side;
mod stack_advice;
mod thread;
mod trend;
mod whole;

pub use crate::event::{Frame, Frames};
pub use build::{Builder, nanoseconds};
pub use deadlocks::deadlocks;
pub use gate::Rules;
pub use groups::{Group, groups, peak_alive};
pub use inside::{Cost, Idle, InsideThread, Recorded, Sharing};
pub use java::InJava;
pub use saved::{Saved, TOO_NEW};
pub use side_by_side::{Aspect, Side, SideBySide};
pub use stack_advice::StackAdvice;
pub use thread::{
    CallReport, CrashReport, FailureReport, Kind, PartReport, Spawn, StepReport, Text, ThreadReport,
};
pub use trend::Trend;
pub use whole::{Explanation, Held, RefusedKind, Report, Trace, ending};
