//! Slots that no thread needs.
//!
//! Exiting threads use the cache after their destructors have run, when they must not allocate or
//! free. So the lists have room for every slot there is.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{OwnedSlot, Shape, Slot, tidy};
use crate::glibc::{Batch, Glibc};
use crate::raw::{Errno, Error, Step};
use crate::thread::fork::{self, ForkLocal};

static CACHE: ForkLocal<Cache> = ForkLocal::new(Cache::new());
static LIMIT: AtomicUsize = AtomicUsize::new(1 << 30);

struct Cache {
    /// With a clean stack, oldest first.
    warm: VecDeque<OwnedSlot>,
    /// What those count against the limit.
    warm_bytes: usize,
    /// Of detached threads that have finished, but may not be gone.
    retired: Vec<OwnedSlot>,
    /// With no stack.
    spare: Vec<OwnedSlot>,
    /// Where new slots come from.
    batch: Option<Batch>,
    /// How many slots there are, here, in use or still in the batch.
    slots: usize,
}

impl Cache {
    const fn new() -> Self {
        Self {
            warm: VecDeque::new(),
            warm_bytes: 0,
            retired: Vec::new(),
            spare: Vec::new(),
            batch: None,
            slots: 0,
        }
    }

    fn add_batch(&mut self, glibc: &'static Glibc) -> Result<(), Errno> {
        let slots = self.slots + Batch::blocks(glibc);
        let room = self.warm.try_reserve(slots - self.warm.len());
        let room = room.and(self.retired.try_reserve(slots - self.retired.len()));
        room.and(self.spare.try_reserve(slots)).map_err(|_| Errno::NOMEM)?;
        (self.batch, self.slots) = (Some(Batch::map(glibc)?), slots);
        Ok(())
    }

    fn remove_warm(&mut self, index: usize) -> Option<OwnedSlot> {
        self.warm.remove(index).inspect(|slot| self.warm_bytes -= cost(slot))
    }

    fn remove_excess(&mut self, limit: usize) -> Option<OwnedSlot> {
        (self.warm_bytes > limit).then(|| self.remove_warm(0))?
    }

    fn remove_gone(&mut self) -> Option<OwnedSlot> {
        let index = self.retired.iter().position(|slot| slot.join_word().is_clear())?;
        Some(self.retired.swap_remove(index))
    }
}

/// Small stacks count as large ones, so that the limit bounds mappings and memory too.
fn cost(slot: &Slot) -> usize {
    let stack = slot.mapping.as_ref().map_or(0, |stack| stack.layout().whole().len());
    (stack + slot.block.size()).max(1 << 20)
}

/// How much address space the stacks of ended threads may keep for reuse: 1 GiB unless set.
///
/// Each stack counts with its thread-locals, and as at least 1 MiB. It keeps at most 16 KiB (or one
/// page) of its memory.
pub fn cache_limit() -> usize {
    LIMIT.load(Relaxed)
}

/// Sets the [`cache_limit`], and unmaps the stacks that are over it. With 0, every spawn maps a new
/// stack.
pub fn set_cache_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
    // If this fails, so does every spawn, and the cache stays empty.
    if fork::follow().is_ok() {
        reap();
        shrink_to(bytes);
    }
}

/// The most recently used slot with a stack of this shape.
pub(super) fn take_warm(shape: Shape) -> Option<OwnedSlot> {
    let mut cache = CACHE.lock();
    let index = cache.warm.iter().rposition(|slot| slot.shape == Some(shape))?;
    cache.remove_warm(index)
}

/// A slot with no stack.
pub(super) fn take_spare(glibc: &'static Glibc) -> Result<OwnedSlot, Error> {
    let new = |block| Slot { block, mapping: None, shape: None, supplied: None, tenant: None };
    let mut cache = CACHE.lock();
    loop {
        if let Some(slot) = cache.spare.pop().or_else(|| cache.batch.as_mut()?.next(new)) {
            return Ok(slot);
        }
        cache.add_batch(glibc).map_err(|errno| Step::BuildControlBlock.failed(errno))?;
    }
}

/// Takes the slot of a detached thread that has finished.
pub(super) fn retire(slot: OwnedSlot) {
    CACHE.lock().retired.push(slot);
    // Each exit tidies up after those before it, so memory goes back even if no one spawns again.
    reap();
}

/// Recycles the retired slots whose threads are gone.
pub(super) fn reap() {
    let next = || CACHE.lock().remove_gone();
    std::iter::from_fn(next).filter_map(Slot::vacated).for_each(recycle);
}

/// Takes a slot whose thread is gone.
pub(super) fn recycle(slot: OwnedSlot) {
    slot.supplied = None;
    let limit = cache_limit();
    match &slot.mapping {
        Some(stack) if slot.shape.is_some() && slot.is_fit() && cost(slot) <= limit => {
            // SAFETY: the thread is gone.
            unsafe { tidy::scrub_top(&stack.layout()) };
            let mut cache = CACHE.lock();
            cache.warm_bytes += cost(slot);
            cache.warm.push_back(slot);
            if cache.warm_bytes > limit {
                drop(cache);
                shrink_to(limit);
            }
        }
        _ => unmap_stack(slot),
    }
}

/// Unmaps every cached stack. Returns whether there were any.
pub(super) fn empty() -> bool {
    shrink_to(0)
}

fn shrink_to(limit: usize) -> bool {
    let next = || CACHE.lock().remove_excess(limit);
    std::iter::from_fn(next).map(unmap_stack).count() > 0
}

fn unmap_stack(slot: OwnedSlot) {
    (slot.mapping, slot.shape) = (None, None);
    // SAFETY: the thread is gone.
    unsafe { slot.block.discard_static_tls() };
    CACHE.lock().spare.push(slot);
}

/// In the child of a fork, malloc no longer counts the cached blocks as users of its arenas.
///
/// # Safety
///
/// As for [`ForkLocal::replace`].
pub(crate) unsafe fn forget_cache() {
    // SAFETY: passed on to the caller.
    unsafe { CACHE.replace(Cache::new()) }
}
