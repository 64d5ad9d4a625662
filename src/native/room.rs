//! Whether address space that lies unused costs the process anything.

use std::mem;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    __NR_close, __NR_madvise, __NR_openat, __NR_read, AT_FDCWD, MADV_DONTNEED, O_CLOEXEC,
};

use super::record::Vacant;
use crate::raw::{page_size, syscall};

/// The last answer, kept for a few stacks and a few milliseconds: asking takes three system calls.
pub(super) struct Room {
    is_free: bool,
    uses_left: u32,
    asked_at: (i64, i64),
}

impl Room {
    pub(super) const UNKNOWN: Self = Self { is_free: false, uses_left: 0, asked_at: (0, 0) };

    /// True unless stacks such as that of `record` stay locked in memory, or take room that the heap may need.
    pub(super) fn is_free(&mut self, record: &Vacant) -> bool {
        let now = clock_tick();
        if self.uses_left == 0 || self.asked_at != now {
            let is_free = !is_locked(record) && !has_memory_limit() && !overcommit_is_strict();
            *self = Self { is_free, uses_left: 16, asked_at: now };
        }
        self.uses_left -= 1;
        self.is_free
    }
}

/// The coarse clock, which needs neither a system call nor the time stamp counter.
fn clock_tick() -> (i64, i64) {
    // SAFETY: zeroes are a valid `timespec`, and the call stores one.
    unsafe {
        let mut now: libc::timespec = mem::zeroed();
        libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now);
        (now.tv_sec, now.tv_nsec)
    }
}

/// The kernel refuses to discard locked pages, which is how `mlockall` shows.
pub(super) fn is_locked(record: &Vacant) -> bool {
    let own = record.mapping.stack.layout();
    let unused = if own.signal_stack().is_empty() { own.usable() } else { own.signal_stack() };
    let arguments = [unused.start, unused.len().min(page_size()), MADV_DONTNEED as usize];
    // SAFETY: no thread runs on the stacks of a vacant record.
    unsafe { syscall(__NR_madvise, arguments) }.is_err()
}

fn has_memory_limit() -> bool {
    [libc::RLIMIT_AS, libc::RLIMIT_DATA].into_iter().any(|resource| {
        // SAFETY: zeroes are a valid `rlimit`, and the call stores one.
        unsafe {
            let mut limit: libc::rlimit = mem::zeroed();
            libc::getrlimit(resource, &mut limit) != 0 || limit.rlim_cur != libc::RLIM_INFINITY
        }
    })
}

/// Then every writable page counts against the machine's commit limit, touched or not.
fn overcommit_is_strict() -> bool {
    static MODE: AtomicU8 = AtomicU8::new(0);
    if MODE.load(Relaxed) == 0 {
        // Not through the libc, whose `open` and `read` would act on a pending `pthread_cancel`.
        let (path, mut mode) = (c"/proc/sys/vm/overcommit_memory".as_ptr() as usize, [b'0']);
        // SAFETY: the kernel reads the path and stores one byte, and the descriptor is ours.
        unsafe {
            if let Ok(file) = syscall(__NR_openat, [AT_FDCWD as usize, path, O_CLOEXEC as usize]) {
                let _ = syscall(__NR_read, [file, mode.as_mut_ptr() as usize, 1]);
                let _ = syscall(__NR_close, [file]);
            }
        }
        MODE.store(mode[0], Relaxed);
    }
    MODE.load(Relaxed) == b'2'
}
