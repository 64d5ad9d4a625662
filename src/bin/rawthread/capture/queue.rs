//! Waits for whichever comes first: a traced thread's stop, a signal to us, or a time.
//!
//! The command makes no thread, since it must work where threads are the problem. So all three are
//! awaited in one place, with `SIGCHLD` standing for a stop.
//!
//! To ask the kernel for any stop makes it scan all traced threads, which for each stop of thousands
//! of threads would take quadratic time. So among many, we ask by name: for those that stopped
//! lately, and for the sender of a `SIGCHLD`. Signals merge, so a scan must follow, but it can wait.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{iter, mem, ptr, thread};

use nix::errno::Errno;
use nix::sys::signal::Signal::{self, SIGCHLD};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, signal};
use nix::sys::time::TimeSpec;
use nix::unistd::Pid;

use super::stop::Stop;

/// For [`try_wait`].
pub const ANY: Pid = Pid::from_raw(-1);

pub struct Queue {
    waiting: VecDeque<(Pid, Stop)>,
    /// The signals to wait for, which the caller has blocked.
    signals: SigSet,
    /// Whether `SIGCHLD` was blocked before.
    was_blocked: bool,
    /// The threads most likely to stop next.
    likely: VecDeque<Pid>,
    /// Whether a `SIGCHLD` has been taken since the last scan.
    owes_scan: bool,
    next_scan: Instant,
    /// How many scans in a row have left stops behind.
    backlog: usize,
    waits: u64,
    /// The wait from which polling is tried again.
    polls_from: u64,
}

pub enum Next {
    Stop(Pid, Stop),
    Signal(Sent),
    Timeout,
}

/// A signal that was sent to this process.
pub struct Sent {
    pub signal: Signal,
    /// `None` if it is the kernel's, as is one that was typed at the terminal.
    pub sender: Option<Pid>,
}

impl Queue {
    pub fn new(signals: SigSet) -> nix::Result<Self> {
        // SAFETY: the default action runs no code of ours. An ignored `SIGCHLD` is not even sent.
        unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
        let before = SigSet::from(SIGCHLD).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let was_blocked = before.contains(SIGCHLD);
        Ok(Self {
            waiting: VecDeque::new(),
            signals,
            was_blocked,
            likely: VecDeque::new(),
            owes_scan: true,
            next_scan: Instant::now(),
            backlog: 0,
            waits: 0,
            polls_from: 0,
        })
    }

    /// `threads` is how many are traced.
    pub fn next(&mut self, threads: usize, until: Option<Instant>) -> nix::Result<Next> {
        /// Stops may never cease, and signals need a turn too.
        const SIGNALS_EVERY: u64 = 32;
        loop {
            if let Some((tid, stop)) = self.waiting.pop_front() {
                self.expect(tid);
                return Ok(Next::Stop(tid, stop));
            }
            self.waits += 1;
            if until.is_some_and(|until| until <= Instant::now()) {
                return Ok(Next::Timeout);
            }
            let sent = if self.waits.is_multiple_of(SIGNALS_EVERY) {
                take_signal(self.signals, Some(Instant::now()))
            } else if self.poll(threads)? {
                None
            } else {
                let scan = self.owes_scan.then_some(self.next_scan);
                take_signal(self.signals | SIGCHLD, until.into_iter().chain(scan).min())
            };
            match sent {
                Some(Sent { signal: SIGCHLD, sender }) => {
                    self.owes_scan = true;
                    self.expect(sender.unwrap_or(ANY));
                }
                Some(sent) => return Ok(Next::Signal(sent)),
                None => {}
            }
        }
    }

    /// Says that `tid` will probably stop soon.
    pub fn expect(&mut self, tid: Pid) {
        const MOST: usize = 6;
        self.likely.retain(|&other| other != tid);
        self.likely.truncate(MOST - 1);
        self.likely.push_front(tid);
    }

    /// Whether any thread has stopped, and has not been handed out.
    pub fn has_stops(&mut self) -> bool {
        self.has_waiting() || self.scan().is_ok() && self.has_waiting()
    }

    /// The next stop, if there is one now.
    pub fn try_next(&mut self) -> nix::Result<Option<(Pid, Stop)>> {
        self.waiting.pop_front().map_or_else(|| try_wait(ANY), |stop| Ok(Some(stop)))
    }

