//! What `/proc` says of a thread or a process.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use syscalls::Sysno;

use crate::event::{Registers, Signals, State, Tid};

/// Lines of the form `Name: value`, as in `status` and `meminfo`.
pub struct Fields(String);

impl Fields {
    pub fn read(path: impl AsRef<Path>) -> Option<Self> {
        // A thread's name need not be UTF-8.
        Some(Self(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned()))
    }

    pub fn status(tid: Tid) -> Option<Self> {
        Self::read(format!("/proc/{tid}/status"))
    }

    fn words(&self, name: &str) -> impl Iterator<Item = &str> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().split_whitespace()
    }

    /// The first word of the value.
    pub fn word(&self, name: &str) -> Option<&str> {
        self.words(name).next()
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.word(name)?.parse().ok()
    }

    pub fn tid(&self, name: &str) -> Option<Tid> {
        self.word(name)?.parse().ok()
    }

    /// A size, which `/proc` gives in KiB.
    pub fn bytes(&self, name: &str) -> Option<u64> {
        Some(self.number(name)? << 10)
    }

    /// The id that the thread knows itself by, which in a container is not the one that we do.
    pub fn own_tid(&self) -> Option<Tid> {
        self.words("NSpid").last().map_or_else(|| self.tid("Pid"), |word| word.parse().ok())
    }

    /// `None` if the thread has ended.
    pub fn state(&self) -> Option<State> {
        Some(match self.word("State")? {
            "R" => State::Running,
            "D" => State::Uninterruptible,
            "T" | "t" => State::Stopped,
            "Z" | "X" => return None,
            _ => State::Sleeping,
        })
    }

    pub fn signals(&self, name: &str) -> Option<Signals> {
        u64::from_str_radix(self.word(name)?, 16).ok().map(Signals)
    }
}

pub fn number_in(file: impl AsRef<Path>) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The name that `ps` would show, whichever thread set it.
pub fn thread_name(tid: Tid) -> Option<String> {
    let mut line = [0; 64];
    let length = File::open(format!("/proc/{tid}/comm")).ok()?.read(&mut line).ok()?;
    Some(String::from_utf8_lossy(line[..length].strip_suffix(b"\n")?).into_owned())
}

/// A thread's id in each of its pid namespaces, from ours to its own.
pub fn tids_by_namespace(tid: Tid) -> Option<Vec<Tid>> {
    Fields::status(tid)?.words("NSpid").map(|word| word.parse().ok()).collect()
}

/// The entries of `folder` that are numbers: processes in `/proc`, threads in `/proc/PID/task`.
pub fn ids_in(folder: impl AsRef<Path>) -> io::Result<Vec<Tid>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// A thread that is off the CPU, as the kernel shows it without disturbing it.
#[derive(Clone, Copy)]
pub struct Sleep {
    /// `None` if it is in none, as in a page fault.
    pub call: Option<(Sysno, [u64; 6])>,
    /// Only the instruction and the stack pointer are known.
    pub registers: Registers,
}

impl Sleep {
    /// `None` if the thread runs.
    pub fn of(tid: Tid) -> Option<Self> {
        let line = fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
        let (number, rest) = line.trim_end().split_once(' ')?;
        let words = rest.split(' ').map(|it| u64::from_str_radix(it.get(2..)?, 16).ok());
        let words = words.collect::<Option<Vec<_>>>()?;
        let (args, &[stack_pointer, instruction]) = words.split_last_chunk()?;
        Some(Self {
            call: number.parse().ok().and_then(Sysno::new).zip(args.try_into().ok()),
            registers: Registers { instruction, stack_pointer, ..Registers::default() },
        })
    }
}

/// The call that a thread sleeps in, with its arguments.
pub fn sleeping_call(tid: Tid) -> Option<(Sysno, [u64; 6])> {
    Sleep::of(tid)?.call
}

/// What the scheduler has given a thread. If two readings are equal, it did not run in between.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Runs {
    pub time: Duration,
    turns: u64,
}

impl Runs {
    /// `None` if the kernel does not count them.
    pub fn of(tid: Tid) -> Option<Self> {
        let mut line = [0; 80];
        let length = File::open(format!("/proc/{tid}/schedstat")).ok()?.read(&mut line).ok()?;
        let mut numbers = str::from_utf8(&line[..length]).ok()?.split_whitespace().map(str::parse);
        let (time, turns) = (numbers.next()?.ok()?, numbers.nth(1)?.ok()?);
        (turns > 0).then_some(Self { time: Duration::from_nanos(time), turns })
    }
}
