//! Waiting until a joined thread has left no trace.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};
use std::{fs, thread};

use linux_raw_sys::general::__NR_rt_sigpending;

use crate::raw::syscall::{signal_thread, syscall};

/// Waits until the kernel has forgotten the joined thread `tid`. It clears the tid word early in a
/// thread's exit, and gives no sign of the rest.
pub(super) fn wait_until_reaped(tid: u32) {
    /// How long to wait if `/proc` cannot tell us that the id has gone to a new thread.
    const PATIENCE: Duration = Duration::from_secs(1);
    let start = Instant::now();
    let mut pause = Duration::from_micros(5);
    while signal_thread(tid, 0).is_ok() && is_exiting(tid).unwrap_or(start.elapsed() < PATIENCE) {
        thread::sleep(pause);
        pause = Duration::from_millis(1).min(2 * pause);
    }
    // The kernel drops the id, then the thread's place in the group, under the signal lock.
    // This call takes that lock, so it returns after both.
    let mut pending = 0u64;
    // SAFETY: the kernel stores one signal set.
    let _ = unsafe { syscall(__NR_rt_sigpending, [&raw mut pending as usize, 8]) };
}

fn is_exiting(tid: u32) -> Option<bool> {
    const PF_EXITING: u32 = 0x4;
    let stat = fs::read(format!("/proc/self/task/{tid}/stat")).ok()?;
    // The flags are the seventh field after the name.
    let flags: u32 =
        String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(6)?.parse().ok()?;
    Some(flags & PF_EXITING != 0)
}
