//! The stacks of ended threads, kept for new ones. A thread on one of these makes no `mmap`, no
//! `mprotect` for its zones and, as a rule, no page fault.

use std::iter;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::attributes::Shape;
use super::list::List;
use super::record::{Mapping, OwnedRecord, Record, Vacant};
use super::room::{self, Room};
use super::tidy;
use crate::process::ForkLocal;
use crate::raw::{Errno, Error, Guard};

/// No thread runs on these stacks, so they serve the child of a fork as well.
static CACHE: ForkLocal<Cache> = ForkLocal::new(Cache::EMPTY, |old| old.unwrap_or(Cache::EMPTY));
static LIMIT: AtomicUsize = AtomicUsize::new(1 << 30);

/// What glibc keeps. We keep more only while that costs the process nothing but addresses.
const MODEST: usize = 40 << 20;

struct Cache {
    stacks: List,
    /// What those count against the limit.
    bytes: usize,
    room: Room,
}

impl Cache {
    const EMPTY: Self = Self { stacks: List::EMPTY, bytes: 0, room: Room::UNKNOWN };

    fn take(&mut self, pick: impl FnOnce(&mut List) -> Option<OwnedRecord>) -> Option<Vacant> {
        let record = pick(&mut self.stacks)?;
        self.bytes -= cost(&record);
        // SAFETY: only vacant records are put in the list.
        Some(unsafe { Vacant::assume(record) })
    }

    /// The limit that holds now, given that `newest` may be added.
    fn limit(&mut self, newest: &Vacant) -> usize {
        let limit = cache_limit();
        let is_modest = limit.min(self.bytes + cost(newest)) <= MODEST;
        if is_modest || self.room.is_free(newest) { limit } else { MODEST }
    }
}

/// The whole mapping, which bounds its memory too. Small stacks count as large ones, so that the
/// limit also bounds the number of mappings.
fn cost(record: &Record) -> usize {
    record.mapping.stack.layout().whole().len().max(1 << 20)
}

/// How much address space the stacks of ended threads may keep for reuse: 1 GiB unless set.
///
/// Each stack counts with its zones, thread-locals and signal stack, and as at least 1 MiB. It keeps
/// about 20 KiB (or two pages) of its memory; within the first 40 MiB, all its thread-locals too.
///
/// Where unused addresses are not free, the cache keeps at most 40 MiB, as glibc's does: under
/// `mlockall`, `RLIMIT_AS`, `RLIMIT_DATA` or strict overcommit. It notices those as threads end, so
/// empty a full cache before you call `mlockall` or lower a limit. It is also emptied before a spawn
/// fails for lack of room.
pub fn cache_limit() -> usize {
    LIMIT.load(Relaxed)
}

/// Whether the limit leaves room for this stack at all.
pub(super) fn could_hold(record: &Record) -> bool {
    cost(record) <= cache_limit()
}

/// Does ahead the one allocation that [`give_back`] could make.
pub(super) fn prepare() {
    CACHE.prepare();
}

/// Sets the limit, and unmaps the stacks that are over it.
pub(super) fn set_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
    shrink_to(bytes);
}

/// The most recently used stack of this shape, whose pages are the likeliest to be in the CPU's cache.
pub(super) fn take(shape: Shape) -> Option<Mapping> {
    let fits = |record: &Record| record.mapping.shape == Some(shape);
    // `mlockall` brings a mapping into memory only as far as its first guard region.
    let is_spoilt =
        |record: &Vacant| record.stack.guard() == Guard::Region && room::is_locked(record);
    let newest = || CACHE.lock().take(|stacks| stacks.take_newest(fits));
    iter::from_fn(newest).find(|record| !is_spoilt(record)).map(Vacant::into_mapping)
}

/// Keeps the stack of `record` if it is fit for another thread, and otherwise unmaps it.
pub(super) fn give_back(record: Vacant) {
    let is_fit = record.is_tidy.get();
    if is_fit && tidy::has_large_tls(&record) && CACHE.lock().bytes + cost(&record) > MODEST {
        tidy::discard_tls(&record);
    }
    let mut cache = CACHE.lock();
    let limit = cache.limit(&record);
    let unwanted = if is_fit && cost(&record) <= limit {
        cache.bytes += cost(&record);
        cache.stacks.push(record.keep());
        None
    } else {
        Some(record)
    };
    let is_over = cache.bytes > limit;
    // No `munmap` under the lock.
    drop(cache);
    drop(unwanted);
    if is_over {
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
        (cache.bytes > limit).then(|| cache.take(List::take_oldest))?
    };
    iter::from_fn(excess).count() > 0
}
