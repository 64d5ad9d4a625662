//! What `explain` and `trace` found: the input of every renderer.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use crate::event::signal_name;
use crate::machine::Machine;
use crate::model::Thread;

pub enum Report {
    Explanation(Explanation),
    Trace(Trace),
}

/// A way to make a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// pthread_create and pthread_join
    Pthread,
    /// Rust's std::thread
    Std,
    /// This library's replacement for std::thread
    Rawthread,
    /// This library's raw::bare: a stack, a clone and a handshake, without any libc
    Bare,
}

impl Kind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Pthread => "pthread",
            Self::Std => "std::thread",
            Self::Rawthread => "rawthread",
            Self::Bare => "bare",
        }
    }

    pub fn about(self) -> &'static str {
        match self {
            Self::Pthread => "pthread_create and pthread_join",
            Self::Std => "a pthread, and what Rust adds to it",
            Self::Rawthread => "the same work without pthread_create",
            Self::Bare => "a stack, a clone and a handshake, which no libc knows of",
        }
    }
}

pub struct Explanation {
    pub machine: Machine,
    pub shown: Vec<Shown>,
    /// The kinds that could not be made here, and why.
    pub refused: Vec<(Kind, String)>,
}

/// One way to make a thread, used twice in a fresh process.
pub struct Shown {
    pub kind: Kind,
    pub first: Spawn,
    pub warm: Spawn,
}

pub struct Spawn {
    pub thread: Thread,
    /// How long the same spawn and join took in another process, without a tracer.
    pub untraced: Duration,
}

pub struct Trace {
    pub command: Vec<String>,
    /// `None` if the command outlived a Ctrl-C.
    pub status: Option<ExitStatus>,
    pub threads: Vec<Thread>,
    pub warnings: Vec<&'static str>,
}

/// How a process ended, as the rest of a sentence.
pub fn ending(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (_, Some(signal)) => format!("was killed by {}", signal_name(signal)),
        (code, None) => format!("exited with status {}", code.unwrap_or_default()),
    }
}
