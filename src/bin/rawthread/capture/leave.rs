//! Lets go of threads so that they notice nothing.
//!
//! When a tracer ends, the kernel lets go of all that it traced. For a thread that sleeps in a system
//! call, or runs unwatched, that is the gentlest way. But one that is stopped at a call's entry goes
//! into it as if a signal had come, and one whose signal has been reported to us would lose it.
//!
//! We do not end before the report is written, which may wait for a reader. A thread that stops
//! meanwhile is let go by a signal handler.

#![allow(unsafe_code)]

use std::collections::HashSet;
use std::ffi::c_int;
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::signal::Signal::SIGCHLD;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, raise, sigaction};
use nix::unistd::Pid;

use super::queue::{ANY, Queue, try_wait};
use super::stop::{Stop, Syscall};
use crate::target::stopped::Stopped;

/// How long we wait for a thread to stop. One in an uninterruptible sleep may never.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// Detaches the threads that are watched and `between_calls`, and any other when it next stops.
pub fn leave(mut between_calls: HashSet<Pid>, mut queue: Queue) -> nix::Result<()> {
    let start = Instant::now();
    between_calls.retain(|&tid| ptrace::interrupt(tid).is_ok());
    while queue.has_waiting() || !between_calls.is_empty() && start.elapsed() < PATIENCE {
        let Ok(next) = queue.try_next() else { break };
        let Some((tid, stop)) = next else {
            thread::sleep(Duration::from_micros(100));
            continue;
        };
        if stop == Stop::Syscall && matches!(Syscall::of(tid), Ok(Syscall::Entry { .. })) {
            // This makes the call return at once, if it would sleep.
            let _ = ptrace::interrupt(tid);
            stop.resume(tid);
            continue;
        }
        if between_calls.remove(&tid) && matches!(stop, Stop::Syscall | Stop::Paused) {
            let _ = Stopped(tid).restart_interrupted_call();
        }
        stop.detach(tid);
    }
    drop(queue);
    let handler = SigHandler::Handler(detach_stopped);
    // SAFETY: the handler makes only system calls, and leaves `errno` as it was.
    unsafe { sigaction(SIGCHLD, &SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty())) }?;
    SigSet::from(SIGCHLD).thread_unblock()?;
    raise(SIGCHLD)
}

extern "C" fn detach_stopped(_: c_int) {
    let errno = Errno::last_raw();
    while let Ok(Some((tid, stop))) = try_wait(ANY) {
        stop.detach(tid);
    }
    Errno::set_raw(errno);
}
