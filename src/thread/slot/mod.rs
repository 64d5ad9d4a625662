//! A slot: the stack and control block that one thread after another runs on.
//!
//! A slot has one owner at a time: the [`cache`], a creator's [`Lease`], a join handle, or, once
//! the handle is dropped, the thread's [`Tenancy`].

mod cache;
mod supplied;
mod tidy;

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use memmap2::MmapMut;

pub(super) use cache::forget_cache;
pub use cache::{cache_limit, set_cache_limit};
pub(super) use supplied::SuppliedStack;
pub(super) use tidy::{lowest_used, tidy_own_stack};

use super::error::SpawnError;
use super::identity::{Inner, Thread};
use crate::glibc::{ControlBlock, Glibc, Listed};
use crate::overflow::SignalStack;
use crate::raw::{Errno, Error, Guard, JoinWord, Stack, StackLayout, StackSizes, Step};

/// The stack that a thread is to have.
pub(super) struct StackPlan {
    pub(super) shape: Shape,
    pub(super) prefault: bool,
    pub(super) lock: bool,
}

/// What a cached stack must match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) sizes: StackSizes,
    pub(super) guard: Guard,
}

/// Slots are never freed, so an owner that drops one only leaks it.
pub(super) type OwnedSlot = &'static mut Slot;

pub(super) struct Slot {
    block: ControlBlock,
    /// The stack; or, beside a supplied one, only the signal stack.
    mapping: Option<Stack>,
    /// `None` if the mapping is not to be cached.
    shape: Option<Shape>,
    pub(super) supplied: Option<SuppliedStack>,
    /// Keeps the thread's shared state alive past its last instruction, so it need free nothing.
    /// It stays until the next tenant replaces it.
    tenant: Option<Thread>,
}

impl Slot {
    pub(super) fn join_word(&self) -> &JoinWord {
        self.block.join_word()
    }

    /// The slot of a thread that is gone, if that left by the door. One that was killed, or made
    /// the exit call itself, is still on glibc's list and its stack was not unwound: we leak those.
    fn vacated(&'static mut self) -> Option<OwnedSlot> {
        (!self.block.is_listed()).then_some(self)
    }

    /// Whether the last thread left the stack as the cache needs it.
    fn is_fit(&self) -> bool {
        self.tenant.as_ref().is_some_and(|it| it.inner().tenancy.stack_is_reusable.load(Relaxed))
    }
}

/// A slot that has no thread yet. Dropped, it goes back to the cache.
pub(super) struct Lease {
    slot: Option<OwnedSlot>,
    layout: StackLayout,
    signal_stack: SignalStack,
}

impl Lease {
    /// Takes a slot from the cache, or makes one: map stack, guard stack.
    pub(super) fn take(
        glibc: &'static Glibc,
        plan: &StackPlan,
        supplied: Option<&mut SuppliedStack>,
    ) -> Result<Self, SpawnError> {
        // Even with no use for them: a dead thread's stack may be locked, and count against a limit.
        cache::reap();
        let cached = supplied.is_none() && !plan.prefault && !plan.lock;
        let supplied = supplied.map(|stack| stack.guard(plan)).transpose()?;
        let slot = match cached.then(|| cache::take_warm(plan.shape)).flatten() {
            Some(slot) => slot,
            None => {
                let mapping =
                    if supplied.is_some() { SignalStack::map()? } else { map(plan.shape)? };
                let slot = cache::take_spare(glibc)?;
                (slot.mapping, slot.shape) = (Some(mapping), cached.then_some(plan.shape));
                slot
            }
        };
        let mapping = slot.mapping.as_ref().expect("a warm slot has a stack").layout();
        let (layout, signal_stack) = (supplied.unwrap_or(mapping), SignalStack::of(&mapping));
        let lease = Self { slot: Some(slot), layout, signal_stack };
        // SAFETY: the stack is ours, and no thread runs on it.
        unsafe { tidy::make_resident(&layout, plan) }?;
        Ok(lease)
    }

    pub(super) fn layout(&self) -> StackLayout {
        self.layout
    }

    pub(super) fn signal_stack(&self) -> SignalStack {
        self.signal_stack
    }

    /// Makes the slot `thread`'s, and tells glibc of it.
    pub(super) fn build_control_block(&mut self, thread: &Thread) -> Result<Listed<'_>, Error> {
        let slot = self.slot.as_mut().expect("only `into_slot` and `drop` take it");
        thread.inner().tenancy.stack_is_reusable.store(slot.shape.is_some(), Relaxed);
        slot.tenant = Some(thread.clone());
        // SAFETY: the cache hands out a slot only once its last thread is gone.
        unsafe { slot.block.build(&self.layout) }
            .map_err(|errno| Step::BuildControlBlock.failed(errno))
    }

    pub(super) fn into_slot(mut self) -> OwnedSlot {
        self.slot.take().expect("only `into_slot` and `drop` take it")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            // A limit was hit, most likely: give the memory back.
            slot.shape = None;
            release(slot);
        }
    }
}

fn map(shape: Shape) -> Result<Stack, SpawnError> {
    let sizes = SignalStack::added_to(shape.sizes);
    let mapped = match Stack::map(sizes, shape.guard) {
        // Cached stacks of other shapes count against the same limits.
        Err(error) if error.errno == Errno::NOMEM && cache::empty() => {
            Stack::map(sizes, shape.guard)
        }
        mapped => mapped,
    };
    mapped.map_err(|error| SpawnError::mapping(error, sizes))
}

/// Takes back a slot whose thread is gone, or never was. Returns a supplied stack.
pub(super) fn release(slot: OwnedSlot) -> Option<MmapMut> {
    let slot = slot.vacated()?;
    // SAFETY: no thread runs on it.
    unsafe { slot.block.free_dynamic_tls() };
    let supplied = slot.supplied.take();
    cache::recycle(slot);
    supplied?.into_memory()
}

/// A thread's own part of its slot.
#[derive(Default)]
pub(super) struct Tenancy {
    /// The slot of a detached thread. The handshake orders its one store and its one swap.
    orphan: AtomicPtr<Slot>,
    /// Whether the stack will be fit for the cache. The join word orders it.
    stack_is_reusable: AtomicBool,
}

impl Tenancy {
    /// In the child of a fork, whose cache knows nothing of this slot.
    pub(super) fn abandon(&self) {
        self.orphan.store(ptr::null_mut(), Relaxed);
        self.stack_is_reusable.store(false, Relaxed);
    }
}

/// Detaches `thread`. Whoever is second, we or the exiting thread, retires its slot.
pub(super) fn orphan(slot: OwnedSlot, thread: &Inner) {
    thread.tenancy.orphan.store(slot, Relaxed);
    if thread.handshake.detach() {
        retire_orphan(thread);
    }
}

pub(super) fn retire_orphan(thread: &Inner) {
    let slot = thread.tenancy.orphan.swap(ptr::null_mut(), Relaxed);
    // SAFETY: `orphan` gave the slot up, and the swap gives it out once.
    if let Some(slot) = unsafe { slot.as_mut() } {
        cache::retire(slot);
    }
}
