//! What a report says of one thread, one failure and one crash.

use std::sync::Arc;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::code::file_name;
use super::inside::InsideThread;
use super::java::InJava;
use crate::event::{Bound, Frame, Frames, State, Tid, Wait};
use crate::model::inside::Inside;
use crate::model::{Fate, Lane, Maker, StepKind};

/// Threads that were made the same way share their words. Any of it may be a user's, or a file's.
pub type Text = Arc<str>;

/// A way to make a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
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
    /// Thread.start() in this machine's JVM
    Java,
}

impl Kind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Pthread => "pthread",
            Self::Std => "std::thread",
            Self::Rawthread => "rawthread",
            Self::Bare => "bare",
            Self::Java => "java",
        }
    }

    pub fn about(self) -> &'static str {
        match self {
            Self::Pthread => "pthread_create and pthread_join",
            Self::Std => "a pthread, and what Rust adds to it",
            Self::Rawthread => "the same work without pthread_create",
            Self::Bare => "a stack, a clone and a handshake, which no libc knows of",
            Self::Java => "a pthread, and what HotSpot adds to it",
        }
    }
}

/// Which of `explain`'s two threads of a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Spawn {
    First,
    Warm,
}

#[derive(Serialize, Deserialize)]
pub struct ThreadReport {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spawn: Option<Spawn>,
    /// How long the same spawn and join took in another process, without a tracer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub untraced_ns: Option<u64>,
    /// The same, if the thread is made first and started later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub untraced_handshake_ns: Option<u64>,
    /// How many instructions both threads run for a warm spawn and join.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inside: Option<Box<InsideThread>>,

    pub tid: Tid,
    pub pid: Tid,
    /// `None` for a thread that is older than the trace.
    pub creator: Option<Tid>,
    pub name: Option<Text>,
    pub program: Option<Text>,
    pub made_by: Option<Maker>,
    pub runtime: Option<Text>,
    pub start_routine: Option<Text>,
    pub start_frame: Option<Arc<Frame>>,
    #[serde(default)]
    pub created_at: Frames,
    pub fate: Option<Fate>,
    /// It has ended and holds its stack, but its process runs on, and may yet join it.
    #[serde(default)]
    pub unjoined: bool,
    /// It was joined or detached, and nothing shows which.
    #[serde(default)]
    pub released: bool,
    /// Whether all its calls were followed, so that no step is missing.
    #[serde(default = "yes")]
    pub watched: bool,
    pub flags: Arc<[Text]>,
    pub stack_size: Option<u64>,
    pub stack_used: Option<u64>,
    pub stack_used_bound: Option<Bound>,
    pub guard_size: Option<u64>,
    pub time_ns: Option<u64>,
    pub lifetime_ns: Option<u64>,
    pub stack_pointer: Option<u64>,
    pub thread_pointer: Option<u64>,
    pub creator_thread_pointer: Option<u64>,
    /// Threads that one creator made in one go have the same number.
    pub burst: Option<usize>,
    pub cpu_ns: Option<u64>,
    /// Of one CPU, from its creation or from when it was found.
    pub cpu_percent: Option<u8>,
    /// This and the next four are of a thread that was alive at the end.
    pub state: Option<State>,
    pub call: Option<Text>,
    #[serde(default)]
    pub frames: Frames,
    pub wait: Option<Box<Wait>>,
    pub waits_for: Option<Tid>,
    pub memory: Box<[PartReport]>,
    pub steps: Box<[StepReport]>,
}

fn yes() -> bool {
    true
}

#[derive(Serialize, Deserialize)]
pub struct PartReport {
    pub name: Text,
    pub start: u64,
    pub size: u64,
    #[serde(default)]
    pub notes: Arc<[Text]>,
    /// What the part is divided into, from low to high.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub zones: Box<[PartReport]>,
}

#[derive(Serialize, Deserialize)]
pub struct StepReport {
    pub name: Text,
    pub lane: Lane,
    pub why: Text,
    pub time_ns: Option<u64>,
    pub duration_ns: Option<u64>,
    pub calls: Box<[CallReport]>,
    pub omitted_calls: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inside: Option<Box<Inside>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub java: Option<Box<InJava>>,
}

#[derive(Serialize, Deserialize)]
pub struct CallReport {
    pub name: Text,
    pub tid: Tid,
    pub time_ns: u64,
    pub duration_ns: Option<u64>,
    pub size: Option<u64>,
    pub result: Option<i64>,
    pub text: Text,
}

#[derive(Serialize, Deserialize)]
pub struct FailureReport {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    pub creator: Tid,
    pub pid: Tid,
    pub program: Option<Text>,
    pub time_ns: u64,
    pub step: Text,
    pub call: Text,
    pub errno: Text,
    pub text: Text,
    /// The cause.
    pub limit: Option<Text>,
    pub remedy: Option<Text>,
    pub created_at: Frames,
    /// The thread that had been cloned by then, and exited without running.
    pub thread: Option<Box<ThreadReport>>,
}

#[derive(Serialize, Deserialize)]
pub struct CrashReport {
    pub tid: Tid,
    pub pid: Tid,
    pub name: Option<Text>,
    pub program: Option<Text>,
    pub time_ns: u64,
    pub signal: i32,
    pub first_signal: i32,
    pub address: Option<u64>,
    pub overflow: bool,
    pub frames: Frames,
}

impl ThreadReport {
    pub fn has(&self, kind: StepKind) -> bool {
        self.steps.iter().any(|step| *step.name == *kind.name())
    }

    /// Whether it had ended before the trace, so that neither its id nor its times are known.
    pub fn was_gone(&self) -> bool {
        self.tid == 0
    }

    /// Whether it had not ended when its process or the trace did.
    pub fn is_alive(&self) -> bool {
        self.fate == Some(Fate::Running)
    }

    /// Its name, unless that is only its program's, of which it has as much as fits.
    pub fn given_name(&self) -> Option<&str> {
        let (name, program) = (self.name.as_deref()?, self.program.as_deref().map(file_name));
        let is_programs = |it: &str| it == name || name.len() == 15 && it.starts_with(name);
        Some(name).filter(|_| !program.is_some_and(is_programs))
    }

    /// The call that made it.
    pub fn clone_call(&self) -> Option<&CallReport> {
        self.steps.iter().rfind(|step| *step.name == *StepKind::Clone.name())?.calls.last()
    }

    /// When it was made, or found. A report without `time_ns` still has the time of the clone.
    pub fn began(&self) -> u64 {
        self.time_ns.or_else(|| Some(self.clone_call()?.time_ns)).unwrap_or(0)
    }

    pub fn ended(&self) -> Option<u64> {
        Some(self.began().saturating_add(self.lifetime_ns?))
    }
}

impl StepReport {
    /// `None` for a step that a later version has named.
    pub fn kind(&self) -> Option<StepKind> {
        StepKind::named(&self.name)
    }

    pub fn is(&self, test: fn(StepKind) -> bool) -> bool {
        self.kind().is_some_and(test)
    }
}

impl CallReport {
    pub fn succeeded(&self) -> bool {
        self.result.is_some_and(|result| result >= 0)
    }
}
