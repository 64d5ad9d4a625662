//! The calling thread's stack, and the cache of stacks.
//!
//! On a thread that rawthread did not make, the answers are `None` unless it is
//! [attached](crate::attach) or inside [`catch`](crate::overflow::catch).

#![allow(unsafe_code)]

use std::ops::Range;

/// The memory that [`Builder::stack`](crate::Builder::stack) takes, from `memmap2` 0.9.
#[doc(no_inline)]
pub use memmap2::{MmapMut, MmapOptions};

pub use super::memory::StackMemory;
use crate::native::lowest_used;
pub use crate::native::{cache_limit, set_cache_limit};
use crate::overflow::Watch;
use crate::raw::futex::is_readable;
use crate::raw::valgrind::unreported;
use crate::raw::{StackLayout, arch, page_size};

/// Where the stack and its zones lie.
#[inline]
pub fn layout() -> Option<StackLayout> {
    Watch::with(Watch::stack)
}

/// The addresses of the usable stack, exactly: the yellow zone ends where this begins. On an attached
/// thread the top is the libc's, which may keep the thread-locals there.
#[inline]
pub fn bounds() -> Option<Range<usize>> {
    layout().map(|layout| layout.usable())
}

/// The bytes left above the yellow zone; 0 inside it. `None` also while the thread runs on another
/// stack, such as a signal's or a coroutine's.
#[inline]
pub fn remaining() -> Option<usize> {
    let (layout, here) = (layout()?, arch::stack_pointer());
    let on_it = (layout.yellow_zone().start..layout.usable().end).contains(&here);
    on_it.then(|| here.saturating_sub(layout.usable().start))
}

/// The most of the usable stack that this thread has used, in steps of 512 bytes.
///
/// It is measured to the lowest byte that is not zero, so the call reads all the unused stack:
/// about 0.3 ms for 2 MiB, the first time. A reused stack starts from zero. What ran there earlier
/// can be counted only on an attached thread, or under `mlockall`.
pub fn high_water_mark() -> Option<usize> {
    let usable = bounds()?;
    // Foreign code, such as a JVM, may have closed some of the pages.
    let open_pages =
        usable.clone().step_by(page_size()).filter(|&page| unreported(|| is_readable(page)));
    let lowest = open_pages.map(|page| page..page + page_size()).find_map(|page| {
        // SAFETY: the page is readable, and part of the calling thread's own stack.
        Some(unsafe { lowest_used(page.clone()) }).filter(|used| page.contains(used))
    });
    Some(usable.end - lowest.unwrap_or(usable.end))
}
