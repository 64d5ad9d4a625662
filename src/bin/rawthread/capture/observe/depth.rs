//! How much of its stack a thread has used.
//!
//! A stack gets its pages as they are touched, so the lowest one in memory is the high-water mark.
//! That fails for pages that were there before the thread. Those count only if they have changed.
//!
//! It also fails once libc has given the pages back, which it does as the thread ends. If that was
//! not seen coming, the deepest of the earlier looks is all that is known.

use std::hash::{DefaultHasher, Hasher};

use crate::event::{Bound, Memory, Span, StackUse};
use crate::target::Tracee;

/// glibc and rawthread leave the top of a stack in memory for its next thread, which most likely
/// writes the very same bytes there. So these pages count as used.
pub const KEPT_IN_CACHES: u64 = 24 << 10;

/// One touch may bring in this much, on either processor.
const HUGE_PAGE: u64 = 2 << 20;

#[derive(Debug, Default)]
pub struct Depth {
    /// The lowest page that was in memory from the start, as in a locked stack.
    filled_from: Option<u64>,
    /// The start and the hash of those that were not all zero, from low to high.
    leftovers: Vec<(u64, u64)>,
    /// Whether those are from an earlier thread, whose frames this one's may equal.
    is_second_hand: bool,
    /// The depths at which it cannot be told whether this thread or the last one touched a page.
    in_doubt: Span,
    used: Option<u64>,
}

impl Depth {
    /// For a thread that has not run yet. `is_cached` says that the top may be left from another.
    pub fn at_birth(stack: &Span, is_cached: bool, is_reused: bool, thread: &mut Tracee) -> Self {
        let kept = if is_cached { KEPT_IN_CACHES } else { 0 };
        let pages = thread.resident(stack).unwrap_or_default();
        let is_deep = |page: &Span| page.end + kept <= stack.end;
        let (deep, top) = pages.split_at(pages.partition_point(is_deep));
        let depth = |page: &Span| stack.end - page.start;
        let in_doubt = top.last().zip(top.first()).map(|(high, low)| depth(high)..depth(low));
        Self {
            filled_from: deep.first().map(|page| page.start),
            leftovers: deep.iter().filter_map(|it| Some((it.start, hash(it, thread)?))).collect(),
            is_second_hand: is_reused,
            in_doubt: in_doubt.unwrap_or_default(),
            used: None,
        }
    }

    /// To be called before the thread gives back pages of its stack, and at its end.
    pub fn measure(&mut self, stack: &Span, thread: &mut Tracee) {
        let Some(pages) = thread.resident(stack) else { return };
        let Some(lowest) = pages.first() else { return };
        let came_untouched = self.filled_from.is_some_and(|from| from <= lowest.start)
            || lowest.start == stack.start
            || lowest.start.is_multiple_of(HUGE_PAGE);
        let was_written = |page: &&Span| {
            let before = self.leftovers.binary_search_by_key(&page.start, |&(start, _)| start);
            hash(page, thread) != before.ok().map(|index| self.leftovers[index].1)
        };
        let deepest = if came_untouched { pages.iter().find(was_written) } else { Some(lowest) };
        let deepest = deepest.map_or(stack.end, |page| page.start);
        let may_be_deeper = self.leftovers.first().is_some_and(|&(start, _)| start < deepest);
        if !(self.is_second_hand && may_be_deeper) {
            self.used = self.used.max(Some(stack.end - deepest));
        }
    }

    /// What the measurements come to. `is_trimmed` says that pages may have gone unmeasured.
    pub fn used(&self, is_trimmed: bool) -> Option<StackUse> {
        let bytes = self.used?;
        let is_in_doubt = self.in_doubt.start < bytes && bytes <= self.in_doubt.end;
        let (bytes, bound) = match (is_trimmed, is_in_doubt) {
            (true, true) => (self.in_doubt.start, Some(Bound::AtLeast)),
            (true, false) => (bytes, Some(Bound::AtLeast)),
            (false, true) => (bytes, Some(Bound::AtMost)),
            (false, false) => (bytes, None),
        };
        Some(StackUse { bytes, bound })
    }
}

/// `None` for a page that is all zero, or closed.
fn hash(page: &Span, memory: &impl Memory) -> Option<u64> {
    let mut bytes = vec![0; (page.end - page.start) as usize];
    memory.read(page.start, &mut bytes);
    (bytes != vec![0; bytes.len()]).then(|| {
        let mut hasher = DefaultHasher::new();
        hasher.write(&bytes);
        hasher.finish()
    })
}
