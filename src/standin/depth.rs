//! How deep a stack has been used. It began as zeroes, so that is its lowest byte that is not zero.

#![allow(unsafe_code)]

use std::ops::Range;

use linux_raw_sys::general::__NR_mincore;

use crate::native::lowest_used;
use crate::raw::{futex, page_size, syscall};

/// The bytes that have been used. It neither allocates nor brings a page into memory.
///
/// # Safety
///
/// `stack` begins with a page, and stays mapped.
pub(super) unsafe fn measure(stack: Range<usize>) -> usize {
    const PAGES_AT_ONCE: usize = 512;
    let (page, mut flags) = (page_size(), [0u8; PAGES_AT_ONCE]);
    for start in stack.clone().step_by(PAGES_AT_ONCE * page) {
        let end = stack.end.min(start + PAGES_AT_ONCE * page);
        // SAFETY: the kernel stores a byte for each page.
        if unsafe { syscall(__NR_mincore, [start, end - start, flags.as_mut_ptr() as usize]) }
            .is_err()
        {
            flags.fill(1);
        }
        for (at, flag) in (start..end).step_by(page).zip(&flags) {
            // A JVM closes pages at the low end, as zones of its own.
            if flag & 1 != 0 && futex::is_readable(at) {
                // SAFETY: the kernel has just read the page.
                let used = unsafe { lowest_used(at..at + page) };
                if used != at + page {
                    return stack.end.saturating_sub(used);
                }
            }
        }
    }
    0
}
