//! A process's anonymous memory, followed from its calls.
//!
//! Reading `/proc/PID/maps` at each clone would take time in proportion to the number of threads,
//! and shows neither where one `mmap` ends and the next begins, nor guard regions.

use rangemap::{RangeMap, RangeSet};

use crate::event::{Advice, Call, MapFlags, Op, Protection, Span};

/// The smallest page of either architecture.
pub const PAGE: u64 = 4096;

#[derive(Clone, Debug, Default)]
pub struct AddressSpace {
    mappings: RangeMap<u64, Mapping>,
    inaccessible: RangeSet<u64>,
    guard_regions: RangeSet<u64>,
    /// Whether some thread's calls were not followed, so that the rest may be out of date.
    pub has_gaps: bool,
}

/// What one `mmap` returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub span: Span,
    flags: MapFlags,
}

impl Mapping {
    pub fn is_for_stack(&self) -> bool {
        self.flags.contains(MapFlags::MAP_STACK)
    }
}

impl AddressSpace {
    /// Forgets all, since any of it may be changed unseen.
    pub fn lose_track(&mut self) {
        *self = Self { has_gaps: true, ..Self::default() };
    }

    /// Follows a call that has returned, unless it is a `munmap`.
    pub fn apply(&mut self, call: &Call) {
        let Some(span) = call.span().filter(|span| call.succeeded() && !span.is_empty()) else {
            return;
        };
        match call.op {
            Op::Map { protection, flags, .. } => {
                self.unmap(span.clone());
                if flags.contains(MapFlags::MAP_ANONYMOUS) {
                    self.mappings.insert(span.clone(), Mapping { span: span.clone(), flags });
                    self.protect(span, protection);
                }
            }
            Op::Protect(_, protection) => self.protect(span, protection),
            Op::Advise(_, Advice::MADV_GUARD_INSTALL) => self.guard_regions.insert(span),
            Op::Advise(_, Advice::MADV_GUARD_REMOVE) => self.guard_regions.remove(span),
            _ => {}
        }
    }

    pub fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        self.mappings.get(&address)
    }

    /// The parts of `span` that fault, from low to high.
    pub fn closed(&self, span: &Span) -> Vec<Span> {
        let both = self.inaccessible.overlapping(span).chain(self.guard_regions.overlapping(span));
        let clipped = both.map(|part| part.start.max(span.start)..part.end.min(span.end));
        clipped.filter(|part| !part.is_empty()).collect::<RangeSet<_>>().into_iter().collect()
    }

    fn protect(&mut self, span: Span, protection: Protection) {
        if protection.is_empty() {
            self.inaccessible.insert(span);
        } else {
            self.inaccessible.remove(span);
        }
    }

    /// Follows a `munmap` as it begins: before it returns, another thread may have the addresses.
    pub fn unmap(&mut self, span: Span) {
        // The kernel takes whole pages, and a length that was not rounded must leave no sliver.
        let Some(end) = span.end.checked_next_multiple_of(PAGE) else { return };
        let span = span.start..end;
        self.mappings.remove(span.clone());
        self.inaccessible.remove(span.clone());
        self.guard_regions.remove(span);
    }
}
