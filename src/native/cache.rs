//! The stacks of ended threads, kept for new ones. A thread on one of these makes no `mmap`, no
//! `mprotect` for its zones and, as a rule, no page fault.
//!
//! It mirrors `get_cached_stack` in glibc's `nptl/allocatestack.c`, and the cache in `nptl/nptl-stack.c`.

#![allow(unsafe_code)]

use std::iter;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::attributes::Shape;
use super::list::List;
use super::record::{IdleRecord, Mapping, OwnedRecord, Record};
use super::tidy;
use crate::process::ForkLocal;
use crate::raw::{Errno, Error, Guard};

/// No thread runs on these stacks, so they serve the child of a fork as well.
static CACHE: ForkLocal<Cache> = ForkLocal::new(Cache::EMPTY, |old| old.unwrap_or(Cache::EMPTY));
static LIMIT: AtomicUsize = AtomicUsize::new(GLIBCS);

/// What glibc keeps. No one can know what a program will do next, and after `setrlimit`, `mlockall` or
/// `fork` each cached stack has its price. So we keep more only if we are asked to.
const GLIBCS: usize = 40 << 20;

struct Cache {
    stacks: List,
    count: usize,
    bytes: usize,
}

impl Cache {
    const EMPTY: Self = Self { stacks: List::EMPTY, count: 0, bytes: 0 };

    fn take(&mut self, pick: impl FnOnce(&mut List) -> Option<OwnedRecord>) -> Option<IdleRecord> {
        let record = pick(&mut self.stacks)?;
        self.count -= 1;
        self.bytes -= size(&record);
        // SAFETY: only idle records are put in the list.
        Some(unsafe { IdleRecord::assume(record) })
    }

    /// The number of stacks is limited too, since each takes some of the process's mappings.
    fn exceeds(&self, limit: usize) -> bool {
        self.bytes > limit || self.count > (limit >> 20).max(2048)
    }
}

/// The whole mapping, which bounds its memory too.
fn size(record: &Record) -> usize {
    record.mapping.as_ref().map_or(0, |mapping| mapping.stack.layout().whole().len())
}

/// How much address space the stacks of ended threads may keep for reuse. Unless it is set, that is
/// 40 MiB, as in glibc.
///
/// Each stack counts with its zones, thread-locals and signal stack. It keeps about 20 KiB (or two
/// pages) of its memory; within the first 40 MiB, all its thread-locals too. There are at most 2,048,
/// or one for each MiB of a larger limit. The cache is emptied before a spawn fails for lack of room.
///
/// A larger cache makes bursts of threads faster. It also counts against `RLIMIT_AS`, is brought into
/// memory by `mlockall`, and slows `fork`.
pub fn cache_limit() -> usize {
    LIMIT.load(Relaxed)
}

/// Whether the limit leaves room for this stack at all.
pub(super) fn could_hold(record: &Record) -> bool {
    size(record) <= cache_limit()
}

/// Sets the limit, and unmaps the stacks that are over it.
pub(super) fn set_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
    shrink_to(bytes);
}

/// The most recently used stack of this shape, whose pages are the likeliest to be in the CPU's cache.
pub(super) fn take(shape: Shape) -> Option<Mapping> {
    let fits = |record: &Record| record.mapping.as_ref().is_some_and(|it| it.shape == shape);
    // `mlockall` brings a mapping into memory only as far as its first guard region.
    let is_spoilt =
        |record: &IdleRecord| record.stack.guard() == Guard::Region && tidy::is_locked(record);
    let newest = || CACHE.lock().take(|stacks| stacks.take_newest(fits));
    iter::from_fn(newest).find(|record| !is_spoilt(record))?.into_mapping()
}

/// Keeps the stack of `record` if it is fit for another thread, and otherwise unmaps it.
pub(super) fn give_back(record: IdleRecord) {
    let (size, limit) = (size(&record), cache_limit());
    if !record.is_tidy.get() || size > limit {
        return;
    }
    if limit > GLIBCS && tidy::has_large_tls(&record) && CACHE.lock().bytes + size > GLIBCS {
        tidy::discard_tls(&record);
    }
    let mut cache = CACHE.lock();
    cache.count += 1;
    cache.bytes += size;
    cache.stacks.push(record.keep());
    if cache.exceeds(limit) {
        // No `munmap` under the lock.
        drop(cache);
        shrink_to(limit);
    }
}

/// Runs `step`. If it finds no room, unmaps the cached stacks and runs it once more.
pub(crate) fn with_room<T>(mut step: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    // `EAGAIN` is the answer when too much is locked.
    match step() {
        Err(Error { errno: Errno::NOMEM | Errno::AGAIN, .. }) if shrink_to(0) => step(),
        outcome => outcome,
    }
}

/// Unmaps the oldest stacks until the rest are within `limit`. Returns whether it unmapped any.
fn shrink_to(limit: usize) -> bool {
    let excess = || {
        let mut cache = CACHE.lock();
        cache.exceeds(limit).then(|| cache.take(List::take_oldest))?
    };
    iter::from_fn(excess).count() > 0
}
