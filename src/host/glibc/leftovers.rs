//! What an ended thread owns in glibc and we cannot free. The next new thread takes it over.
//!
//! glibc frees a thread's share of a malloc arena, and its state for `getrandom`, in a function that
//! it does not export. They hang from libc's own thread-locals and from the control block's tail, so an
//! exiting thread copies both to a pool.
//!
//! The last to end is the first taken, so threads that run in turn share one arena, as pthreads do.

use std::ops::Range;
use std::slice;

use super::layout::Layout;
use crate::host::Area;
use crate::process::ForkLocal;
use crate::raw::marks::FIRST_POOL;
use crate::raw::stack::{map_memory, unmap_memory};

/// In the child of a fork, malloc no longer counts the parent's leftovers as users of its arenas.
static POOL: ForkLocal<Pool> =
    ForkLocal::new(Pool::EMPTY, |old| Pool { used: 0, ..old.unwrap_or(Pool::EMPTY) });

/// A stack of bytes. Not a `Vec`, because exiting threads fill it, and must not allocate.
struct Pool {
    memory: Range<usize>,
    used: usize,
}

impl Pool {
    const EMPTY: Self = Self { memory: 0..0, used: 0 };

    /// False if there is no memory for `bytes` more.
    fn make_room(&mut self, bytes: usize) -> bool {
        if self.used + bytes > self.memory.len() {
            let size = FIRST_POOL.max(2 * self.memory.len());
            let Ok(larger) = map_memory(size) else { return false };
            let old = std::mem::replace(&mut self.memory, larger);
            if !old.is_empty() {
                // SAFETY: both mappings are the pool's, and the old one is not used again.
                unsafe {
                    (self.memory.start as *mut u8).copy_from(old.start as *const u8, self.used);
                    unmap_memory(old);
                }
            }
        }
        true
    }

    /// Forgets the newest entry, of `size` bytes, if the pool is large and has lately seen its like.
    ///
    /// Two equal entries cannot own a buffer, and one is enough to lead to their arena. So a burst
    /// of threads leaves no more here than a few hundred would.
    fn drop_repetition(&mut self, size: usize) {
        if self.used + size > FIRST_POOL {
            // SAFETY: that much of the pool's mapping has been written.
            let bytes = unsafe { slice::from_raw_parts(self.memory.start as *const u8, self.used) };
            let mut entries = bytes.rchunks_exact(size).take(FIRST_POOL / size);
            let newest = entries.next();
            if entries.any(|entry| Some(entry) == newest) {
                self.used -= size;
            }
        }
    }
}

/// Where the leftovers lie, seen from the thread pointer.
pub(super) struct Leftovers {
    parts: [Range<isize>; 2],
    size: usize,
    /// Among them, but the next thread gets its own.
    resolver_pointer: isize,
}

impl Leftovers {
    /// From the offset `tail` on, the control block holds only such buffers and the rseq area.
    pub(super) fn new(layout: &Layout, tail: usize) -> Self {
        let [tail, end] =
            [tail, layout.control_block_size()].map(|at| layout.control_block + at as isize);
        let parts = [layout.libc_tls.clone(), tail..end];
        let size = parts.iter().map(Range::len).sum();
        POOL.lock().make_room(size);
        Self { parts, size, resolver_pointer: layout.resolver_pointer }
    }

    /// Child: copies its leftovers to the pool. Without memory for that, they leak.
    ///
    /// # Safety
    ///
    /// `area` is the calling thread's, which will not call malloc or use those buffers again.
    pub(super) unsafe fn hand_on(&self, area: Area) {
        let resolver_pointer = area.thread_pointer.wrapping_add_signed(self.resolver_pointer);
        // SAFETY: the word is in the area, and the thread has closed its resolver.
        unsafe { (resolver_pointer as *mut usize).write(0) };
        let mut pool = POOL.lock();
        if pool.make_room(self.size) {
            for (part, length) in self.parts_of(area) {
                // SAFETY: the part is inside the area, and the pool has room for all of them.
                unsafe { part.copy_to((pool.memory.start + pool.used) as *mut u8, length) };
                pool.used += length;
            }
            pool.drop_repetition(self.size);
        }
    }

    /// Creator: moves the newest leftovers, if there are any, into `area`.
    ///
    /// # Safety
    ///
    /// The area is filled in and has no thread yet. If it gets none, they are handed on again.
    pub(super) unsafe fn take_over(&self, area: Area) {
        let mut pool = POOL.lock();
        if pool.used != 0 {
            for (part, length) in self.parts_of(area).rev() {
                pool.used -= length;
                // SAFETY: the part is inside the area, and `hand_on` stored these bytes for it.
                unsafe { part.copy_from((pool.memory.start + pool.used) as *const u8, length) };
            }
        }
    }

    fn parts_of(&self, area: Area) -> impl DoubleEndedIterator<Item = (*mut u8, usize)> {
        let at = move |offset| area.thread_pointer.wrapping_add_signed(offset) as *mut u8;
        self.parts.iter().map(move |part| (at(part.start), part.len()))
    }
}
