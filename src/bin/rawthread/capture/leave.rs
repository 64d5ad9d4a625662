//! Lets go of threads so that they notice nothing.
//!
//! When a tracer ends, the kernel lets go of all that it traced. For a thread that sleeps in a system
//! call, that is the gentlest way. But one that is stopped at a call's entry goes into it as if a
//! signal had come, and one whose signal has been reported to us would lose it.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::queue::Stops;
use super::stop::{Stop, Syscall};
use crate::target::stopped::Stopped;

/// How long we wait for a thread to stop. One in an uninterruptible sleep may never.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// Detaches the threads that are `between_calls`, and any whose stop is waiting in `stops`.
pub fn leave(mut between_calls: HashSet<Pid>, mut stops: Stops) {
    let start = Instant::now();
    between_calls.retain(|&tid| ptrace::interrupt(tid).is_ok());
    while stops.has_waiting() || !between_calls.is_empty() && start.elapsed() < PATIENCE {
        let Ok(next) = stops.try_next() else { return };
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
}
