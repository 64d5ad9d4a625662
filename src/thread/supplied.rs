//! A stack in memory that the caller supplies.

#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};

use linux_raw_sys::general::{__NR_madvise, __NR_munlock, MADV_KEEPONFORK, MADV_WIPEONFORK};

use super::memory::StackMemory;
use crate::native::{Failure, scrub, with_room};
use crate::raw::stack::whole_pages;
use crate::raw::{Errno, Error, Guard, StackLayout, StackSizes, Step, page_size, syscall};

/// Huge pages can only be protected whole, and a mapping does not say what its pages are. These are
/// the sizes that x86_64 and aarch64 have.
const HUGE_PAGES: [usize; 6] = [64 << 10, 2 << 20, 32 << 20, 512 << 20, 1 << 30, 16 << 30];

/// Dropping it drops the memory, so no thread may be running on it then.
pub(super) struct SuppliedStack {
    /// Not touched until the zones are open and the thread is gone. `None` once it is taken back.
    memory: Option<Box<dyn Any + Send>>,
    bytes: Range<usize>,
    closed: Range<usize>,
    /// What we were asked to lock.
    locked: Range<usize>,
}

// SAFETY: a shared reference gives no access to the memory.
unsafe impl Sync for SuppliedStack {}
// No code of the memory's runs here, but for its destructor.
impl UnwindSafe for SuppliedStack {}
impl RefUnwindSafe for SuppliedStack {}

impl SuppliedStack {
    pub(super) fn new<M: StackMemory>(memory: M) -> Box<Self> {
        // Boxed first, since the bytes may lie inside the value.
        let mut memory = Box::new(memory);
        let bytes = memory.bytes();
        let start = bytes.cast::<u8>().as_ptr() as usize;
        let bytes = start..start + bytes.len();
        Box::new(Self { memory: Some(memory), bytes, closed: 0..0, locked: 0..0 })
    }

    /// Makes zones of the memory's low end. The rest must hold the usable size in `sizes`. If it holds
    /// `area` bytes more, its top becomes the thread area: collectors look for thread-locals there.
    pub(super) fn guard(
        &mut self,
        sizes: StackSizes,
        area: usize,
        locked: bool,
    ) -> Result<StackLayout, Failure> {
        let length = self.bytes.len();
        let mut too_small_for = None;
        for page in std::iter::once(page_size()).chain(HUGE_PAGES) {
            let pages = whole_pages(self.bytes.clone(), page);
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
            let (usable, area) = (layout.usable(), area.next_multiple_of(page_size()));
            let has_room = usable.len() >= plan.usable().len() + area
                && is_private(usable.end - area..usable.end);
            let layout = layout.with_thread_area(usable.end, if has_room { area } else { 0 });
            // SAFETY: the memory is ours alone.
            unsafe { scrub(usable) };
            if locked {
                self.locked = layout.usable();
            }
            return Ok(layout);
        }
        Err(too_small_for.map_or(Step::GuardStack.failed(Errno::INVAL).into(), |plan| {
            let (needed, zones) = (plan.whole().len(), plan.zones().len());
            let why = format!(
                "{length} bytes are too few: it needs {needed} in whole pages, \
                 {zones} of them for the zones"
            );
            Failure::bad_option("stack", why)
        }))
    }

    /// One zone at a time, which shows that the yellow one can be opened by itself.
    fn close_zones(&mut self, layout: &StackLayout) -> Result<(), Errno> {
        self.open_zones()?;
        for zone in [layout.red_zone(), layout.yellow_zone()] {
            // SAFETY: the memory is ours alone.
            let closed = unsafe { Guard::Mprotect.close(zone.clone()) };
            // A call that runs out of mappings may have closed a part.
            if closed != Err(Errno::INVAL) {
                self.closed = layout.red_zone().start..zone.end;
            }
            closed?;
        }
        Ok(())
    }

    fn open_zones(&mut self) -> Result<(), Errno> {
        if !self.closed.is_empty() {
            // SAFETY: the memory is ours alone, and no thread runs on it.
            unsafe { Guard::Mprotect.open(self.closed.clone()) }?;
            self.closed = 0..0;
        }
        Ok(())
    }

    /// Undoes the lock and the zones. If that fails, the memory is not fit for its owner.
    fn restore(&mut self) -> Result<(), Errno> {
        if !self.locked.is_empty() {
            // SAFETY: unlocking changes no content.
            unsafe { syscall(__NR_munlock, [self.locked.start, self.locked.len()]) }?;
            self.locked = 0..0;
        }
        self.open_zones()
    }

    /// The memory, all of it writable again, if it is an `M`. No thread may be running on it.
    pub(super) fn take<M: StackMemory>(&mut self) -> Option<M> {
        self.restore().ok()?;
        self.memory.take_if(|memory| (**memory).is::<M>())?.downcast().ok().map(|memory| *memory)
    }
}

/// Whether the child of a fork gets a copy of `pages`. It rewrites every thread's control block, which
/// must not reach ours. The kernel takes this advice only for private memory of ordinary pages.
fn is_private(pages: Range<usize>) -> bool {
    // SAFETY: the second call undoes the first, and what the memory holds is of no account.
    let advise =
        |advice: u32| unsafe { syscall(__NR_madvise, [pages.start, pages.len(), advice as usize]) };
    advise(MADV_WIPEONFORK).and(advise(MADV_KEEPONFORK)).is_ok()
}

impl Drop for SuppliedStack {
    fn drop(&mut self) {
        // An allocator would hand the closed pages out again.
        if self.restore().is_err() {
            std::mem::forget(self.memory.take());
        }
    }
}

impl fmt::Debug for SuppliedStack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x?}", self.bytes)
    }
}
