//! The subject's process, held by ptrace from its first instruction.

#![allow(unsafe_code)]

use std::io::{self, PipeReader};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail};
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;

use crate::capture::stop::Syscall;
use crate::event::Op;
use crate::model::BOUNDARY;
use crate::target::proc::ids_in;
use crate::target::stopped::Stopped;

/// Its main thread is stopped between any two methods. Dropped, it is killed.
pub struct Subject {
    pub(super) pid: Pid,
    /// It must fit in a pipe.
    pub(super) output: PipeReader,
}

const OPTIONS: Options = Options::PTRACE_O_TRACESYSGOOD.union(Options::PTRACE_O_EXITKILL);

impl Subject {
    pub fn launch(mut command: Command) -> Result<Self> {
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) };
        let (output, writer) = io::pipe()?;
        let process = command.stdout(writer).spawn().context("cannot trace a process")?;
        let subject = Self { pid: Pid::from_raw(process.id() as i32), output };
        wait(subject.pid)?;
        ptrace::setoptions(subject.pid, OPTIONS)?;
        Ok(subject)
    }

    /// Runs the main thread until it has made `count` more boundary calls.
    pub fn pass_boundaries(&self, mut count: usize) -> Result<()> {
        while count > 0 {
            let op = enter_call(self.pid)?;
            finish_call(self.pid)?;
            count -= usize::from(matches!(op, Op::Other(BOUNDARY, _)));
        }
        Ok(())
    }

    /// From here on, a new thread waits for us before its first instruction.
    pub(super) fn hold_children(&self) -> nix::Result<()> {
        ptrace::setoptions(self.pid, OPTIONS | Options::PTRACE_O_TRACECLONE)
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        // Once it has been waited for, its pid may be another's.
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        if waitid(Id::Pid(self.pid), flags).is_err() {
            return;
        }
        let _ = kill(self.pid, Signal::SIGKILL);
        // A process is not gone until its tracer has waited for each thread that it traces.
        let tids = ids_in(format!("/proc/{}/task", self.pid)).unwrap_or_default();
        for tid in tids.into_iter().rev().map(Pid::from_raw) {
            while matches!(wait(tid), Ok(status) if !is_gone(status)) {}
        }
    }
}

fn wait(tid: Pid) -> nix::Result<WaitStatus> {
    waitpid(tid, Some(WaitPidFlag::__WALL))
}

pub(super) fn is_gone(status: WaitStatus) -> bool {
    matches!(status, WaitStatus::Exited(..) | WaitStatus::Signaled(..))
}

/// Resumes `tid` by `request`, and waits until it stops for us.
pub(super) fn resume(
    tid: Pid,
    request: fn(Pid, Option<Signal>) -> nix::Result<()>,
) -> Result<WaitStatus> {
    use Signal::{SIGCONT, SIGSTOP, SIGTRAP, SIGTSTP, SIGWINCH};
    let mut signal = None;
    loop {
        request(tid, signal)?;
        signal = match wait(tid)? {
            status @ WaitStatus::Stopped(_, SIGTRAP) => return Ok(status),
            // The terminal sends these to us too, and the subject moves only while we do.
            WaitStatus::Stopped(_, SIGSTOP | SIGTSTP | SIGCONT | SIGWINCH) => None,
            WaitStatus::Stopped(_, other) => Some(other),
            WaitStatus::Signaled(_, signal, _) => bail!("the process was killed by {signal}"),
            status => return Ok(status),
        };
    }
}

/// Runs `tid` up to the start of its next system call.
pub(super) fn enter_call(tid: Pid) -> Result<Op> {
    match (resume(tid, ptrace::syscall)?, Syscall::of(tid)) {
        (WaitStatus::PtraceSyscall(_), Ok(Syscall::Entry { number, args })) => {
            Ok(Op::read(number, args, &Stopped(tid)))
        }
        _ => bail!("the process ended early"),
    }
}

/// How a system call ended.
pub(super) enum Finished {
    Returned(Option<u64>),
    /// It made this thread, which is stopped before its first instruction.
    Cloned(Pid),
    Exited,
}

/// Lets `tid` make the call that it has entered.
pub(super) fn finish_call(tid: Pid) -> Result<Finished> {
    Ok(match resume(tid, ptrace::syscall)? {
        WaitStatus::PtraceEvent(..) => {
            let child = new_child(tid)?;
            resume(tid, ptrace::syscall)?;
            Finished::Cloned(child)
        }
        status if is_gone(status) => Finished::Exited,
        _ => match Syscall::of(tid)? {
            Syscall::Exit(outcome) => Finished::Returned(outcome.ok()),
            _ => bail!("the process stopped in the middle of a system call"),
        },
    })
}

/// The thread that `creator` has stopped to announce, once that has stopped too.
pub(super) fn new_child(creator: Pid) -> nix::Result<Pid> {
    let child = Pid::from_raw(ptrace::getevent(creator)? as i32);
    wait(child).map(|_| child)
}
