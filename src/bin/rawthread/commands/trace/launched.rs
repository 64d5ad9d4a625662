//! Traces a command that we start, and stays out of its way.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal::{self, SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use nix::sys::signal::{SigSet, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::job::{Job, discard_and_unblock, repeat_for_absentee};
use super::session::{Session, print_line};
use crate::capture::{Launched, Pace};
use crate::commands::output::Output;

/// The signals that are meant for the command when they are sent to us.
const FORWARDED: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// How long a command has to end after Ctrl-C, before the report is written without its ending.
const GRACE: Duration = Duration::from_millis(500);

enum News {
    Line(String),
    Suspended,
    Interrupted,
    Ended(Result<ExitStatus>),
}

pub fn run(words: &[OsString], follows: bool, output: Output) -> Result<ExitCode> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    // SAFETY: the first thread is made below.
    let launched = unsafe { Launched::new(command) }?;

    let (tell, news) = mpsc::channel();
    let pid = launched.pid();
    let job = Arc::new(Job::new(pid)?);
    forward_signals(pid, tell.clone())?;
    let words = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let shared = Arc::new(Mutex::new(Some(Session::new(words, pid.as_raw(), follows))));
    let (session, traced) = (Arc::clone(&shared), Arc::clone(&job));
    // On a thread of its own, whose end lets go of any descendant that outlives the command.
    thread::Builder::new().spawn(move || {
        let status = launched.trace(Pace::Free, |event| {
            if traced.begins_a_stop(&event) {
                let _ = tell.send(News::Suspended);
            }
            if let Some(session) = session.lock().unwrap().as_mut() {
                session.observe(event, |line| drop(tell.send(News::Line(line))));
            }
        });
        let _ = tell.send(News::Ended(status));
    })?;

    let status = wait_for_end(&news, &job, GRACE)?;
    if status.is_some() {
        // With no command left to take them, they act on us again. But the Ctrl-C that ended the
        // command came to us as well, and may not have been read yet.
        discard_and_unblock(&FORWARDED)?;
        job.end()?;
    }
    let session = shared.lock().unwrap().take().expect("it is taken only here");
    let written = output.write(&session.report(status));
    let status = match status {
        Some(status) => status,
        None => wait_for_end(&news, &job, Duration::MAX)?.context("the tracer is gone")?,
    };
    written?;
    Ok(end_like(status))
}

fn forward_signals(command: Pid, tell: Sender<News>) -> Result<()> {
    let signals = SigSet::from_iter(FORWARDED);
    signals.thread_block()?;
    let source = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?;
    thread::Builder::new().spawn(move || {
        while let Ok(Some(info)) = source.read_signal() {
            let Ok(signal) = Signal::try_from(info.ssi_signo as i32) else { continue };
            if info.ssi_code == libc::SI_KERNEL && matches!(signal, SIGINT | SIGQUIT) {
                // It was typed, so the terminal has sent it to our whole group.
                repeat_for_absentee(command, signal);
            } else if info.ssi_pid as i32 != command.as_raw() {
                // The command's own signal, to its group or its parent, is not sent back to it.
                let _ = kill(command, signal);
            }
            if signal == SIGINT {
                let _ = tell.send(News::Interrupted);
            }
        }
    })?;
    Ok(())
}

/// The command's status, or `None` if it outlives a Ctrl-C by `grace`.
fn wait_for_end(news: &Receiver<News>, job: &Job, grace: Duration) -> Result<Option<ExitStatus>> {
    let mut interrupted: Option<Instant> = None;
    loop {
        let left = interrupted.map_or(Duration::MAX, |at| grace.saturating_sub(at.elapsed()));
        match news.recv_timeout(left) {
            Ok(News::Ended(status)) => return status.map(Some),
            Ok(News::Interrupted) => interrupted = interrupted.or(Some(Instant::now())),
            Ok(News::Suspended) => job.stop_too()?,
            Ok(News::Line(line)) => print_line(&line),
            Err(_) => return Ok(None),
        }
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
