//! What the creator asks of a thread, like a `pthread_attr_t`.

use crate::raw::{CloneFlags, Guard, SignalSet, StackLayout, StackSizes};

/// The least stack that a thread of the safe API gets.
pub(crate) const LEAST_STACK: usize = 16 << 10;

pub(crate) struct Attributes {
    pub(crate) stack: StackSource,
    pub(crate) residence: Residence,
    /// [`CloneFlags::USABLE`], or less what the thread is to have of its own.
    pub(crate) flags: CloneFlags,
    /// `None` for the creator's.
    pub(crate) signal_mask: Option<SignalSet>,
}

/// Where a thread's stack comes from.
#[derive(Clone, Copy)]
pub(crate) enum StackSource {
    /// We map it, or take it from the cache.
    Mapped(Shape),
    /// The same, but mapped and laid out just as `pthread_create` does it.
    #[cfg(stand_in)]
    LikeLibcs(PthreadStack),
    /// The caller has mapped and guarded `layout`. We map a signal stack of this many bytes, and a
    /// thread area if `layout` has none. If that leaves nothing to map, we touch the caller's memory
    /// no longer than the thread does.
    Supplied { layout: StackLayout, signal_stack: usize },
}

/// A guard, and above it `size` bytes, of which the top `area` bytes are the thread area.
#[cfg(stand_in)]
#[derive(Clone, Copy)]
pub(crate) struct PthreadStack {
    pub(crate) guard_size: usize,
    pub(crate) guard: Guard,
    pub(crate) size: usize,
    pub(crate) area: usize,
    pub(crate) upkeep: Upkeep,
}

/// What an exiting thread does to its stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Upkeep {
    /// Nothing, and the stack is not cached.
    None,
    /// It gives back the memory of all but the top, as a pthread does.
    #[cfg_attr(not(stand_in), allow(dead_code))]
    Trim,
    /// It also leaves the stack all open and all zero, so that the next thread's depth can be measured.
    Clean,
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
