//! Where a report's facts come from: a command that we launch, a process that we attach to, or a
//! file. The first two run under ptrace, which turns what they do into
//! [`Event`](crate::event::Event)s.
//!
//! Every system call stops its thread twice. A seccomp filter could skip most of them, but it
//! cannot be taken off again: a program that outlived the tracer would see those calls fail.

mod attach;
mod file;
mod follow;
mod launch;
mod leave;
mod pace;
mod queue;
mod stop;

pub use attach::Target;
pub use file::read_report;
pub use launch::{CannotRun, Launched};
pub use pace::Pace;
