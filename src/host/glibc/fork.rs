//! Our stacks in the child of a fork.
//!
//! There glibc puts the stacks of the threads that stayed behind in its cache, to reuse or unmap: see its
//! `reclaim_stacks`. That takes in ours, if they are [on its own list](super::executable). But a handle or
//! a `pthread_t` may still lead to one of those, so we take them out again.

use super::control_block::ControlBlock;
use super::probe::Glibc;
use crate::process::Generation;
use crate::process::fork::{Registration, Reset};

impl Glibc {
    pub(super) fn follow_forks(&'static self) -> &'static Self {
        static AFTER_FORK: Registration = Registration::new();
        AFTER_FORK.ensure(self);
        self
    }

    /// Takes each stack that `is_ours` out of glibc's cache.
    pub(super) fn take_back_stacks(&self, is_ours: impl Fn(ControlBlock) -> bool) {
        let fields = &self.layout.fields;
        self.threads.lock().take_from_cache(|node| {
            let control_block = ControlBlock(node as usize - fields.list.0);
            // SAFETY: a stack in the cache is mapped, and has a control block.
            is_ours(control_block).then(|| unsafe { control_block.get(fields.stack_block) }.size)
        });
    }
}

impl Reset for Glibc {
    unsafe fn reset(&self, _: Generation) {
        let (owner, not_glibcs) = self.layout.fields.user_stack;
        // SAFETY: each control block in the cache is mapped.
        self.take_back_stacks(|it| unsafe { it.get(owner) } == not_glibcs);
    }
}
