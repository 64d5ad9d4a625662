//! Who frees a thread that C code knows only by its `pthread_t`.
//!
//! Three may race for it: the thread's own end, a join or detach through us, and a detach by the libc
//! itself. Exactly one must free it. loom checks this file, with the handshake.
//!
//! It settles what `joinid` does in glibc's `nptl/pthread_detach.c`.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::raw::Handshake;
use crate::raw::futex::AtomicU32;

/// 1 while the thread is lent. Whoever swaps that for 0 has it back, and from there on the handshake
/// decides, as for any thread.
pub(crate) struct Lending(AtomicU32);

/// What is left for an ending thread to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    /// A joiner, a later detach or the libc frees it.
    Nothing,
    /// No one else will free it.
    FreeItself,
    /// The libc will free the stack, but knows nothing of the zones and the signal stack.
    UnmapTheRest,
}

impl Lending {
    pub(crate) fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    pub(crate) fn lend(&self) {
        self.0.store(1, Release);
    }

    /// True for one caller at most.
    #[must_use]
    pub(crate) fn take_back(&self) -> bool {
        self.0.swap(0, AcqRel) == 1
    }

    pub(crate) fn is_lent(&self) -> bool {
        self.0.load(Acquire) == 1
    }

    /// Child: announces ZOMBIE.
    pub(crate) fn finish(&self, handshake: &Handshake, is_detached_in_libc: bool) -> Duty {
        let is_given_up = handshake.finish();
        match is_given_up {
            _ if is_detached_in_libc && self.take_back() => Duty::FreeItself,
            true if self.is_lent() => Duty::UnmapTheRest,
            true => Duty::FreeItself,
            false => Duty::Nothing,
        }
    }
}
