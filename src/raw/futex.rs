//! Sleeping until a word changes.
//!
//! The kernel's side is `kernel/futex/waitwake.c`.

#![allow(unsafe_code)]

pub(crate) use core::sync::atomic::AtomicU32;
use core::time::Duration;

use linux_raw_sys::general::{
    __NR_futex, __kernel_timespec, FUTEX_CMP_REQUEUE_PRIVATE, FUTEX_PRIVATE_FLAG, FUTEX_WAIT,
    FUTEX_WAKE,
};

use super::{Errno, syscall};

/// How the kernel finds a futex. A wait and a wake meet only if both use the same kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum Kind {
    /// By its address in this process. The cheaper kind.
    Private = FUTEX_PRIVATE_FLAG,
    /// By the memory behind the address. The kernel's own wake at thread exit is of this kind.
    Shared = 0,
}

/// Sleeps if `word` holds `expected`, for at most `timeout`.
///
/// It may also return for no reason, so check the word again.
pub fn wait(word: &AtomicU32, expected: u32, kind: Kind, timeout: Option<Duration>) {
    let timeout = timeout.map(|timeout| __kernel_timespec {
        tv_sec: timeout.as_secs().try_into().unwrap_or(i64::MAX),
        tv_nsec: timeout.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(0, |timeout| &raw const *timeout as usize);
    let (word, operation) = (word.as_ptr() as usize, (FUTEX_WAIT | kind as u32) as usize);
    // SAFETY: the kernel only reads the word and the timeout. Each error means "look again".
    let _ = unsafe { syscall(__NR_futex, [word, operation, expected as usize, timeout]) };
}

/// Wakes every thread that sleeps on `word`.
pub fn wake_all(word: &AtomicU32, kind: Kind) {
    let (word, operation) = (word.as_ptr() as usize, (FUTEX_WAKE | kind as u32) as usize);
    // SAFETY: the kernel uses the address only as a key.
    let _ = unsafe { syscall(__NR_futex, [word, operation, i32::MAX as usize]) };
}

/// Whether the word at `address` can be read. The kernel compares it with 0, and wakes nobody.
pub(crate) fn is_readable(address: usize) -> bool {
    let request = [address, FUTEX_CMP_REQUEUE_PRIVATE as usize, 0, 0, address, 0];
    // SAFETY: the kernel only reads the word, and fails where it cannot.
    matches!(unsafe { syscall(__NR_futex, request) }, Ok(_) | Err(Errno::AGAIN))
}
