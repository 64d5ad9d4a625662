//! The calling thread's stack, and the cache of stacks.
//!
//! On a thread that rawthread did not make, the answers are `None` unless it is
//! [attached](crate::attach).

use std::ops::Range;

use super::slot::lowest_used;
/// The memory that [`Builder::stack`](crate::Builder::stack) takes, from `memmap2` 0.9.
#[doc(no_inline)]
pub use memmap2::{MmapMut, MmapOptions};

pub use super::slot::{cache_limit, set_cache_limit};
use crate::overflow::Watch;
use crate::raw::{StackLayout, arch};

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
    // SAFETY: it is the calling thread's own stack.
    bounds().map(|usable| usable.end - unsafe { lowest_used(usable) })
}
