//! Traces a command that we start, and stays out of its way.

#![allow(unsafe_code)]

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal::{
    self, SIGALRM, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
};
use nix::sys::signal::{SigSet, kill};
use nix::unistd::Pid;

use super::job::{Job, discard_and_unblock, repeat_for_absentee};
use super::session::Session;
use super::verdict::Verdict;
use crate::capture::{Calls, Launched, Pace, Plan, Sent, Wake};
use crate::target::Inspector;

/// The signals that are meant for the command when they are sent to us.
const FORWARDED: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// How long a command has to end after Ctrl-C, before the report is written without its ending.
const GRACE: Duration = Duration::from_millis(500);

/// How long it has after `--duration`, before it is killed.
const LAST_CHANCE: Duration = Duration::from_secs(2);

pub fn run(
    words: &[OsString],
    duration: Option<Duration>,
    calls: Calls,
    follows: bool,
    verdict: Verdict,
) -> Result<ExitCode> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    // SAFETY: the command makes no thread.
    let mut launched = unsafe { Launched::new(command) }?;

    let (pid, signals) = (launched.pid(), SigSet::from_iter(FORWARDED));
    let mut job = Job::new(pid)?;
    signals.thread_block()?;
    let mut inspector = Inspector::default();
    let mut tracer = launched.trace(Plan { calls, pace: Pace::Free, signals }, &mut inspector)?;
    let words = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let mut unreported = Some((Session::new(words, pid.as_raw(), follows), verdict));
    let mut ending = duration.and_then(|it| Instant::now().checked_add(it)).map(|at| (at, SIGTERM));
    let (mut report_at, mut given, mut is_ended_by_us) = (None, Ok(ExitCode::SUCCESS), false);

    let status = loop {
        let until = report_at.into_iter().chain(job.stops_at).chain(ending.map(|(at, _)| at)).min();
        let wake = match &mut unreported {
            Some((session, _)) => session.advance(&mut tracer, until)?,
            None => tracer.advance(until).inspect(|_| drop(tracer.facts()))?,
        };
        match wake {
            Some(Wake::Ended(status)) => break launched.outcome(status)?,
            Some(Wake::Suspended) => job.suspended(),
            Some(Wake::Continued) => job.continued(),
            Some(Wake::Signal(sent)) => {
                forward(&sent, pid);
                if sent.signal == SIGINT {
                    report_at.get_or_insert(Instant::now() + GRACE);
                    if let Some((session, _)) = &mut unreported {
                        session.is_cut_short = true;
                    }
                }
            }
            None => {}
        }
        job.stop_too()?;
        let due = ending.take_if(|(at, _)| *at <= Instant::now());
        let is_late = report_at.take_if(|at| *at <= Instant::now()).is_some();
        if (is_late && !tracer.is_dying(pid) || due.is_some())
            && let Some((mut session, verdict)) = unreported.take()
        {
            session.is_cut_short = true;
            session.finish(&mut tracer);
            given = verdict.give(session.report(None));
        }
        if let Some((_, signal)) = due {
            for process in tracer.processes() {
                let _ = kill(process, signal);
            }
            ending = (signal == SIGTERM).then(|| (Instant::now() + LAST_CHANCE, SIGKILL));
            is_ended_by_us = true;
        }
    };
    if let Some((session, _)) = &mut unreported {
        session.finish(&mut tracer);
    }
    // Its descendants may live on.
    tracer.leave()?;
    if let Some((session, verdict)) = unreported {
        // With no command left to take them, they act on us again. But the Ctrl-C that ended the
        // command came to us as well, and may not have been read yet.
        discard_and_unblock(&FORWARDED)?;
        job.end()?;
        given = verdict.give(session.report(Some(status)));
    }
    let ours = given?;
    Ok(if status.success() || is_ended_by_us { ours } else { end_like(status) })
}

fn forward(&Sent { signal, sender }: &Sent, command: Pid) {
    if sender.is_none() && matches!(signal, SIGINT | SIGQUIT) {
        // It was typed, so the terminal has sent it to our whole group.
        repeat_for_absentee(command, signal);
    } else if sender != Some(command) {
        // The command's own signal, to its group or its parent, is not sent back to it.
        let _ = kill(command, signal);
    }
}

/// Ends as the command did. A shell stops a loop only if its child died of the Ctrl-C.
fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or_default() as u8);
    };
    // Our core would overwrite the command's.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let _ = SigSet::empty().thread_set_mask();
    // SAFETY: the default action runs none of our code. nix cannot name a real-time signal.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}
