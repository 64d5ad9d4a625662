//! A stack's memory: faulting it in, giving it back, and keeping it zero between threads.
//!
//! A thread starts on zeroes, so the lowest byte that is not zero is its high-water mark.

use std::ffi::c_void;
use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    __NR_getrusage, __NR_madvise, __NR_mlock, MADV_DONTNEED, RUSAGE_THREAD,
};

use super::StackPlan;
use crate::overflow::Watch;
use crate::raw::{Errno, Error, StackLayout, Step, page_size, syscall};
use crate::thread::identity::Inner;

/// The top of a stack, which stays in memory in the cache. Most threads need no more, and so take
/// no page fault on it.
fn top(stack: &StackLayout) -> Range<usize> {
    let usable = stack.usable();
    usable.start.max(usable.end - page_size().max(16 << 10))..usable.end
}

/// Locks or prefaults the stack, if the plan says so.
///
/// # Safety
///
/// The stack is the caller's, and no thread runs on it.
pub(super) unsafe fn make_resident(stack: &StackLayout, plan: &StackPlan) -> Result<(), Error> {
    let usable = stack.usable();
    if plan.lock {
        // SAFETY: locking changes no content.
        unsafe { syscall(__NR_mlock, [usable.start, usable.len()]) }
            .map_err(|errno| Step::LockStack.failed(errno))?;
    }
    // Locking leaves a file's pages read-only until the first write.
    if plan.lock || plan.prefault {
        for page in usable.step_by(page_size()) {
            // SAFETY: passed on to the caller.
            unsafe { (page as *mut u8).write_volatile(0) };
        }
    }
    Ok(())
}

/// An exiting thread readies its stack for the cache: the zone closed, all but the top given back.
///
/// # Safety
///
/// The caller is the entry function of `thread`.
pub(crate) unsafe fn tidy_own_stack(thread: &Inner) {
    let reusable = &thread.tenancy.stack_is_reusable;
    let Some(stack) = thread.stack.filter(|_| reusable.load(Relaxed)) else { return };
    let deep = stack.yellow_zone().start..top(&stack).start;
    // SAFETY: only the entry function's small frames are left, and they are in the top.
    let tidied = Watch::with(|watch| unsafe {
        watch.restore_zone()?;
        // Asking is cheaper than advising, and needs no lock on the address space.
        if took_page_faults() {
            syscall(__NR_madvise, [deep.start, deep.len(), MADV_DONTNEED as usize])?;
        }
        Ok::<(), Errno>(())
    });
    if tidied.is_err() {
        reusable.store(false, Relaxed);
    }
}

/// A thread that took none touched no page that was not in memory already.
fn took_page_faults() -> bool {
    // SAFETY: zeroes are a valid `rusage`, and the kernel stores one.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        let asked = syscall(__NR_getrusage, [RUSAGE_THREAD as usize, &raw mut usage as usize]);
        asked.is_err() || usage.ru_minflt + usage.ru_majflt != 0
    }
}

/// Zeroes what the last thread left in the top of the stack.
///
/// # Safety
///
/// As for [`scrub`].
pub(super) unsafe fn scrub_top(stack: &StackLayout) {
    // SAFETY: passed on to the caller.
    unsafe { scrub(top(stack)) }
}

/// Zeroes `pages`, without writing to those below the first that needs it.
///
/// # Safety
///
/// The pages are writable, the caller's, and not in use.
pub(super) unsafe fn scrub(pages: Range<usize>) {
    // SAFETY: passed on to the caller.
    unsafe {
        let used = lowest_used(pages.clone());
        (used as *mut u8).write_bytes(0, pages.end - used);
    }
}

/// The start of the first 512 bytes in `pages` that are not all zero, or the end.
///
/// # Safety
///
/// The pages are readable. They may be a live stack, which is why they are not read as a slice.
pub(crate) unsafe fn lowest_used(pages: Range<usize>) -> usize {
    static ZEROES: [u8; 512] = [0; 512];
    // SAFETY: passed on to the caller; a page is a whole number of steps.
    let is_used = |at: &usize| unsafe {
        libc::memcmp(*at as *const c_void, ZEROES.as_ptr().cast(), ZEROES.len()) != 0
    };
    pages.clone().step_by(ZEROES.len()).find(is_used).unwrap_or(pages.end)
}
