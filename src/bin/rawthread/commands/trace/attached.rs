//! Traces a process that runs already, and leaves it running.

use std::ffi::c_int;
use std::os::unix::thread::JoinHandleExt;
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use nix::sys::pthread::{Pthread, pthread_kill};
use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTOU, SIGURG};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, sigaction};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::job::discard_and_unblock;
use super::session::{Session, print_line};
use crate::capture::Target;
use crate::commands::output::Output;

/// The signals that end the trace. Ctrl-Z is among them: the process would stop with its tracer.
const LEAVING: [Signal; 5] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP];

/// Gets the tracer's thread out of its wait.
const WAKE: Signal = SIGURG;

pub fn run(
    target: Target,
    duration: Option<Duration>,
    follows: bool,
    output: Output,
) -> Result<ExitCode> {
    let signals = SigSet::from_iter(LEAVING);
    (signals | SIGTTOU).thread_block()?;
    let source = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?;
    let (end, ending) = mpsc::channel();
    let on_signal = end.clone();
    thread::Builder::new().spawn(move || source.read_signal().map(|_| on_signal.send(())))?;
    // On a thread of its own, so that a reader who stalls cannot keep the trace from ending.
    let (tell, lines) = mpsc::channel::<String>();
    let printer =
        thread::Builder::new().spawn(|| lines.into_iter().for_each(|it| print_line(&it)))?;

    interrupt_waits()?;
    let should_leave = Arc::new(AtomicBool::new(false));
    let is_told = Arc::clone(&should_leave);
    // The end of this thread is what lets go of the process.
    let tracer = thread::Builder::new().spawn(move || {
        let mut session = Session::new(target.command.clone(), target.pid, follows);
        session.is_attached = true;
        let observe = |event| session.observe(event, |line| drop(tell.send(line)));
        let status = target.trace(observe, || is_told.load(Relaxed));
        let _ = end.send(());
        status.map(|status| (session, status))
    })?;

    let _ = ending.recv_timeout(duration.unwrap_or(Duration::MAX));
    should_leave.store(true, Relaxed);
    // A signal that comes just before the wait begins is lost, so it is repeated.
    while !tracer.is_finished() {
        let _ = pthread_kill(tracer.as_pthread_t() as Pthread, WAKE);
        thread::sleep(Duration::from_millis(1));
    }
    let (session, status) = tracer.join().map_err(|_| anyhow!("the tracer panicked"))??;
    let report = session.report(status);
    discard_and_unblock(&LEAVING)?;
    let _ = printer.join();
    output.write(&report)?;
    Ok(ExitCode::SUCCESS)
}

/// Gives [`WAKE`] a handler, after which a wait fails with `EINTR`.
fn interrupt_waits() -> nix::Result<()> {
    extern "C" fn nothing(_: c_int) {}
    let action = SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing.
    unsafe { sigaction(WAKE, &action) }?;
    SigSet::from(WAKE).thread_unblock()
}
