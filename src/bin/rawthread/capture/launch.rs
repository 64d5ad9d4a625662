//! Starts a command so that it can be traced from its first instruction.

#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::{error, fmt};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, Pid, fork};

use super::follow::{Plan, Tracer, Wake, seize};
use super::pace::Pace;
use super::watch::Calls;
use crate::event::Fact;
use crate::target::Inspector;

/// A process that waits to be traced before it executes its command. Dropped, it exits.
pub struct Launched {
    pid: Pid,
    program: OsString,
    go: PipeWriter,
    failure: PipeReader,
}

/// The command could not be executed.
#[derive(Debug)]
pub struct CannotRun {
    program: OsString,
    errno: Errno,
}

impl Launched {
    /// Forks. `Command::spawn` would not return before the exec, which is too late to attach.
    ///
    /// # Safety
    ///
    /// The calling process has only one thread.
    pub unsafe fn new(mut command: Command) -> Result<Self> {
        let (mut wait, go) = io::pipe()?;
        let (failure, mut tell) = io::pipe()?;
        // SAFETY: with no other thread to hold a lock, the child may do anything.
        match unsafe { fork() }.context("cannot start a process")? {
            ForkResult::Parent { child } => {
                Ok(Self { pid: child, program: command.get_program().to_owned(), go, failure })
            }
            ForkResult::Child => {
                drop(go);
                if wait.read_exact(&mut [0]).is_ok() {
                    let errno = command.exec().raw_os_error().unwrap_or(libc::EINVAL);
                    let _ = tell.write_all(&errno.to_ne_bytes());
                }
                // SAFETY: ends the process, and leaves the parent's buffers unflushed.
                unsafe { libc::_exit(127) }
            }
        }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Lets the command begin.
    pub fn trace<'a>(&mut self, plan: Plan, inspector: &'a mut Inspector) -> Result<Tracer<'a>> {
        seize(self.pid).context(
            "ptrace was denied. A debugger or strace may be attached already; or a container's \
             seccomp profile, or a kernel.yama.ptrace_scope above 1, forbids it",
        )?;
        let tracer = Tracer::launched(self.pid, plan, inspector)?;
        self.go.write_all(&[0])?;
        Ok(tracer)
    }

    /// Runs a command that leaves nothing behind, and hands the facts of every call to `sink`.
    pub fn record(
        mut self,
        pace: Pace,
        inspector: &mut Inspector,
        mut sink: impl FnMut(Fact),
    ) -> Result<ExitStatus> {
        let plan = Plan { calls: Calls::All, pace, signals: SigSet::empty() };
        let mut tracer = self.trace(plan, inspector)?;
        loop {
            let wake = tracer.advance(None)?;
            tracer.facts().for_each(&mut sink);
            if let Some(Wake::Ended(status)) = wake {
                return self.outcome(status);
            }
        }
    }

    /// The status with which the process has ended, unless it never got to run the command.
    pub fn outcome(&mut self, status: Option<ExitStatus>) -> Result<ExitStatus> {
        let status = status.context("the traced program was lost")?;
        let mut errno = [0; 4];
        if self.failure.read_exact(&mut errno).is_ok() {
            let errno = Errno::from_raw(i32::from_ne_bytes(errno));
            return Err(CannotRun { program: self.program.clone(), errno }.into());
        }
        Ok(status)
    }
}

impl CannotRun {
    pub fn new(program: impl Into<OsString>, error: &io::Error) -> Self {
        let errno = Errno::from_raw(error.raw_os_error().unwrap_or(libc::EINVAL));
        Self { program: program.into(), errno }
    }

    /// The status that a shell would give.
    pub fn exit_code(&self) -> u8 {
        if self.errno == Errno::ENOENT { 127 } else { 126 }
    }
}

impl fmt::Display for CannotRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {:?}: {}", self.program, self.errno.desc())
    }
}

impl error::Error for CannotRun {}