    /// The same, of one thread.
    pub fn try_for(&mut self, tid: Pid) -> Option<Stop> {
        let index = self.waiting.iter().position(|&(other, _)| other == tid);
        let found = index.map_or_else(|| try_wait(tid).ok()?, |index| self.waiting.remove(index));
        Some(found?.1)
    }

    /// Keeps a stop for later.
    pub fn put_back(&mut self, tid: Pid, stop: Stop) {
        self.waiting.push_back((tid, stop));
    }

    /// Whether the kernel has reported stops that have not been handed out yet.
    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The next stop is mostly microseconds away, and being woken for it takes longer. On a busy
    /// machine, though, a yield gives away a whole time slice: after one such, we sleep for a while.
    fn poll(&mut self, threads: usize) -> nix::Result<bool> {
        const LIMIT: Duration = Duration::from_micros(60);
        const TIME_SLICE: Duration = Duration::from_millis(1);
        const WAITS_WITHOUT_POLLING: u64 = 2000;
        let start = Instant::now();
        loop {
            self.look(threads)?;
            if self.has_waiting() || self.waits < self.polls_from || start.elapsed() > LIMIT {
                return Ok(self.has_waiting());
            }
            let before = Instant::now();
            thread::yield_now();
            if before.elapsed() > TIME_SLICE {
                self.polls_from = self.waits + WAITS_WITHOUT_POLLING;
            }
        }
    }

    fn look(&mut self, threads: usize) -> nix::Result<()> {
        /// Up to here a scan is as quick as asking by name.
        const FEW: usize = 64;
        /// About ten times what a scan takes.
        const PAUSE_PER_THREAD: Duration = Duration::from_nanos(500);
        if threads <= FEW || self.backlog > 0 || self.next_scan <= Instant::now() {
            self.scan()?;
            self.next_scan = Instant::now() + PAUSE_PER_THREAD * threads as u32;
        } else {
            self.waiting.extend(self.likely.iter().filter_map(|&tid| try_wait(tid).ok()?));
        }
        Ok(())
    }

    /// The kernel reports the same threads first every time, so a busy one could starve the rest:
    /// many are taken at once. But it looks past each of those for the next, so not all at once,
    /// unless that goes on being too few.
    fn scan(&mut self) -> nix::Result<()> {
        const AT_ONCE: usize = 64;
        let most = AT_ONCE + self.backlog;
        if let Some(first) = try_wait(ANY)? {
            self.waiting.push_back(first);
            self.waiting.extend(iter::from_fn(|| try_wait(ANY).ok()?).take(most));
        }
        self.backlog = if self.waiting.len() > most { self.backlog + 1 } else { 0 };
        self.owes_scan = false;
        Ok(())
    }
}

impl Drop for Queue {
    /// A process that we start later would inherit the mask.
    fn drop(&mut self) {
        if !self.was_blocked {
            let _ = SigSet::from(SIGCHLD).thread_unblock();
        }
    }
}

/// Not nix's `waitpid`, which fails on a real-time signal.
pub fn try_wait(tid: Pid) -> nix::Result<Option<(Pid, Stop)>> {
    let (mut status, options) = (0, libc::__WALL | libc::WNOHANG);
    // SAFETY: the call writes only `status`.
    let tid = Errno::result(unsafe { libc::waitpid(tid.as_raw(), &mut status, options) })?;
    Ok((tid != 0).then(|| (Pid::from_raw(tid), Stop::from_status(status))))
}

/// One of `signals`, which are blocked, if it comes before `until`.
fn take_signal(signals: SigSet, until: Option<Instant>) -> Option<Sent> {
    const LONGEST: Duration = Duration::from_secs(i32::MAX as u64);
    let left = until.map(|until| until.saturating_duration_since(Instant::now()).min(LONGEST));
    let limit = left.map(TimeSpec::from_duration);
    let limit = limit.as_ref().map_or(ptr::null(), |limit| ptr::from_ref(limit.as_ref()));
    // SAFETY: the struct holds only integers, and the call writes nothing else.
    let (number, code, sender) = unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        let number = libc::sigtimedwait(signals.as_ref(), &mut info, limit);
        (number, info.si_code, Pid::from_raw(info.si_pid()))
    };
    let signal = Signal::try_from(number).ok()?;
    Some(Sent { signal, sender: (code != libc::SI_KERNEL).then_some(sender) })
}
