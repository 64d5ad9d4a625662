//! For the tests of the readers of libcs and runtimes: a copy of a process's memory, damaged word by word.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use nix::unistd::Pid;

use super::code::Modules;
use super::maps;
use super::stopped::Stopped;
use crate::event::{Memory, Task, Tid};

const BLOCK: usize = 1024;

/// A program that prints a line that begins with "ready", and then sleeps until its input ends.
pub struct Sleeper {
    process: Child,
    modules: Modules,
    pub memory: Stopped,
    /// The rest of that line.
    pub said: String,
}

/// Keeps each block of the process's memory that is read, and so stands still while that runs on.
pub struct Damaged<'a> {
    source: &'a Stopped,
    blocks: RefCell<HashMap<u64, [u8; BLOCK]>>,
    /// Where each read began.
    reads: RefCell<Vec<u64>>,
    /// An address, and the word that is read there in place of the true one.
    damage: Cell<Option<(u64, u64)>>,
}

/// Whether a test must be skipped for lack of `tool`, which CI does not allow.
pub fn lacks(tool: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let lacks = !env::split_paths(&path).any(|folder| folder.join(tool).is_file());
    if lacks {
        assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "needs {tool}");
        eprintln!("skipped: needs {tool}");
    }
    lacks
}

impl Sleeper {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let said = lines.find_map(|line| Some(line.unwrap().strip_prefix("ready")?.to_owned()));
        let (pid, mut modules) = (process.id() as Tid, Modules::default());
        for mapping in maps::mappings(pid).iter().filter(|it| it.is_executable) {
            let file = mapping.path.file_name().unwrap_or_default().to_string_lossy();
            if ["libjvm", "libpython", "python"].iter().any(|name| file.starts_with(name)) {
                modules.code_at(Task { pid, tid: pid }, mapping.span.start);
            }
        }
        Self { memory: Stopped(Pid::from_raw(pid)), process, modules, said: said.unwrap() }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn export(&self, symbol: &str) -> Option<u64> {
        Some(self.modules.variable(self.pid() as Tid, symbol)?.1)
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

impl<'a> Damaged<'a> {
    pub fn new(source: &'a Stopped) -> Self {
        Self { source, blocks: RefCell::default(), reads: RefCell::default(), damage: None.into() }
    }

    /// Runs `read` again and again, each time with another of the words that it uses changed: to a
    /// number at some limit, to one nearby, or to another address that it uses, which makes loops.
    /// It must neither panic nor read on and on. `RAWTHREAD_TEST_ROUNDS` multiplies the `rounds`.
    pub fn survives<T: PartialEq>(&self, rounds: usize, mut read: impl FnMut(&Self) -> T) {
        let factor = env::var("RAWTHREAD_TEST_ROUNDS").map_or(1, |it| it.parse().unwrap());
        self.reads.take();
        let (whole, used) = (read(self), self.reads.take());
        let mut is_noticed = false;
        for round in 0.. {
            fastrand::seed(round as u64);
            // A test that changed nothing that matters would show nothing.
            if round >= rounds * factor && is_noticed {
                break;
            }
            assert!(round < rounds * factor + 10_000, "no damage is noticed");
            let [at, other] = [(); 2].map(|()| *fastrand::choice(&used).unwrap());
            let nearby = self.word(at).unwrap_or(0) ^ 1 << fastrand::u8(..64);
            let limit = u64::MAX >> (8 * fastrand::u8(..8) + fastrand::u8(..2));
            let word = fastrand::choice([0, limit, nearby, other, at, fastrand::u64(..)]).unwrap();
            self.damage.set(Some((at, word)));
            is_noticed |= read(self) != whole;
            self.damage.set(None);
            assert!(self.reads.take().len() < 1_000_000, "with {word:#x} at {at:#x}");
        }
    }
}

impl Memory for Damaged<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.reads.borrow_mut().push(address);
        let (mut blocks, mut done) = (self.blocks.borrow_mut(), 0);
        while done < buffer.len() {
            let at = address + done as u64;
            let (start, skipped) = (at - at % BLOCK as u64, at as usize % BLOCK);
            let block = match blocks.entry(start) {
                Entry::Occupied(block) => block.into_mut(),
                Entry::Vacant(room) => match self.source.bytes(start) {
                    Some(block) => room.insert(block),
                    None => break,
                },
            };
            let length = (BLOCK - skipped).min(buffer.len() - done);
            buffer[done..][..length].copy_from_slice(&block[skipped..][..length]);
            done += length;
        }
        if let Some((_, word)) = self.damage.get().filter(|&(at, _)| at == address) {
            buffer.iter_mut().zip(word.to_ne_bytes()).for_each(|(byte, new)| *byte = new);
        }
        done
    }
}
