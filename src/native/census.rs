//! How many stacks are mapped, cached ones included.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static MAPPED: AtomicUsize = AtomicUsize::new(0);

/// Counts one stack until it is dropped.
pub(super) struct Counted(());

impl Counted {
    /// Also returns how many others there are.
    pub(super) fn new() -> (Self, usize) {
        (Self(()), MAPPED.fetch_add(1, Relaxed))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        MAPPED.fetch_sub(1, Relaxed);
    }
}
