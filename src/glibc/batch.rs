//! Where control blocks lie. They are mapped many at a time, so that they cost few mappings.
//!
//! ```text
//! x86_64   | spare TLS, for dlopen | TLS | descriptor | annex |
//! aarch64                          | annex | descriptor | TLS | spare TLS, for dlopen |
//! ```
//!
//! A block's busy end is at a page's edge, so a thread of an ordinary program touches one page.
//! The annex is room in that page for the block's owner.

use std::ops::Range;

use super::layout::Layout;
use super::{ControlBlock, Glibc};
use crate::raw::stack::map_memory;
use crate::raw::{Errno, page_size};

const BATCH: usize = 512 << 10;
const ANNEX: usize = 192;

/// Blocks that no one has touched yet. They are never unmapped.
pub(crate) struct Batch {
    glibc: &'static Glibc,
    unused: Range<usize>,
}

impl Batch {
    pub(crate) fn map(glibc: &'static Glibc) -> Result<Self, Errno> {
        let (size, alignment) = (glibc.layout.block_size(), glibc.layout.block_alignment());
        let length = Self::blocks(glibc) * size;
        let start = map_memory(length + alignment - page_size())?.start.next_multiple_of(alignment);
        Ok(Self { glibc, unused: start..start + length })
    }

    /// How many blocks a batch has.
    pub(crate) fn blocks(glibc: &Glibc) -> usize {
        BATCH.div_ceil(glibc.layout.block_size())
    }

    /// Gives the next block to an owner, which lives in the block's annex.
    pub(crate) fn next<T>(
        &mut self,
        owner: impl FnOnce(ControlBlock) -> T,
    ) -> Option<&'static mut T> {
        const { assert!(size_of::<T>() <= ANNEX && align_of::<T>() <= 8) };
        let layout = &self.glibc.layout;
        if self.unused.is_empty() {
            return None;
        }
        let thread_pointer = self.unused.start + layout.thread_pointer_in_block();
        self.unused.start += layout.block_size();
        let annex = thread_pointer.wrapping_add_signed(layout.annex()) as *mut T;
        // SAFETY: the block is new, and is given out only this once. The annex is aligned, since the
        // descriptor beside it is.
        unsafe {
            annex.write(owner(ControlBlock::new(self.glibc, thread_pointer)));
            Some(&mut *annex)
        }
    }
}

impl Layout {
    pub(super) fn block_size(&self) -> usize {
        let (below, above) = self.room();
        (below + above).next_multiple_of(self.block_alignment())
    }

    fn block_alignment(&self) -> usize {
        self.alignment.max(page_size())
    }

    fn tls_lies_below(&self) -> bool {
        self.descriptor == 0
    }

    /// From the thread pointer.
    fn annex(&self) -> isize {
        if self.tls_lies_below() { self.extent.end } else { self.extent.start - ANNEX as isize }
    }

    /// The bytes that a block needs below and above its thread pointer.
    fn room(&self) -> (usize, usize) {
        let below = self.extent.start.min(self.annex()).unsigned_abs();
        let above = self.extent.end.max(self.annex() + ANNEX as isize).unsigned_abs();
        (below.next_multiple_of(self.alignment), above)
    }

    fn thread_pointer_in_block(&self) -> usize {
        let (below, above) = self.room();
        if self.tls_lies_below() {
            (self.block_size() - above) / self.alignment * self.alignment
        } else {
            below
        }
    }
}
