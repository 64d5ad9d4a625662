//! Runs a command under ptrace and turns what it does into [`Event`](crate::event::Event)s.
//!
//! Every system call stops its thread twice. A seccomp filter could skip most of them, but it
//! cannot be taken off again: a program that outlived the tracer would see those calls fail.

mod follow;
mod inspect;
mod launch;
mod queue;
mod stop;

pub use inspect::thread_name;
pub use launch::{CannotRun, Launched};
