//! Waits for whichever traced thread stops next.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{iter, thread};

use nix::errno::Errno;
use nix::unistd::Pid;

use super::stop::Stop;

#[derive(Default)]
pub struct Stops {
    waiting: VecDeque<(Pid, Stop)>,
    waits: u64,
    /// The wait from which polling is tried again.
    polls_from: u64,
}

impl Stops {
    /// The kernel reports the same threads first every time, so a busy one could starve the rest.
    /// Now and then, every thread that has stopped gets a turn. A signal handler ends the wait.
    pub fn next(&mut self) -> nix::Result<(Pid, Stop)> {
        const FAIR_EVERY: u64 = 32;
        loop {
            if let Some(stop) = self.waiting.pop_front() {
                return Ok(stop);
            }
            let polled = self.poll()?;
            self.waiting.extend(if polled.is_some() { polled } else { wait(0)? });
            self.waits += 1;
            if self.waits.is_multiple_of(FAIR_EVERY) {
                self.waiting.extend(iter::from_fn(|| wait(libc::WNOHANG).ok()?));
            }
        }
    }

    /// The next stop, if there is one now.
    pub fn try_next(&mut self) -> nix::Result<Option<(Pid, Stop)>> {
        self.waiting.pop_front().map_or_else(|| wait(libc::WNOHANG), |stop| Ok(Some(stop)))
    }

    /// Whether the kernel has reported stops that have not been handed out yet.
    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The next stop is mostly microseconds away, and being woken for it takes longer. On a busy
    /// machine, though, a yield gives away a whole time slice: after one such, we sleep for a while.
    fn poll(&mut self) -> nix::Result<Option<(Pid, Stop)>> {
        const LIMIT: Duration = Duration::from_micros(60);
        const TIME_SLICE: Duration = Duration::from_millis(1);
        const WAITS_WITHOUT_POLLING: u64 = 2000;
        let start = Instant::now();
        while self.waits >= self.polls_from && start.elapsed() < LIMIT {
            if let Some(stop) = wait(libc::WNOHANG)? {
                return Ok(Some(stop));
            }
            thread::yield_now();
        }
        if start.elapsed() > TIME_SLICE {
            self.polls_from = self.waits + WAITS_WITHOUT_POLLING;
        }
        Ok(None)
    }
}

/// Not nix's `waitpid`, which fails on a real-time signal.
fn wait(options: i32) -> nix::Result<Option<(Pid, Stop)>> {
    let mut status = 0;
    // SAFETY: the call writes only `status`.
    let tid = Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::__WALL | options) })?;
    Ok((tid != 0).then(|| (Pid::from_raw(tid), Stop::from_status(status))))
}
