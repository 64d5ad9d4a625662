//! Traces a process that runs already, and leaves it running.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTOU};

use super::job::discard_and_unblock;
use super::session::Session;
use super::verdict::Verdict;
use crate::capture::{Calls, Pace, Plan, Target, Wake};
use crate::target::Inspector;

/// The signals that end the trace, and after it end us.
const ENDING: [Signal; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

pub fn run(
    target: Target,
    duration: Option<Duration>,
    calls: Calls,
    follows: bool,
    verdict: Verdict,
) -> Result<ExitCode> {
    // Ctrl-Z ends the trace too, and never stops us: the process would stop with its tracer.
    let signals = SigSet::from_iter(ENDING) | SIGTSTP;
    (signals | SIGTTOU).thread_block()?;
    let mut inspector = Inspector::default();
    let mut tracer = target.trace(Plan { calls, pace: Pace::Free, signals }, &mut inspector)?;
    let mut session = Session::new(target.command, target.pid, follows);
    session.is_attached = true;

    let mut end = duration.and_then(|duration| Instant::now().checked_add(duration));
    let status = loop {
        const MOMENT: Duration = Duration::from_millis(10);
        let until = match end {
            Some(end) if end > Instant::now() => Some(end),
            Some(_) if tracer.has_threads_to_meet() => Some(Instant::now() + MOMENT),
            Some(_) => {
                session.is_cut_short = true;
                break None;
            }
            None => None,
        };
        match session.advance(&mut tracer, until)? {
            Some(Wake::Ended(status)) => break status,
            Some(Wake::Signal(_)) => end = Some(Instant::now()),
            _ => {}
        }
    };
    session.finish(&mut tracer);
    tracer.leave()?;
    discard_and_unblock(&ENDING)?;
    verdict.give(session.report(status))
}
