//! A whole report.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use super::{CrashReport, FailureReport, Kind, Recorded, SideBySide, Text, ThreadReport};
use crate::event::{Tid, signal_name};
use crate::machine::Machine;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Report {
    Explanation(Explanation),
    SideBySide(Box<SideBySide>),
    Trace(Trace),
}

#[derive(Serialize)]
pub struct Explanation {
    pub machine: Machine,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded: Option<Recorded>,
    /// Sentences on the run: what could not be seen and what would help, or which JVM it was.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    pub refused: Vec<RefusedKind>,
    pub failures: Vec<FailureReport>,
    /// Two of each kind, made in turn in a fresh process.
    pub threads: Vec<ThreadReport>,
}

/// A kind of thread that could not be made here.
#[derive(Serialize, Deserialize)]
pub struct RefusedKind {
    pub kind: Kind,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Trace {
    /// Never empty.
    pub command: Vec<String>,
    /// The process, if it was running before the trace.
    pub attached: Option<Tid>,
    /// Both this and the signal are `None` if the command outlived the trace.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub duration_ns: Option<u64>,
    /// Whether it is one look at the process, and no trace over time.
    #[serde(skip)]
    pub is_snapshot: bool,
    /// Whether Ctrl-C or `--duration` ended it.
    pub cut_short: bool,
    /// How many threads were stopped for the look at the end, and for how long.
    pub held: Option<Held>,
    /// How many CPUs the tracer could use.
    pub cpus: Option<usize>,
    /// Sentences on what `--fail-on-leak` and `--max-alive` found.
    pub broken_rules: Vec<Text>,
    pub warnings: Vec<Text>,
    pub crash: Option<CrashReport>,
    /// One for each process. `threads` leaves them out.
    pub main_threads: Vec<ThreadReport>,
    pub failures: Vec<FailureReport>,
    pub threads: Vec<ThreadReport>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Held {
    pub threads: u64,
    pub duration_ns: u64,
}

impl Trace {
    /// Those that were seen at the end, main threads first.
    pub fn living(&self) -> impl Iterator<Item = &ThreadReport> {
        self.main_threads.iter().chain(&self.threads).filter(|thread| thread.state.is_some())
    }

    /// How the command ended, as the rest of a sentence.
    pub fn ending(&self) -> Option<String> {
        (self.exit_code.is_some() || self.signal.is_some())
            .then(|| tell(self.exit_code, self.signal))
    }

    /// How long it lasted, or at least when the last thing in it happened.
    pub fn length(&self) -> u64 {
        let last = |thread: &ThreadReport| thread.ended().unwrap_or_else(|| thread.began());
        self.threads.iter().map(last).chain(self.duration_ns).max().unwrap_or(0)
    }
}

/// How a process ended, as the rest of a sentence.
pub fn ending(status: ExitStatus) -> String {
    tell(status.code(), status.signal())
}

fn tell(code: Option<i32>, signal: Option<i32>) -> String {
    match signal {
        Some(signal) => format!("was killed by {}", signal_name(signal)),
        None => format!("exited with status {}", code.unwrap_or_default()),
    }
}
