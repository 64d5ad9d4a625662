//! Waiting for a thread's end in a way that `pthread_cancel` can interrupt.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Acquire;

use libc::{clockid_t, timespec};
use linux_raw_sys::general::{
    __NR_futex, FUTEX_BITSET_MATCH_ANY, FUTEX_CLOCK_REALTIME, FUTEX_WAIT_BITSET,
};

use crate::host::ControlBlocks;
use crate::raw::{TidWord, arch, spin_until};

const DEFERRED: c_int = 0;
const ASYNCHRONOUS: c_int = 1;

unsafe extern "C-unwind" {
    fn pthread_setcanceltype(new: c_int, old: *mut c_int) -> c_int;
    fn pthread_testcancel();
}

/// A time on `CLOCK_REALTIME` or `CLOCK_MONOTONIC`.
#[derive(Clone, Copy)]
pub(super) struct Until {
    pub(super) clock: clockid_t,
    pub(super) time: timespec,
}

/// Acts on a pending cancellation.
///
/// # Safety
///
/// The callers' frames may be unwound, and none of ours has a destructor.
pub(super) unsafe fn test_cancellation() {
    // SAFETY: unwinding is all that it can do.
    unsafe { pthread_testcancel() }
}

/// From now on the caller is cancelled only at cancellation points.
pub(super) fn defer_cancellation() {
    // SAFETY: with this type, the call does not act on a pending cancellation.
    unsafe { pthread_setcanceltype(DEFERRED, null_mut()) };
}

/// False if the time came first.
///
/// # Safety
///
/// As for [`test_cancellation`].
pub(super) unsafe fn until_clear(
    control_blocks: &ControlBlocks,
    word: &TidWord,
    until: Option<Until>,
) -> bool {
    // The kernel's wake is a shared one, so this wait is not private. The flags are glibc's.
    let (operation, time) = match &until {
        None => (FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, ptr::null()),
        // The kernel would call that invalid.
        Some(Until { time, .. }) if time.tv_sec < 0 => return word.is_clear(),
        Some(Until { clock: libc::CLOCK_MONOTONIC, time }) => (FUTEX_WAIT_BITSET, &raw const *time),
        Some(Until { time, .. }) => (FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, &raw const *time),
    };
    if until.is_none() {
        spin_until(|| word.is_clear());
    }
    loop {
        // SAFETY: a tid word is an atomic.
        let value = unsafe { AtomicU32::from_ptr(word.as_ptr()) }.load(Acquire);
        if value == 0 {
            return true;
        }
        let (address, any) = (word.as_ptr() as usize, FUTEX_BITSET_MATCH_ANY as usize);
        let arguments = [address, operation as usize, value as usize, time as usize, 0, any];
        // SAFETY: the kernel only reads the word and the time.
        let answer = unsafe { cancellable_futex(&arguments) };
        control_blocks.await_cancel_signal();
        if answer == -libc::ETIMEDOUT as isize {
            return false;
        }
    }
}

/// A system call becomes a cancellation point if, just around it, the thread can be cancelled at any
/// instruction. The unwinder must then find no landing pads here: so this is never inlined, and
/// calls no Rust.
///
/// # Safety
///
/// As for [`test_cancellation`], and the call is one that may be abandoned.
#[inline(never)]
unsafe fn cancellable_futex(arguments: &[usize; 6]) -> isize {
    let (mut before, mut unused) = (DEFERRED, DEFERRED);
    // SAFETY: nothing between the two changes of type leaves anything half done.
    unsafe {
        pthread_setcanceltype(ASYNCHRONOUS, &raw mut before);
        let answer = arch::syscall(__NR_futex as usize, arguments);
        pthread_setcanceltype(before, &raw mut unused);
        answer
    }
}
