//! A stack in memory that the caller supplies.

use std::ops::Range;

use memmap2::MmapMut;

use crate::native::{Failure, scrub, with_room};
use crate::raw::stack::whole_pages;
use crate::raw::{Errno, Error, Guard, StackLayout, StackSizes, Step, page_size};

/// Huge pages can only be protected whole, and a mapping does not say what its pages are. These are
/// the sizes that x86_64 and aarch64 have.
const HUGE_PAGES: [usize; 6] = [64 << 10, 2 << 20, 32 << 20, 512 << 20, 1 << 30, 16 << 30];

#[derive(Debug)]
pub(super) struct SuppliedStack {
    /// Its bytes are not touched through this until the zones are open and the thread is gone.
    memory: MmapMut,
    closed: Range<usize>,
    /// Whether we were asked to lock it.
    locked: bool,
}

impl SuppliedStack {
    pub(super) fn new(memory: MmapMut) -> Self {
        Self { memory, closed: 0..0, locked: false }
    }

    /// Makes zones of the memory's low end. The rest must hold the usable size in `sizes`.
    pub(super) fn guard(
        &mut self,
        sizes: StackSizes,
        locked: bool,
    ) -> Result<StackLayout, Failure> {
        self.locked = locked;
        let (start, length) = (self.memory.as_mut_ptr() as usize, self.memory.len());
        let mut too_small_for = None;
        for page in std::iter::once(page_size()).chain(HUGE_PAGES) {
            let pages = whole_pages(start..start + length, page);
            let Some(plan) = sizes.lay_out(page) else { break };
            let Some(layout) = plan.within(pages, plan.usable().len()) else {
                too_small_for = Some(plan);
                break;
            };
            match with_room(|| {
                self.close_zones(&layout).map_err(|errno| Step::GuardStack.failed(errno))
            }) {
                Err(Error { errno: Errno::INVAL, .. }) => continue,
                closed => closed?,
            }
            // SAFETY: we own the mapping.
            unsafe { scrub(layout.usable()) };
            return Ok(layout);
        }
        Err(too_small_for.map_or(Step::GuardStack.failed(Errno::INVAL).into(), |plan| {
            let (needed, zones) = (plan.whole().len(), plan.zones().len());
            let why = format!(
                "{length} bytes are too few: it needs {needed}, {zones} of them for the zones"
            );
            Failure::bad_option("stack", why)
        }))
    }

    /// One zone at a time, which shows that the yellow one can be opened by itself.
    fn close_zones(&mut self, layout: &StackLayout) -> Result<(), Errno> {
        self.open_zones()?;
        for zone in [layout.red_zone(), layout.yellow_zone()] {
            // SAFETY: we own the mapping, and nothing borrows from it.
            unsafe { Guard::Mprotect.close(zone.clone()) }?;
            self.closed = layout.red_zone().start..zone.end;
        }
        Ok(())
    }

    fn open_zones(&mut self) -> Result<(), Errno> {
        if !self.closed.is_empty() {
            // SAFETY: we own the mapping, and no thread runs on it.
            unsafe { Guard::Mprotect.open(self.closed.clone()) }?;
            self.closed = 0..0;
        }
        Ok(())
    }

    /// The memory, all of it writable again. No thread may be running on it.
    pub(super) fn into_memory(mut self) -> Option<MmapMut> {
        if self.locked {
            self.memory.unlock().ok()?;
        }
        self.open_zones().ok().map(|()| self.memory)
    }
}
