//! Leaving a stack as the next thread needs it: open, nearly all given back, and zero.
//!
//! A thread starts on zeroes, so the lowest byte that is not zero is its high-water mark.

use std::mem;
use std::ops::Range;

use linux_raw_sys::general::{__NR_getrusage, __NR_madvise, MADV_DONTNEED, RUSAGE_THREAD};

use super::record::{Record, Vacant};
use crate::overflow::{self, Watch};
use crate::raw::stack::whole_pages;
use crate::raw::valgrind::unreported;
use crate::raw::{Errno, Guard, StackLayout, arch, guard_regions_work, page_size, syscall};

/// The top of a stack. What a thread has used of this stays in memory in the cache, so that the next
/// one, if it is like it, takes no page fault.
fn top(stack: &StackLayout) -> Range<usize> {
    let usable = stack.usable();
    usable.start.max(usable.end - page_size().max(16 << 10))..usable.end
}

/// An exiting thread readies its stack for the cache. False if it is not fit for that.
///
/// # Safety
///
/// The record is the calling thread's, and none of the program's frames are left.
pub(super) unsafe fn tidy_own_stack(record: &Record) -> bool {
    /// Room for the calls below.
    const MARGIN: usize = 4096;
    let (stack, top) = (&record.stack, top(&record.stack));
    let is_cached = record.mapping.shape.is_some();
    // A stack that was supplied stays as it is, and only the thread area is kept.
    if *stack != record.mapping.stack.layout() {
        return is_cached;
    }
    if !is_cached || !(top.start + MARGIN..top.end).contains(&arch::stack_pointer()) {
        return false;
    }
    // SAFETY: the stack is ours, and all that lives on it is in the top, above the stack pointer.
    let tidy = || unsafe {
        Watch::with(|watch| watch.restore_zone())?;
        // Asking is cheaper than advising, and needs no lock on the address space.
        let has_grown = took_page_faults();
        // Foreign code may have left pages closed, as a JVM does. Such code takes page faults as a
        // rule. We also reopen if the program recovers from overflows, or the stack is hardly more
        // than its top, since a closed page would then crash our own code.
        if has_grown || overflow::is_ever_caught() || stack.usable().len() < 2 * top.len() {
            reopen(stack.usable())?;
        }
        if has_grown {
            // With a little more, for the calls that the thread has yet to make.
            let used = lowest_used(top.clone()).min(arch::stack_pointer());
            let kept = (used - 1024) / page_size() * page_size();
            record.mapping.kept_from.set(kept.max(top.start));
            discard(stack.yellow_zone().start..record.mapping.kept_from.get())?;
            discard(stack.signal_stack())?;
        }
        unreported(|| arch::zero_stack_from(record.mapping.kept_from.get().max(top.start)));
        Ok::<(), Errno>(())
    };
    tidy().is_ok()
}

/// Opens what foreign code may have closed.
///
/// # Safety
///
/// `usable` is the calling thread's stack, above its zones.
unsafe fn reopen(usable: Range<usize>) -> Result<(), Errno> {
    /// A search for guard regions looks at every page, so it covers only where zones belong.
    const LOW_END: usize = 128 << 10;
    // SAFETY: the zones stay closed, and open pages keep their contents.
    unsafe {
        if guard_regions_work() {
            Guard::Region.open(usable.start..usable.end.min(usable.start + LOW_END))?;
        }
        Guard::Mprotect.open(usable)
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

/// Whether the program has more than a few pages of thread-locals.
pub(super) fn has_large_tls(record: &Record) -> bool {
    record.mapping.stack.layout().thread_area().len() > page_size().max(32 << 10)
}

/// Gives back the memory of the thread area, but for the record's own page.
pub(super) fn discard_tls(record: &Vacant) {
    let area = record.mapping.stack.layout().thread_area();
    let own = record.as_ptr().addr().get();
    for part in [area.start..own, own + size_of::<Record>()..area.end] {
        // SAFETY: all but the record is filled in again for the next thread.
        let _ = unsafe { discard(whole_pages(part, page_size())) };
    }
}

/// # Safety
///
/// The pages are the caller's, and nothing lives in them.
unsafe fn discard(pages: Range<usize>) -> Result<(), Errno> {
    if !pages.is_empty() {
        // SAFETY: they stay mapped, and read as zeroes.
        unsafe { syscall(__NR_madvise, [pages.start, pages.len(), MADV_DONTNEED as usize]) }?;
    }
    Ok(())
}

/// Zeroes `pages`, without writing to those below the first that needs it.
///
/// # Safety
///
/// The pages are writable, the caller's, and not in use.
pub(crate) unsafe fn scrub(pages: Range<usize>) {
    // SAFETY: both stay inside the pages.
    unsafe {
        let used = lowest_used(pages.clone());
        unreported(|| (used as *mut u8).write_bytes(0, pages.end - used));
    }
}

/// The start of the first 512 bytes in `pages` that are not all zero, or the end.
///
/// # Safety
///
/// The pages are readable. They may be a live stack, which is why they are not read as a slice.
pub(crate) unsafe fn lowest_used(pages: Range<usize>) -> usize {
    // SAFETY: a page is a whole number of the routine's steps.
    unreported(|| unsafe { arch::skip_zeroes(pages.start, pages.end) }) & !511
}
