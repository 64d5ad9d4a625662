//! What the creator asks of a thread, like a `pthread_attr_t`.

use super::schedule::Schedule;
use crate::raw::{CloneFlags, Guard, SignalSet, StackLayout, StackSizes};

/// The least stack that a thread of the safe API gets.
pub(crate) const LEAST_STACK: usize = 16 << 10;

pub(crate) struct Attributes<'a> {
    pub(crate) stack: StackSource,
    pub(crate) residence: Residence,
    /// [`CloneFlags::USABLE`], or less what the thread is to have of its own.
    pub(crate) flags: CloneFlags,
    pub(crate) schedule: &'a Schedule,
    /// `None` for the creator's.
    pub(crate) signal_mask: Option<SignalSet>,
}

/// Where a thread's stack comes from.
#[derive(Clone, Copy)]
pub(crate) enum StackSource {
    /// We map it, or take it from the cache.
    Mapped(Shape),
    /// The caller has mapped and guarded `layout`. We map the thread area, and a signal stack of
    /// this many bytes.
    Supplied { layout: StackLayout, signal_stack: usize },
}

/// What a cached stack must match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) sizes: StackSizes,
    pub(crate) guard: Guard,
}

/// When the stack's pages come into memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Residence {
    /// As the thread touches them.
    OnDemand,
    /// Before it starts.
    Prefaulted,
    /// Before it starts, and they cannot be swapped out.
    Locked,
}
