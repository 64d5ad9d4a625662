//! What becomes of the things that glibc keeps for a thread: its malloc cache and arena, and its buffers.

use super::control_block::ControlBlock;
use super::layout::Layout;
use super::leftovers::Leftovers;
use super::library::{IS_STATIC, Library};
use super::lookups::Lookups;
use super::malloc_cache::MallocCache;
use crate::host::{Area, Refusal};

pub(super) enum Remains {
    /// `libc.so.6` hides the function that frees them. We free what we can, and hand on the rest.
    HandedOn { malloc_cache: Option<MallocCache>, lookups: Lookups, leftovers: Leftovers },
    /// A static link reaches that function, and the one that 2.41 added for `getrandom`.
    Freed { free: unsafe extern "C" fn(), free_random: Option<unsafe extern "C" fn(usize)> },
}

impl Remains {
    /// `tail` is as for [`Leftovers::new`].
    pub(super) fn find(library: &Library, layout: &Layout, tail: usize) -> Result<Self, Refusal> {
        if !IS_STATIC {
            let malloc_cache = MallocCache::find(library);
            let (lookups, leftovers) =
                (Lookups::find(library, layout)?, Leftovers::new(layout, tail));
            return Ok(Self::HandedOn { malloc_cache, lookups, leftovers });
        }
        // SAFETY: these are their types.
        unsafe {
            let free = library.get(c"__libc_thread_freeres")?;
            Ok(Self::Freed { free, free_random: library.get(c"__getrandom_vdso_release").ok() })
        }
    }

    pub(super) fn leftovers(&self) -> Option<&Leftovers> {
        match self {
            Self::HandedOn { leftovers, .. } => Some(leftovers),
            Self::Freed { .. } => None,
        }
    }

    /// Child: ends the calls that a cancellation or a `pthread_exit` has cut short.
    ///
    /// # Safety
    ///
    /// `area` is the calling thread's, which has run its destructors.
    pub(super) unsafe fn abandon_calls(&self, area: Area) {
        if let Self::HandedOn { lookups, .. } = self {
            // SAFETY: it asks just that.
            unsafe { lookups.abandon(area) };
        }
    }

    /// Child: ends its use of malloc.
    ///
    /// # Safety
    ///
    /// The calling thread blocks signals, and will not call malloc again.
    pub(super) unsafe fn free(&self) {
        // SAFETY: each of these asks just that, and glibc's own threads end with the same two calls.
        unsafe {
            match self {
                Self::HandedOn { malloc_cache, .. } => {
                    malloc_cache.iter().for_each(|cache| cache.release());
                }
                Self::Freed { free, free_random } => {
                    free();
                    free_random.iter().for_each(|free| free(ControlBlock::current().0));
                }
            }
        }
    }
}
