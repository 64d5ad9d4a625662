//! A thread that shares its creator's thread pointer.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use linux_raw_sys::general::__NR_write;
use nix::errno::Errno;
use rawthread::raw::{CloneArgs, CloneFlags, syscall};

use super::task;
use super::trial::Experiment;
use super::trial::Trial::{With, Without};
use crate::units::time;

pub const NO_TLS: Experiment = Experiment {
    name: "no-tls",
    setup: "The thread calls close(-1); then it and its creator both call malloc and free.",
    trials: &[
        With("TLS: errno", || fail_a_call(Tls::Own)),
        Without("TLS: errno", || fail_a_call(Tls::Shared)),
        With("TLS: malloc", || allocate(Tls::Own, Duration::from_millis(100))),
        Without("TLS: malloc", || allocate(Tls::Shared, Duration::from_secs(8))),
    ],
};

enum Tls {
    Own,
    Shared,
}

impl Tls {
    /// Runs `body` on a new thread and `meanwhile` on this one.
    fn run_both(self, body: impl Fn() + Sync, meanwhile: impl FnOnce()) -> Result<()> {
        match self {
            Self::Own => thread::scope(|scope| {
                thread::Builder::new().spawn_scoped(scope, &body)?;
                meanwhile();
                Ok(())
            }),
            Self::Shared => {
                let arguments = |stack| CloneArgs::new(CloneFlags::MINIMAL, stack);
                // SAFETY: it is not, and that is the experiment. The process is there to be lost.
                unsafe { task::beside(arguments, body, |_| meanwhile()) }
            }
        }
    }
}

fn fail_a_call(tls: Tls) -> Result<String> {
    let (cleared, failed, mut errno) = (AtomicBool::new(false), AtomicBool::new(false), 0);
    let body = || {
        task::until(|| cleared.load(Acquire));
        // SAFETY: -1 is no one's descriptor.
        unsafe { libc::close(-1) };
        failed.store(true, Release);
    };
    tls.run_both(body, || {
        Errno::clear();
        cleared.store(true, Release);
        task::until(|| failed.load(Acquire));
        errno = Errno::last_raw();
    })?;
    Ok(match errno {
        0 => "the creator's errno is still 0".to_owned(),
        _ => format!("the creator's errno has become {:?}", Errno::from_raw(errno)),
    })
}

fn allocate(tls: Tls, limit: Duration) -> Result<String> {
    let (start, rounds) = (Instant::now(), AtomicU64::new(0));
    let churn = |stamp: u64| {
        while start.elapsed() < limit {
            (0..1000).for_each(|_| use_a_block(stamp));
            rounds.fetch_add(1000, Relaxed);
        }
    };
    tls.run_both(|| churn(1), || churn(2))?;
    Ok(format!("{} blocks in {}, and no harm seen", rounds.into_inner(), time(limit)))
}

/// Allocates a block, stamps it and frees it. Ends the process if someone else wrote to it.
fn use_a_block(stamp: u64) {
    static SEEN: AtomicBool = AtomicBool::new(false);
    let block = black_box(Box::new(AtomicU64::new(stamp)));
    if block.load(Relaxed) != stamp && !SEEN.swap(true, Relaxed) {
        // Printing would need malloc.
        let message = "malloc gave both threads the same block\n";
        // SAFETY: the call only reads the message, and then the process ends.
        unsafe {
            let _ = syscall(__NR_write, [1, message.as_ptr() as usize, message.len()]);
            libc::_exit(0)
        }
    }
}
