//! Where a thread area lies in the pages that it is given.
//!
//! ```text
//! x86_64   | spare TLS, for dlopen | TLS | control block | annex |
//! aarch64                          | annex | control block | TLS | spare TLS, for dlopen |
//! ```
//!
//! An area's busy end is at a page's edge, so a thread of an ordinary program touches one page.

use std::ops::Range;

use super::layout::Layout;
use crate::host::ANNEX;

impl Layout {
    /// With room to align the thread pointer, wherever the pages are.
    pub(super) fn area_size(&self) -> usize {
        let (below, above) = self.room();
        below + above + self.alignment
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
    pub(super) fn annex(&self) -> isize {
        if self.tls_lies_below() { self.extent.end } else { self.extent.start - ANNEX as isize }
    }

    pub(super) fn control_block_size(&self) -> usize {
        if self.tls_lies_below() { self.extent.end } else { self.extent.start }.unsigned_abs()
    }

    fn tls_lies_below(&self) -> bool {
        self.control_block == 0
    }

    /// The bytes that an area needs below and above its thread pointer.
    fn room(&self) -> (usize, usize) {
        let below = self.extent.start.min(self.annex()).unsigned_abs();
        let above = self.extent.end.max(self.annex() + ANNEX as isize).unsigned_abs();
        (below, above)
    }
}
