//! The stacks of threads that stayed behind at a fork.
//!
//! The child may still read what lies on them, and may join those that were not detached. glibc gives
//! any of them to the child's next thread. We wait as long as that costs the child nothing.

#![allow(unsafe_code)]

use crate::host::ControlBlocks;
use crate::native::{LeftBehind, Lent};

static DETACHED: LeftBehind = LeftBehind::new();
static JOINABLE: LeftBehind = LeftBehind::new();

/// # Safety
///
/// The caller is the thread that forked, in the child, which has no other yet.
pub(super) unsafe fn gather(control_blocks: &ControlBlocks) {
    // SAFETY: each is a thread of ours that stayed behind, and is given to us once.
    control_blocks.take_stacks_left_behind(|area| unsafe {
        let thread = Lent::of(control_blocks, area);
        if thread.is_lent() { JOINABLE.add(thread) } else { DETACHED.add(thread) }
    });
}

/// Comes before a new thread.
pub(super) fn free_detached() {
    // SAFETY: on glibc, that thread could overwrite any of them.
    unsafe { DETACHED.free() };
}

/// For when there is no room for a new thread's stack. Returns whether there may be now.
pub(super) fn free_joinable() -> bool {
    // SAFETY: as above.
    unsafe { JOINABLE.free() }
}
