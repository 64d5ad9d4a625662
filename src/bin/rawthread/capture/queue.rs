//! Waits for whichever comes first: a traced thread's stop, a signal to us, or a time.
//!
//! The command makes no thread, since it must work where threads are the problem. So all three are
//! awaited in one place, with `SIGCHLD` standing for a stop.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{iter, mem, ptr, thread};

use nix::errno::Errno;
use nix::sys::signal::Signal::{self, SIGCHLD};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, signal};
use nix::sys::time::TimeSpec;
use nix::unistd::Pid;

use super::stop::Stop;

pub struct Queue {
    waiting: VecDeque<(Pid, Stop)>,
    /// The signals to wait for, which the caller has blocked.
    signals: SigSet,
    /// Whether `SIGCHLD` was blocked before.
    was_blocked: bool,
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
        Ok(Self { waiting: VecDeque::new(), signals, was_blocked, waits: 0, polls_from: 0 })
    }

    /// The kernel reports the same threads first every time, so a busy one could starve the rest.
    /// Now and then, signals and every thread that has stopped get a turn.
    pub fn next(&mut self, until: Option<Instant>) -> nix::Result<Next> {
        const FAIR_EVERY: u64 = 32;
        loop {
            if let Some((tid, stop)) = self.waiting.pop_front() {
                return Ok(Next::Stop(tid, stop));
            }
            self.waits += 1;
            let left = until.map(|until| until.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return Ok(Next::Timeout);
            }
            let sent = if self.waits.is_multiple_of(FAIR_EVERY) {
                self.collect();
                take_signal(self.signals, Some(Duration::ZERO))
            } else if let Some((tid, stop)) = self.poll()? {
                return Ok(Next::Stop(tid, stop));
            } else {
                take_signal(self.signals | SIGCHLD, left)
            };
            if let Some(sent) = sent.filter(|sent| sent.signal != SIGCHLD) {
                return Ok(Next::Signal(sent));
            }
        }
    }

    /// Takes in every stop that there is, and returns whether any is waiting to be handed out.
    pub fn collect(&mut self) -> bool {
        self.waiting.extend(iter::from_fn(|| try_wait().ok()?));
        !self.waiting.is_empty()
    }

    /// The next stop, if there is one now.
    pub fn try_next(&mut self) -> nix::Result<Option<(Pid, Stop)>> {
        self.waiting.pop_front().map_or_else(try_wait, |stop| Ok(Some(stop)))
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
        loop {
            let stop = try_wait()?;
            if start.elapsed() > TIME_SLICE {
                self.polls_from = self.waits + WAITS_WITHOUT_POLLING;
            }
            if stop.is_some() || self.waits < self.polls_from || start.elapsed() > LIMIT {
                return Ok(stop);
            }
            thread::yield_now();
        }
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
pub fn try_wait() -> nix::Result<Option<(Pid, Stop)>> {
    let (mut status, options) = (0, libc::__WALL | libc::WNOHANG);
    // SAFETY: the call writes only `status`.
    let tid = Errno::result(unsafe { libc::waitpid(-1, &mut status, options) })?;
    Ok((tid != 0).then(|| (Pid::from_raw(tid), Stop::from_status(status))))
}

/// One of `signals`, which are blocked, if it comes within `limit`.
fn take_signal(signals: SigSet, limit: Option<Duration>) -> Option<Sent> {
    const LONGEST: Duration = Duration::from_secs(i32::MAX as u64);
    let limit = limit.map(|limit| TimeSpec::from_duration(limit.min(LONGEST)));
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
