//! The name lookups that a thread was in when it was cancelled.
//!
//! glibc chains a thread's unfinished lookups from one of its thread-locals. If that word went on to
//! the next thread with the [leftovers](super::leftovers), that thread would use this one's resolver.

use std::ffi::c_void;
use std::mem;

use super::control_block::Resolver;
use super::layout::Layout;
use super::library::Library;
use crate::host::{Area, Refusal};
use crate::raw::arch;

type Lookup = *mut c_void;

pub(super) struct Lookups {
    end: unsafe extern "C" fn(Lookup),
    /// From the thread pointer to the head of the chain.
    head: isize,
}

impl Lookups {
    /// The head has no symbol. So we begin a lookup and end it, and see which word follows.
    pub(super) fn find(library: &Library, layout: &Layout) -> Result<Self, Refusal> {
        let offsets = ((layout.libc_tls.start + 7) & !7..layout.libc_tls.end - 7).step_by(8);
        // SAFETY: these are the functions' types, and zeroes are an unopened resolver. The words are
        // the calling thread's own.
        unsafe {
            let begin: unsafe extern "C" fn(*mut Resolver) -> Lookup =
                library.get(c"__resolv_context_get_override")?;
            let end: unsafe extern "C" fn(Lookup) = library.get(c"__resolv_context_put")?;
            let mut unopened = mem::zeroed();
            let probe = begin(&mut unopened);
            if probe.is_null() {
                return Err(Refusal("there was no memory to examine this glibc".to_owned()));
            }
            let holds_it = |&offset: &isize| word(arch::thread_pointer(), offset).read() == probe;
            // A stale word may have the same value.
            let candidates: Vec<_> = offsets.filter(holds_it).collect();
            end(probe);
            let head = candidates.into_iter().find(|offset| !holds_it(offset));
            let missing = || Refusal("this glibc's chain of name lookups was not found".to_owned());
            Ok(Self { end, head: head.ok_or_else(missing)? })
        }
    }

    /// Child: ends them all. This frees, but does not allocate.
    ///
    /// # Safety
    ///
    /// `area` is the calling thread's, which has run its destructors.
    pub(super) unsafe fn abandon(&self, area: Area) {
        let head = word(area.thread_pointer, self.head);
        // SAFETY: the word is the thread's own, and glibc ends the chain the same way, from its head.
        unsafe {
            while !head.read().is_null() {
                (self.end)(head.read());
            }
        }
    }
}

fn word(thread_pointer: usize, offset: isize) -> *const Lookup {
    thread_pointer.wrapping_add_signed(offset) as _
}
