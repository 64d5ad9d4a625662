//! Where a thread area lies in the memory that it is given.
//!
//! ```text
//! x86_64   | spare TLS, for dlopen | TLS | control block, with the record in it |
//! aarch64                        | record | control block | TLS | spare TLS, for dlopen |
//! ```
//!
//! So the record takes nothing from the stack that a pthread would have had. Given whole pages, an area
//! has its busy end at a page's edge, and a thread of an ordinary program touches one page.
//!
//! It mirrors the arithmetic of `allocate_stack` in glibc's `nptl/allocatestack.c`.

use std::ops::Range;

use super::control_block::header;
use super::layout::Layout;
use crate::host::RECORD_SIZE;

impl Layout {
    /// With room to align the thread pointer, wherever the pages are.
    pub(super) fn area_size(&self) -> usize {
        let (below, above) = self.room();
        below + above + self.alignment
    }

    /// The bytes of an area that is pushed up against `top`, as glibc's is on a stack. Only the place of
    /// `top` within its page counts.
    #[cfg(stand_in)]
    pub(super) fn area_size_below(&self, top: usize) -> usize {
        let (below, above) = self.room();
        match self.alignment <= crate::raw::page_size() {
            true => below + above + top.wrapping_sub(above) % self.alignment,
            false => self.area_size(),
        }
    }

    pub(super) fn thread_pointer_in(&self, memory: Range<usize>) -> usize {
        let (below, above) = self.room();
        if self.tls_lies_below() {
            (memory.end - above) & !(self.alignment - 1)
        } else {
            (memory.start + below).next_multiple_of(self.alignment)
        }
    }

    /// From the thread pointer.
    pub(super) fn record_place(&self) -> isize {
        header::RECORD_AT.map_or(self.extent.start - RECORD_SIZE as isize, |at| at as isize)
    }

    pub(super) fn control_block_size(&self) -> usize {
        if self.tls_lies_below() { self.extent.end } else { self.extent.start }.unsigned_abs()
    }

    fn tls_lies_below(&self) -> bool {
        self.control_block == 0
    }

    /// The bytes that an area needs below and above its thread pointer.
    fn room(&self) -> (usize, usize) {
        (self.extent.start.min(self.record_place()).unsigned_abs(), self.extent.end.unsigned_abs())
    }
}
