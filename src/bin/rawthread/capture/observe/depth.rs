//! How much of its stack a thread has used.
//!
//! A stack gets its pages as they are touched, so the lowest one in memory is the high-water mark.
//! That fails for pages that were there before the thread, or came with a huge page or a lock. Those
//! count only if they have changed. Zeroes written over zeroes change nothing, so that gives a bound.
//!
//! It also fails once libc has given the pages back, which it does as the thread ends. If that was
//! not seen coming, the deepest of the earlier looks is all that is known.

use std::hash::{DefaultHasher, Hasher};

use rawthread::raw::page_size;

use crate::event::{Bound, Memory, Span, StackUse};
use crate::target::Tracee;
use crate::target::proc::Fields;

/// glibc and rawthread leave the top of a stack in memory for its next thread, which most likely
/// writes the very same bytes there. So these pages count as used.
pub const KEPT_IN_CACHES: u64 = 24 << 10;

/// One touch may bring in this much, on either processor.
const HUGE_PAGE: u64 = 2 << 20;

#[derive(Debug, Default)]
pub struct Depth {
    /// The runs of pages that were in memory from the start, as in a locked stack, from low to high.
    filled: Vec<Span>,
    /// The start and the hash of those that were not all zero, from low to high.
    leftovers: Vec<(u64, u64)>,
    /// Whether those are from an earlier thread, whose frames this one's may equal.
    is_second_hand: bool,
    /// The depths at which it cannot be told whether this thread or the last one touched a page.
    in_doubt: Span,
    used: Option<u64>,
    /// The depth of the lowest blank page of which it cannot be told whether it was touched.
    may_have_used: u64,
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
        let runs = deep.chunk_by(|low, high| low.end == high.start);
        Self {
            filled: runs.map(|run| run[0].start..run[run.len() - 1].end).collect(),
            leftovers: deep.iter().filter_map(|it| Some((it.start, hash(it, thread)?))).collect(),
            is_second_hand: is_reused,
            in_doubt: in_doubt.unwrap_or_default(),
            ..Self::default()
        }
    }

    /// To be called before the thread gives back pages of its stack, and at its end.
    pub fn measure(&mut self, stack: &Span, thread: &mut Tracee) {
        let pages = thread.resident(stack).unwrap_or_default();
        // To read a page brings it back in, if a running thread has just given it up.
        if pages.first().map(|lowest| stack.end - lowest.start) <= self.used {
            return;
        }
        let mut is_in_bulk = false;
        let deepest = pages.iter().position(|page| {
            let has_changed = hash(page, thread) != self.leftover(page);
            if has_changed || self.was_filled(page) {
                // To close a page as a guard is not to use it.
                return has_changed && thread.is_readable(page.start);
            }
            is_in_bulk = is_in_bulk || came_in_bulk(page, stack, thread);
            !is_in_bulk
        });
        let (below, touched) = pages.split_at(deepest.unwrap_or(pages.len()));
        if self.is_second_hand && below.iter().any(|page| self.leftover(page).is_some()) {
            return;
        }
        let depth = |page: Option<&Span>| page.map_or(0, |page| stack.end - page.start);
        self.used = self.used.max(Some(depth(touched.first())));
        // A stack from malloc shares its last page with malloc's header.
        let is_whole = |page: &&Span| page.end - page.start == page_size() as u64;
        let blank = below.iter().filter(is_whole).find(|page| self.leftover(page).is_none());
        self.may_have_used = self.may_have_used.max(depth(blank));
    }

    fn was_filled(&self, page: &Span) -> bool {
        let index = self.filled.partition_point(|run| run.end <= page.start);
        self.filled.get(index).is_some_and(|run| run.contains(&page.start))
    }

    fn leftover(&self, page: &Span) -> Option<u64> {
        let index = self.leftovers.binary_search_by_key(&page.start, |&(start, _)| start);
        Some(self.leftovers[index.ok()?].1)
    }

    /// What the measurements come to. `is_trimmed` says that pages may have gone unmeasured.
    pub fn used(&self, is_trimmed: bool) -> Option<StackUse> {
        let bytes = self.used?;
        let is_in_doubt = self.in_doubt.start < bytes && bytes <= self.in_doubt.end;
        let may_be_more = is_trimmed || self.may_have_used > bytes;
        let (bytes, bound) = match (may_be_more, is_in_doubt) {
            (true, true) => (self.in_doubt.start, Some(Bound::AtLeast)),
            (true, false) => (bytes, Some(Bound::AtLeast)),
            (false, true) => (bytes, Some(Bound::AtMost)),
            (false, false) => (bytes, None),
        };
        Some(StackUse { bytes, bound })
    }
}

/// Whether `page`, which is blank, may have come into memory without a touch: with the whole stack,
/// with a huge page, or as the process locked its memory.
fn came_in_bulk(page: &Span, stack: &Span, thread: &mut Tracee) -> bool {
    // Some of a huge page may have been given back since. But what lies above the stack may be in
    // memory for reasons of its own.
    let is_huge = |pages: Vec<Span>| {
        let own = pages.iter().filter(|it| it.start < stack.end).count();
        (pages.len().max(2 * own) * page_size()) as u64 >= HUGE_PAGE
    };
    page.start <= stack.start.next_multiple_of(page_size() as u64)
        || page.start.is_multiple_of(HUGE_PAGE)
            && thread.resident(&(page.start..page.start + HUGE_PAGE)).is_some_and(is_huge)
        || Fields::status(thread.task.tid).is_some_and(|it| it.bytes("VmLck") > Some(0))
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
