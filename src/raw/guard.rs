//! The two ways to make pages fault.
//!
//! The kernel's side is `mm/mprotect.c`, and `madvise_guard_install` in `mm/madvise.c`.

#![allow(unsafe_code)]

use core::ops::Range;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    __NR_madvise, __NR_mprotect, MADV_GUARD_INSTALL, MADV_GUARD_REMOVE, PROT_NONE, PROT_READ,
    PROT_WRITE,
};

use super::{Errno, syscall};

/// How a stack's zones are made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Guard {
    /// `mprotect(PROT_NONE)`. Works everywhere, and costs two of the process's mappings a stack.
    /// The first 4,096 stacks of the safe API take two more, for the guard of their signal stack.
    #[default]
    Mprotect,
    /// `madvise(MADV_GUARD_INSTALL)`, from Linux 6.13: marks in the page table, so neighbouring
    /// stacks stay one mapping. Where it does not work, `Mprotect` is used, as it is for the yellow zone
    /// of a thread that has overflowed, until that thread ends.
    Region,
}

impl Guard {
    /// Closes `pages` this way if it can be done, else by `mprotect`. Returns the way used.
    ///
    /// # Safety
    ///
    /// As for [`close`](Self::close).
    pub(crate) unsafe fn install(self, pages: Range<usize>) -> Result<Self, Errno> {
        // SAFETY: the pages are the caller's, and nothing lives in them.
        let close = |guard: Self| unsafe { guard.close(pages.clone()) }.map(|()| guard);
        // Even a kernel that has regions refuses them on locked memory.
        if self == Self::Region && guard_regions_work() && close(Self::Region).is_ok() {
            return Ok(Self::Region);
        }
        close(Self::Mprotect)
    }

    /// Makes every access to `pages` fault. Safe in a signal handler.
    ///
    /// # Safety
    ///
    /// The pages are the caller's. A region erases them, so for that nothing may live in them.
    pub(crate) unsafe fn close(self, pages: Range<usize>) -> Result<(), Errno> {
        // SAFETY: the pages are the caller's, and only a region erases them.
        unsafe { self.change(pages, PROT_NONE, MADV_GUARD_INSTALL) }
    }

    /// Undoes [`close`](Self::close). Safe in a signal handler.
    ///
    /// # Safety
    ///
    /// The pages are the caller's, and no stack is left without a closed zone.
    pub(crate) unsafe fn open(self, pages: Range<usize>) -> Result<(), Errno> {
        // SAFETY: opening the caller's own pages changes no content.
        unsafe { self.change(pages, PROT_READ | PROT_WRITE, MADV_GUARD_REMOVE) }
    }

    unsafe fn change(self, pages: Range<usize>, protection: u32, advice: u32) -> Result<(), Errno> {
        let (call, how) = match self {
            Self::Mprotect => (__NR_mprotect, protection),
            Self::Region => (__NR_madvise, advice),
        };
        // SAFETY: the caller owns the pages.
        unsafe { syscall(call, [pages.start, pages.len(), how as usize]) }.map(drop)
    }
}

/// Whether this kernel has [`Guard::Region`].
pub fn guard_regions_work() -> bool {
    const UNKNOWN: u8 = 2;
    const NONSENSE: u32 = 0x7fff;
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);

    if ANSWER.load(Relaxed) == UNKNOWN {
        // SAFETY: advice on no pages changes nothing.
        let accepts = |advice| unsafe { syscall(__NR_madvise, [0, 0, advice as usize]) }.is_ok();
        // qemu-user accepts any advice, and guards nothing.
        ANSWER.store((accepts(MADV_GUARD_INSTALL) && !accepts(NONSENSE)).into(), Relaxed);
    }
    ANSWER.load(Relaxed) == u8::from(true)
}
