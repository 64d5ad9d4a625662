//! Traces a process that is already running.

use std::collections::HashSet;
use std::fs;

use anyhow::{Context, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::unistd::{Pid, gettid};

use super::follow::{Plan, Tracer, seize};
use crate::event::Tid;
use crate::target::Inspector;
use crate::target::proc::{Fields, ids_in, thread_name};

pub const DENIED: &str = "ptrace was denied. It takes root or CAP_SYS_PTRACE for another user's \
    process, and for any if kernel.yama.ptrace_scope is above 0; a container's seccomp profile may \
    forbid it too";

/// A process to attach to.
pub struct Target {
    pub pid: Tid,
    /// Its program and arguments, as `ps` would show them.
    pub command: Vec<String>,
}

impl Target {
    /// The process that has the id `id`, or a thread with that id.
    pub fn find(id: Tid) -> Result<Self> {
        let pid = Fields::status(id).and_then(|status| status.tid("Tgid"));
        let pid = pid.with_context(|| format!("there is no process {id}"))?;
        ensure!(pid != Pid::this().as_raw(), "rawthread cannot attach to itself");
        let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let line = String::from_utf8_lossy(&line);
        let command = match line.trim_end_matches('\0') {
            "" => vec![thread_name(pid).unwrap_or_default()],
            line => line.split('\0').map(str::to_owned).collect(),
        };
        Ok(Self { pid, command })
    }

    /// Begins to follow the process, and its new descendants.
    pub fn trace<'a>(&self, plan: Plan, inspector: &'a mut Inspector) -> Result<Tracer<'a>> {
        Tracer::attached(Pid::from_raw(self.pid), self.seize_all()?, plan, inspector)
    }

    /// A thread that is not yet seized can make another, so this goes on until it finds no new one.
    fn seize_all(&self) -> Result<HashSet<Pid>> {
        let (mut tried, mut seized) = (HashSet::new(), HashSet::new());
        loop {
            let before = tried.len();
            let threads = ids_in(format!("/proc/{}/task", self.pid)).unwrap_or_default();
            for tid in threads.into_iter().filter(|&tid| tried.insert(tid)) {
                match seize(Pid::from_raw(tid)) {
                    Ok(()) => seized.extend([Pid::from_raw(tid)]),
                    Err(errno) => self.check_refusal(tid, errno)?,
                }
            }
            if tried.len() == before {
                ensure!(!seized.is_empty(), "process {} has ended", self.pid);
                return Ok(seized);
            }
        }
    }

    /// A thread that has ended needs no seizing, nor does one whose creator we had seized.
    fn check_refusal(&self, tid: Tid, errno: Errno) -> Result<()> {
        let Some(status) = Fields::status(tid).filter(|_| errno != Errno::ESRCH) else {
            return Ok(());
        };
        let reason = match status.tid("TracerPid").unwrap_or(0) {
            _ if matches!(status.word("State"), Some("Z" | "X")) => return Ok(()),
            tracer if tracer == gettid().as_raw() => return Ok(()),
            0 => anyhow!(DENIED),
            tracer => anyhow!("process {tracer} traces it already"),
        };
        Err(reason.context(format!("cannot attach to process {}", self.pid)))
    }
}
