//! What a trace finds out about threads, one fact at a time.
//!
//! A fact holds all that it means: frames have their names, and memory has been read. So it can be
//! used long after its thread is gone, or be made up by a test.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::call::{Call, Span, Tid};
use super::circumstances::Circumstances;
use super::frame::{Frame, Frames};
use super::memory_map::MemoryMap;
use super::position::Position;
use super::task::Task;

/// A thread's place among those of a trace, from 0. Unlike a tid, it is never given out again.
pub type Serial = usize;

#[derive(Debug)]
pub struct Fact {
    /// Since the trace began.
    pub at: Duration,
    pub thread: Serial,
    pub what: What,
}

#[derive(Debug)]
pub enum What {
    /// It was created, or found. This is its first fact.
    Began(Box<Birth>),
    /// It is about to run. Its map has its thread-locals by now.
    Prepared(Box<(FirstInstruction, MemoryMap)>),
    /// It is a main thread, and runs another program from here on.
    Executed {
        program: Option<Arc<str>>,
        map: Box<MemoryMap>,
    },
    Named(String),
    /// The most of its stack that it has used so far.
    Used(StackUse),
    /// The CPU time that it has had so far.
    Ran(Duration),
    /// Where it was as its process or the trace ended.
    Stood(Box<Position>),
    /// This much of the bottom of its stack has been closed by the program.
    Guarded {
        zones: Span,
        by_hotspot: bool,
    },
    /// It ended, by its own `exit` or with its process.
    Ended {
        by_itself: bool,
    },
    Joined,
    Detached,
    /// After its end it was joined or detached, and nothing shows which.
    Released,
    /// It is neither joined nor detached. That is a leak if its process is ending.
    Unjoined {
        process_ends: bool,
    },
    /// The kernel refused it a call that may have been for a new thread.
    Refused(Box<RefusedCall>),
    Crashed(Box<Crash>),
    /// It made a call, which made, awaited or freed the thread `about`. Only steps come from these.
    Called {
        call: Call,
        about: Option<Serial>,
    },
    /// From where the thread of this tid makes the call that begins now. Only if that is asked for.
    Located(Tid, Box<Whereabouts>),
    /// Its calls are not followed from here on, until the next `Called`.
    Unwatched,
    /// Something about its process could not be seen.
    Missed(Gap),
}

#[derive(Debug)]
pub struct Whereabouts {
    /// Native and Java frames, to the bottom of the stack.
    pub frames: Frames,
    /// HotSpot's word for how far the first new thread has come, such as `INITIALIZED`.
    pub state: Option<&'static str>,
}

/// What is known of a thread at once.
#[derive(Debug, Default)]
pub struct Birth {
    /// The tid is 0 for a thread that had ended before the trace: the kernel has wiped it.
    pub task: Task,
    /// `None` for a thread that is older than the trace.
    pub creator: Option<Serial>,
    /// The call that made it, if that could be read.
    pub clone: Option<Call>,
    /// Whether the calls that led up to that were followed.
    pub is_watched: bool,
    /// Of a thread that was found, or that Python named before it started.
    pub name: Option<String>,
    pub origin: Origin,
    /// Whose control block it has.
    pub libc: Option<Libc>,
    pub map: MemoryMap,
    /// Pages above the stack, in the same mapping, that fault.
    pub closed_above: Vec<Span>,
    /// Whether the program brought the stack to `pthread_create`.
    pub has_supplied_stack: bool,
    /// Whether an earlier thread had the same stack.
    pub reuses_stack: bool,
}

/// Who made a thread: which program, which code, and from where.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub program: Option<Arc<str>>,
    pub maker: Option<Maker>,
    pub start_routine: Option<Arc<Frame>>,
    /// The creator's frames. Empty for a thread that is older than the trace.
    pub created_at: Frames,
}

impl Origin {
    /// Whether a libc's `pthread_create` made the thread.
    pub fn is_pthread(&self) -> bool {
        matches!(self.maker, Some(Maker::Glibc | Maker::Musl))
    }
}

/// Whose code called `clone`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Maker {
    Glibc,
    Musl,
    Rawthread,
    Go,
}

/// The kinds of control block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Libc {
    /// Up to 2.42: a join sets the tid field to -1, and a detach points `joinid` at the control block.
    Glibc,
    /// From 2.43: one word says whether the thread is joinable, detached or gone.
    GlibcWithJoinState,
    Musl,
}

/// A new thread's registers and memory, read before it has run.
#[derive(Clone, Debug, Default)]
pub struct FirstInstruction {
    pub stack_pointer: u64,
    pub thread_pointer: u64,
    pub creator_thread_pointer: u64,
    /// The value of the word that `CLONE_CHILD_CLEARTID` will clear.
    pub tid_word: Option<u32>,
    /// Whether the thread pointer points at itself, as x86_64 requires.
    pub points_at_itself: bool,
    /// Whether the stack protector's canary is the creator's. aarch64 keeps it in a global.
    pub has_creators_canary: bool,
    /// The dynamic thread vector's entries: where each library's thread-locals begin.
    pub tls_blocks: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackUse {
    pub bytes: u64,
    /// `None` if that is exact, to a page.
    pub bound: Option<Bound>,
}

/// How the truth stands to a figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Bound {
    #[serde(rename = "at least")]
    AtLeast,
    #[serde(rename = "at most")]
    AtMost,
}

impl Bound {
    /// The words that go before the figure.
    pub fn prefix(bound: Option<Self>) -> &'static str {
        match bound {
            Some(Self::AtLeast) => "at least ",
            Some(Self::AtMost) => "at most ",
            None => "",
        }
    }
}

/// A call that failed: a `clone`, one for a stack, or one that schedules a thread.
#[derive(Clone, Debug)]
pub struct RefusedCall {
    pub call: Call,
    pub circumstances: Circumstances,
    /// Empty for a call that schedules a thread.
    pub frames: Frames,
    /// Whether it was rawthread that asked for a stack. It empties its cache, and asks again.
    pub may_be_retried: bool,
}

/// How a thread brought its process down.
#[derive(Clone, Debug)]
pub struct Crash {
    pub at: Duration,
    pub task: Task,
    pub name: Option<String>,
    pub program: Option<Arc<str>>,
    /// The signal that ended the process, or whose handler did.
    pub signal: i32,
    /// The signal that began it. Rust's handler, for one, answers a `SIGSEGV` with a `SIGABRT`.
    pub first_signal: i32,
    pub address: Option<u64>,
    pub is_overflow: bool,
    pub frames: Frames,
}

/// Why a report may lack something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// The program's calls are another architecture's.
    Foreign,
    /// The kernel does not let us read the process.
    Unreadable,
    /// It came near a limit while its calls were not followed.
    NearLimit,
    /// It has a seccomp filter, and its calls were not followed.
    Filtered,
    /// Its thread-locals are large, and its calls of `pthread_create` could not be recorded.
    SmallStacks,
}
