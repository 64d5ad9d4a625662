//! Job control: to the shell, `rawthread` and its command must look like the command alone.

use std::fs::File;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{self, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::sys::signal::{SigSet, kill, killpg, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp, getppid, getsid, tcgetpgrp};

/// The signals with which a terminal stops a job. They wait, blocked, until the command has stopped:
/// it needs us to pass its own on, and until then could read what is typed for the shell.
const SUSPENDING: [Signal; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

/// The command, and whether it is stopped.
pub struct Job {
    command: Pid,
    is_stopped: bool,
    /// When we are to stop too.
    pub stops_at: Option<Instant>,
}

impl Job {
    pub fn new(command: Pid) -> nix::Result<Self> {
        SigSet::from_iter(SUSPENDING).thread_block()?;
        Ok(Self { command, is_stopped: false, stops_at: None })
    }

    /// A thread of the command has stopped. Each reports that, and the main thread may be gone.
    pub fn suspended(&mut self) {
        /// The job's other processes need the tracer to stop as well.
        const DELAY: Duration = Duration::from_millis(50);
        if !self.is_stopped {
            (self.is_stopped, self.stops_at) = (true, Some(Instant::now() + DELAY));
        }
    }

    pub fn continued(&mut self) {
        self.is_stopped = false;
    }

    /// Stops this process when it is time, if the signal was for the whole job or a shell waits for
    /// the terminal.
    pub fn stop_too(&mut self) -> nix::Result<()> {
        if self.stops_at.take_if(|at| *at <= Instant::now()).is_none() {
            return Ok(());
        }
        let is_for_shell = self.is_stopped && shell_waits_for_us();
        if is_for_shell {
            // If one is pending already we still stop only once: SIGCONT discards the other.
            raise(SIGTSTP)?;
        }
        let signals = SigSet::from_iter(SUSPENDING);
        signals.thread_unblock()?;
        signals.thread_block()?;
        if is_for_shell {
            repeat_for_absentee(self.command, SIGCONT);
        }
        Ok(())
    }

    /// Lets Ctrl-Z act on us again, but not one that the command chose to ignore.
    pub fn end(&self) -> nix::Result<()> {
        discard_and_unblock(&SUSPENDING)
    }
}

/// Lets `signals` act on this thread from now on, and forgets those that have come so far.
pub fn discard_and_unblock(signals: &[Signal]) -> nix::Result<()> {
    let signals = SigSet::from_iter(signals.iter().copied());
    let pending = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK)?;
    while pending.read_signal()?.is_some() {}
    signals.thread_unblock()
}

/// Passes on a signal that our whole process group got, if `command` has left that group.
pub fn repeat_for_absentee(command: Pid, signal: Signal) {
    let _ = match getpgid(Some(command)) {
        Ok(group) if group == getpgrp() => Ok(()),
        // Untraced, this group would have been the job.
        Ok(group) if group == command => killpg(group, signal),
        _ => kill(command, signal),
    };
}

/// Whether we hold the terminal, and our parent does job control. A script would neither notice our
/// stop nor continue us.
fn shell_waits_for_us() -> bool {
    let (parent, group) = (Some(getppid()), Ok(getpgrp()));
    let is_foreground = File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == group);
    is_foreground && getsid(parent) == getsid(None) && getpgid(parent) != group
}
