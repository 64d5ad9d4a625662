//! What the test programs share.
//!
//! Every test runs on the main thread of a fresh process, under a time limit. So a test may crash,
//! hang or change process state, and starts in a process that has never made a thread.
//!
//! Files are found relative to the running executable, so a copy of the build folder can be run
//! with another glibc or on another machine.

#![allow(dead_code, unused_imports, reason = "each test program uses a part")]

mod files;
mod harness;
mod process;
pub mod seccomp;
mod strace;

pub use files::{command_line, example, fixture};
pub(crate) use harness::cases;
pub use harness::{Case, in_guest, inapplicable, main, program, require_root, scaled, skip, tool};
pub use process::{Outcome, run, until};
pub use strace::{Call, Trace, mark, strace};
