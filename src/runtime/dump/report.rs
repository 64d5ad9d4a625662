//! A dump as data, and its text.

use std::fmt::{self, Write};
use std::path::PathBuf;

use crate::runtime::api::{State, ThreadId};

/// What [`dump`](crate::dump) found. `Display` writes it in the manner of `jstack`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dump {
    /// Oldest first.
    pub threads: Vec<ThreadDump>,
    /// How many more threads the process has, which are neither ours nor [attached](crate::attach). One
    /// that is just starting or ending may count too. `None` without `/proc`.
    pub left_out: Option<usize>,
}

/// One thread of a [`Dump`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ThreadDump {
    /// Its [id](crate::Thread::id).
    pub id: ThreadId,
    /// Its [name](crate::Thread::name).
    pub name: Option<String>,
    /// Its [tid](crate::Thread::tid).
    pub tid: u32,
    /// Whether it is a [daemon](crate::Builder::daemon).
    pub is_daemon: bool,
    /// What it was doing when the dump began.
    pub state: State,
    /// The usable bytes of its stack, if they are known.
    pub stack_size: Option<usize>,
    /// How many of them were in use, if it answered and was on that stack.
    pub stack_used: Option<usize>,
    /// Its backtrace, innermost first.
    pub frames: Vec<Frame>,
    /// Why `frames` is empty, or stops early.
    pub missing_frames: Option<MissingFrames>,
}

/// One call in a backtrace. An inlined call has the address of the function that it is in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// An address inside the current instruction.
    pub address: usize,
    /// The function's demangled name, if there are symbols.
    pub function: Option<String>,
    /// The source file, if there is debug information.
    pub file: Option<PathBuf>,
    /// The line in that file.
    pub line: Option<u32>,
}

/// Why a backtrace is not whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MissingFrames {
    /// The thread has not been started.
    NotStarted,
    /// It ended during the dump.
    Ended,
    /// It blocks `SIGURG`.
    BlocksSignal,
    /// It did not answer in time.
    NoAnswer,
    /// This process is the child of a `fork` that was made during a dump.
    ForkedInDump,
    /// It was on another stack than its own, so only the innermost function is known.
    OtherStack,
    /// Only the innermost 256 frames are kept.
    TooDeep,
}

impl fmt::Display for MissingFrames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NotStarted => "it has not started",
            Self::Ended => "it has ended",
            Self::BlocksSignal => "it blocks SIGURG",
            Self::NoAnswer => "it did not answer",
            Self::ForkedInDump => "this process was forked during a dump",
            Self::OtherStack => "it is not on its own stack",
            Self::TooDeep => "it has too many frames",
        })
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Threads: {}", self.threads.len())?;
        if let Some(others @ 1..) = self.left_out {
            writeln!(f, "Left out: {others}, neither made by rawthread nor attached")?;
        }
        self.threads.iter().try_for_each(|thread| write!(f, "\n{thread}"))
    }
}

impl fmt::Display for ThreadDump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} #{}", self.name.as_deref().unwrap_or("<unnamed>"), self.id.number())?;
        let daemon = if self.is_daemon { " daemon" } else { "" };
        write!(f, "{daemon} tid={} {}", self.tid, self.state)?;
        if let Some(size) = self.stack_size {
            let used = self.stack_used.map_or("?".to_owned(), |it| it.div_ceil(1024).to_string());
            write!(f, " stack={used}/{} KiB", size / 1024)?;
        }
        writeln!(f)?;
        self.frames.iter().try_for_each(|frame| writeln!(f, "    at {frame}"))?;
        match self.missing_frames {
            None => Ok(()),
            Some(MissingFrames::TooDeep) => writeln!(f, "    ..."),
            Some(why @ MissingFrames::OtherStack) => writeln!(f, "    (no callers: {why})"),
            Some(why) => writeln!(f, "    (no backtrace: {why})"),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(function) = &self.function else { return write!(f, "{:#x}", self.address) };
        write_printable(f, function)?;
        let Some((file, line)) = self.file.as_ref().zip(self.line) else { return Ok(()) };
        f.write_str(" (")?;
        write_printable(f, &file.to_string_lossy())?;
        write!(f, ":{line})")
    }
}

/// Symbols and paths may hold what a terminal would obey.
fn write_printable(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    if !text.contains(char::is_control) {
        return f.write_str(text);
    }
    text.escape_debug().try_for_each(|character| f.write_char(character))
}
