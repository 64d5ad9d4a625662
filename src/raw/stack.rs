//! A stack from `mmap`.
//!
//! Freeing one's own stack mirrors `__unmapself` in musl's `src/thread`.

#![allow(unsafe_code)]

use core::ffi::c_void;
use core::mem;
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::__NR_set_tid_address;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::{
    Errno, Error, Guard, SignalSet, StackLayout, StackSizes, Step, arch, guard_regions_work,
    syscall,
};

/// The size of a page: 4 KiB on x86_64, and 4, 16 or 64 KiB on aarch64.
#[inline]
pub fn page_size() -> usize {
    // With a libc, rustix asks `sysconf` each time.
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    if SIZE.load(Relaxed) == 0 {
        SIZE.store(rustix::param::page_size(), Relaxed);
    }
    SIZE.load(Relaxed)
}

/// The whole pages that lie inside `bytes`.
pub(crate) fn whole_pages(bytes: Range<usize>, page: usize) -> Range<usize> {
    bytes.start.next_multiple_of(page)..bytes.end / page * page
}

/// A mapped stack with its zones closed. Dropping it unmaps it.
#[derive(Debug)]
pub struct Stack {
    layout: StackLayout,
}

impl Stack {
    /// Maps a stack and closes its zones. No page is touched, so it takes no memory yet.
    pub fn map(sizes: StackSizes, guard: Guard) -> Result<Self, Error> {
        let mut stack = Self::map_unguarded(sizes)?;
        stack.close_zones(guard)?;
        // A region, if the kernel has them, saves two mappings.
        stack.guard_signal_stack(Guard::Region)?;
        Ok(stack)
    }

    /// The `mmap` alone. No thread may run on the stack until both guarding steps are done.
    pub(crate) fn map_unguarded(sizes: StackSizes) -> Result<Self, Error> {
        let too_large = "the stack and its zones together are larger than the address space";
        let plan = sizes.lay_out(page_size()).ok_or(Step::CheckOptions.breaks(too_large))?;
        let memory =
            map_memory(plan.whole().len()).map_err(|errno| Step::MapStack.failed(errno))?;
        Ok(Self { layout: plan.at(memory.start, Guard::Mprotect) })
    }

    /// Maps a stack with the very calls of `pthread_create`, since a sandbox may allow no others.
    #[cfg(stand_in)]
    pub(crate) fn map_like_libc(sizes: StackSizes, guard: Guard) -> Result<Self, Error> {
        let plan = sizes.lay_out(page_size()).ok_or(Step::MapStack.failed(Errno::NOMEM))?;
        // Mapped closed and then opened, a guard counts against no limit on memory, however large it is.
        let is_open = guard == Guard::Region || plan.zones().is_empty();
        let protection =
            if is_open { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::empty() };
        let flags = MapFlags::PRIVATE | MapFlags::STACK;
        // SAFETY: the kernel picks an address that nothing uses.
        let start = unsafe { mm::mmap_anonymous(null_mut(), plan.whole().len(), protection, flags) }
            .map_err(|errno| Step::MapStack.failed(Errno::from_code(errno.raw_os_error())))?
            as usize;
        let mut stack = Self { layout: plan.at(start, Guard::Mprotect) };
        let (zones, usable) = (stack.layout.zones(), stack.layout.usable());
        // SAFETY: the mapping is ours, and nothing lives in it yet.
        unsafe {
            if !is_open {
                Guard::Mprotect.open(usable).map_err(|errno| Step::MapStack.failed(errno))?;
            } else if !zones.is_empty() {
                match Guard::Region.close(zones) {
                    Ok(()) => stack.layout = plan.at(start, Guard::Region),
                    Err(_) => stack.close_zones(Guard::Mprotect)?,
                }
            }
        }
        Ok(stack)
    }

    /// Makes the red and the yellow zone fault.
    pub(crate) fn close_zones(&mut self, guard: Guard) -> Result<(), Error> {
        if self.layout.zones().is_empty() {
            return Ok(());
        }
        // SAFETY: the mapping is ours, and nothing lives in the zones.
        let used = unsafe { guard.install(self.layout.zones()) }
            .map_err(|errno| Step::GuardStack.failed(errno))?;
        self.layout = self.layout.at(self.layout.whole().start, used);
        Ok(())
    }

    /// Makes the page below the signal stack fault, if there is one.
    pub(crate) fn guard_signal_stack(&mut self, guard: Guard) -> Result<(), Error> {
        if !self.layout.signal_guard().is_empty() {
            // SAFETY: the mapping is ours, and nothing lives in that page.
            unsafe { guard.install(self.layout.signal_guard()) }
                .map_err(|errno| Step::GuardStack.failed(errno))?;
        }
        Ok(())
    }

    /// Where the parts lie.
    pub const fn layout(&self) -> StackLayout {
        self.layout
    }

    /// Unmaps the stack that the calling thread stands on, and exits that thread.
    ///
    /// # Safety
    ///
    /// The caller is a bare thread, and nothing else refers to anything on the stack.
    pub unsafe fn unmap_and_exit(self) -> ! {
        let memory = self.layout.whole();
        mem::forget(self);
        // A signal would need a stack.
        let _ = SignalSet::ALL.block();
        // SAFETY: no one else uses the memory. Without the first call the kernel would clear the
        // tid word at exit, in memory that by then may be someone else's.
        unsafe {
            let _ = syscall(__NR_set_tid_address, [0]);
            arch::unmap_and_exit(memory.start, memory.len())
        }
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whoever ran a thread on it promised to outwait it.
        unsafe { unmap_memory(self.layout.whole()) }
    }
}

/// Maps zeroed memory that is paid for page by page, as it is touched.
fn map_memory(length: usize) -> Result<Range<usize>, Errno> {
    let flags = MapFlags::PRIVATE | MapFlags::STACK | MapFlags::NORESERVE;
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks an address that nothing uses.
    let start = unsafe { mm::mmap_anonymous(null_mut(), length, protection, flags) }
        .map_err(|errno| Errno::from_code(errno.raw_os_error()))?;
    // One touch of a huge page costs 2 MiB. `MAP_STACK` rules them out from Linux 6.7, which any
    // kernel with guard regions is past.
    if !guard_regions_work() {
        // SAFETY: the advice changes no content. A kernel without huge pages refuses it.
        let _ = unsafe { mm::madvise(start, length, Advice::LinuxNoHugepage) };
    }
    Ok(start as usize..start as usize + length)
}

/// # Safety
///
/// `memory` is all or a part of a [`Stack`], and is not used again.
pub(crate) unsafe fn unmap_memory(memory: Range<usize>) {
    // SAFETY: nothing refers to it. The call fails only at the limit on mappings, and then it leaks.
    let _ = unsafe { mm::munmap(memory.start as *mut c_void, memory.len()) };
}
