//! How much of its stack a thread has used.
//!
//! A stack gets its pages as they are touched, so the lowest one in memory is the high-water mark.
//! That fails for pages that were there before the thread. Those count only if they have changed.

use std::hash::{DefaultHasher, Hasher};

use crate::event::{Memory, Span, Tracee};

/// glibc and rawthread leave the top of a stack in memory for its next thread, which most likely
/// writes the very same bytes there. So these pages count as used.
const KEPT_IN_CACHES: u64 = 24 << 10;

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
    pub used: Option<u64>,
}

impl Depth {
    /// For a thread that has not run yet. `is_cached` says that the top may be left from another.
    pub fn at_birth(stack: &Span, is_cached: bool, is_reused: bool, thread: &mut Tracee) -> Self {
        let kept = if is_cached { KEPT_IN_CACHES } else { 0 };
        let deep = stack.start..stack.end.saturating_sub(kept).max(stack.start);
        let pages = thread.inspect.resident(thread.task, &deep).unwrap_or_default();
        let whole = pages.iter().filter(|page| !is_cached || page.end < deep.end);
        let leftovers = whole.filter_map(|page| Some((page.start, hash(page, thread)?))).collect();
        let filled_from = pages.first().map(|page| page.start);
        Self { filled_from, leftovers, is_second_hand: is_reused, used: None }
    }

    /// To be called before the thread gives back pages of its stack, and at its end.
    pub fn measure(&mut self, stack: &Span, thread: &mut Tracee) {
        let Some(pages) = thread.inspect.resident(thread.task, stack) else { return };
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
