//! What `/proc` says of a thread or a process.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use syscalls::Sysno;

use crate::event::{Signals, Tid};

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

/// The call that a thread sleeps in, with its arguments. Asking does not disturb the thread.
pub fn sleeping_call(tid: Tid) -> Option<(Sysno, [u64; 6])> {
    let line = fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
    let (number, rest) = line.split_once(' ')?;
    let words = rest.split(' ').take(6).map(|it| u64::from_str_radix(it.get(2..)?, 16).ok());
    Some((Sysno::new(number.parse().ok()?)?, words.collect::<Option<Vec<_>>>()?.try_into().ok()?))
}
