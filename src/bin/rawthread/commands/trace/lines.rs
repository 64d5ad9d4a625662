//! Prints the lines of `--follow`, without ever waiting for their reader: the program would wait too.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anstream::AutoStream;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

#[derive(Default)]
pub struct Lines {
    waiting: VecDeque<Vec<u8>>,
}

impl Lines {
    pub fn push(&mut self, line: &str) {
        let mut bytes = AutoStream::new(Vec::new(), AutoStream::choice(&io::stderr()));
        let _ = writeln!(bytes, "{line}");
        // A pipe that has any room has room for this much.
        self.waiting.extend(bytes.into_inner().chunks(libc::PIPE_BUF).map(Vec::from));
    }

    /// Prints as many as there is room for, and says when to try the rest.
    pub fn print_some(&mut self) -> Option<Instant> {
        const RETRY: Duration = Duration::from_millis(20);
        let stderr = io::stderr();
        let output = || [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)];
        while !self.waiting.is_empty() {
            if poll(&mut output(), PollTimeout::ZERO) != Ok(1) {
                return Some(Instant::now() + RETRY);
            }
            self.print_one();
        }
        None
    }

    pub fn print_all(&mut self) {
        while !self.waiting.is_empty() {
            self.print_one();
        }
    }

    /// In one write, since the program may be writing to the same place.
    fn print_one(&mut self) {
        let _ = io::stderr().write_all(&self.waiting.pop_front().unwrap_or_default());
    }
}
