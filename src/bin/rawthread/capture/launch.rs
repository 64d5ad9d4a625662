//! Starts a command so that it can be traced from its first instruction.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::{error, fmt};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::unistd::{ForkResult, Pid, fork};

use super::follow::{Tracer, seize};
use super::pace::Pace;
use crate::event::Event;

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

    /// Runs the command to its end, and hands what it and its descendants do to `sink`.
    ///
    /// Descendants that outlive it, and sleep in a call, stay attached until the calling thread ends.
    /// The kernel then lets them run on, as it does if this process is killed.
    pub fn trace(mut self, pace: Pace, sink: impl FnMut(Event)) -> Result<ExitStatus> {
        seize(self.pid).context(
            "ptrace was denied. A debugger or strace may be attached already; or a container's \
             seccomp profile, or a kernel.yama.ptrace_scope above 1, forbids it",
        )?;
        self.go.write_all(&[0])?;
        let status = Tracer::launched(self.pid, pace, sink).follow(|| false)?;
        let status = status.context("the traced program was lost")?;

        let mut errno = [0; 4];
        if self.failure.read_exact(&mut errno).is_ok() {
            let errno = Errno::from_raw(i32::from_ne_bytes(errno));
            return Err(CannotRun { program: self.program, errno }.into());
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
