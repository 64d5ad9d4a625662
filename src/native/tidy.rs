//! Leaving a stack as the next thread needs it: open, nearly all given back, and zero.
//!
//! A thread starts on zeroes, so the lowest byte that is not zero is its high-water mark. Each step is
//! taken for every thread: not every kernel counts page faults, so none can tell us that there is no need.
//!
//! It mirrors `advise_stack_range` in glibc's `nptl/allocatestack.c`.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;

use linux_raw_sys::general::{__NR_madvise, MADV_DONTNEED};

use super::attributes::Upkeep;
use super::record::{IdleRecord, Record};
use crate::host::Dtv;
use crate::overflow::Watch;
use crate::raw::stack::whole_pages;
use crate::raw::valgrind::unreported;
use crate::raw::{Errno, Guard, Phase, StackLayout, arch, guard_regions_work, page_size, syscall};

/// Where the top of a stack begins. What a thread has used of that stays in memory in the cache, so
/// that the next one, if it is like it, takes no page fault.
fn top(stack: &StackLayout) -> usize {
    let usable = stack.usable();
    usable.start.max(page_start(usable.end.saturating_sub(16 << 10)))
}

fn page_start(address: usize) -> usize {
    address & !(page_size() - 1)
}

fn upkeep(record: &Record) -> Upkeep {
    record.mapping.as_ref().map_or(Upkeep::None, |mapping| mapping.upkeep)
}

/// An exiting thread gives back its stack's memory. False if the stack is not fit for the cache.
///
/// # Safety
///
/// The record is the calling thread's, and nothing lives below its stack pointer.
pub(super) unsafe fn trim_own_stack(record: &Record, may_be_cached: bool) -> bool {
    /// Room for the calls below.
    const MARGIN: usize = 4096;
    let (stack, here) = (&record.stack, arch::stack_pointer());
    if upkeep(record) == Upkeep::None || !stack.usable().contains(&here) {
        return false;
    }
    // musl's `pthread_exit` leaves the program's frames where they are, so we may stand below the top.
    let kept = top(stack).min(page_start(here - MARGIN)).max(stack.usable().start);
    // A stillborn thread may not have touched its thread-locals yet, and that can allocate.
    let has_run = record.handshake.phase() == Phase::Runnable;
    let has_overflowed =
        upkeep(record) == Upkeep::Clean && has_run && Watch::with(Watch::zone_has_been_open);
    // The yellow zone is taken in only if it was used: a `madvise` across two mappings has to wait for
    // every other thread's `mmap` and `mprotect`.
    let unused = if has_overflowed { stack.yellow_zone() } else { stack.usable() }.start..kept;
    // SAFETY: the stacks are ours, and all that lives on them is above `kept`.
    unsafe {
        // A pthread's trim ends here, fit for the cache. A stack that should be clean is not fit, if we
        // stand too low on it or it is too large.
        if upkeep(record) == Upkeep::Trim || kept != top(stack) || !may_be_cached {
            let _ = discard(unused);
            return upkeep(record) == Upkeep::Trim;
        }
        let clean = || {
            if has_overflowed {
                Watch::with(|watch| watch.restore_zone())?;
            }
            // Foreign code may have left pages closed, as a JVM does.
            reopen(stack.usable().start..page_start(stack.usable().end))?;
            erase(unused, stack.usable().start)?;
            // A signal's frame begins at the very top.
            let signal = stack.signal_stack();
            if !signal.is_empty() && lowest_used(signal.end - 1024..signal.end) != signal.end {
                erase(signal.clone(), signal.start)?;
            }
            Ok::<(), Errno>(())
        };
        clean().is_ok()
    }
}

/// Zeroes what is left of a stack that [`trim_own_stack`] has made fit, up to the caller's frame.
///
/// # Safety
///
/// As for that function.
pub(super) unsafe fn zero_own_stack(record: &Record) {
    /// More than the search for the lowest use takes itself.
    const OWN_FRAMES: usize = 1024;
    if upkeep(record) == Upkeep::Clean && record.is_tidy.get() {
        let top = top(&record.stack);
        // SAFETY: the top is open, and we stand on it.
        unsafe {
            let used = lowest_used(top..arch::stack_pointer() & !511);
            unreported(|| arch::zero_stack_from((used - OWN_FRAMES).max(top)));
        }
    }
}

/// Discards `pages`. The kernel refuses that for locked ones, so then they are zeroed, from `open` up.
///
/// # Safety
///
/// As for [`discard`], and the pages are writable from `open` up.
unsafe fn erase(pages: Range<usize>, open: usize) -> Result<(), Errno> {
    // SAFETY: the caller vouches for the pages.
    unsafe {
        match discard(pages.clone()) {
            Err(Errno::INVAL) => scrub(open..pages.end),
            other => other?,
        }
    }
    Ok(())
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

/// The kernel refuses to discard locked pages, which is how `mlockall` shows.
pub(super) fn is_locked(record: &IdleRecord) -> bool {
    let lowest = record.stack.usable().start;
    // SAFETY: no thread runs on the stack of an idle record.
    unsafe { discard(lowest..page_start(record.stack.usable().end).min(lowest + page_size())) }
        .is_err()
}

/// Whether the thread had more than a few pages of thread-locals, or allocated some.
pub(super) fn has_large_tls(record: &Record) -> bool {
    let holds_some = |table: &Cell<Option<Dtv>>| {
        let taken = table.take();
        let holds_some = taken.as_ref().is_some_and(|it| it.holds_thread_locals);
        table.set(taken);
        holds_some
    };
    record.stack.thread_area().len() > page_size().max(32 << 10)
        || record.mapping.as_ref().is_some_and(|mapping| holds_some(&mapping.dtv))
}

/// Gives back their memory, but for the record's own page.
pub(super) fn discard_tls(record: &IdleRecord) {
    if let Some(mapping) = &record.mapping {
        mapping.dtv.set(None);
    }
    let (area, own) = (record.stack.thread_area(), record.as_ptr().addr().get());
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
/// The bytes are readable, and both ends are multiples of 512. They may be a live stack,
/// which is why they are not read as a slice.
pub(crate) unsafe fn lowest_used(pages: Range<usize>) -> usize {
    // SAFETY: 512 bytes are a whole number of the routine's steps.
    unreported(|| unsafe { arch::skip_zeroes(pages.start, pages.end) }) & !511
}
