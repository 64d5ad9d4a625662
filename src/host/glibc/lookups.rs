//! The name lookups that a thread was in when it was cancelled.
//!
//! glibc chains a thread's unfinished lookups from one of its thread-locals. If that word went on to
//! the next thread with the [leftovers](super::leftovers), that thread would use this one's resolver.

use std::ffi::c_void;
use std::mem;
use std::ops::Range;

use super::control_block::Resolver;
use super::layout::Layout;
use super::library::Library;
use crate::host::{Area, Refusal};

pub(super) struct Lookups {
    /// Puts a new lookup at the head of the chain, and returns it.
    begin: unsafe extern "C" fn(*mut Resolver) -> *mut c_void,
    end: unsafe extern "C" fn(*mut c_void),
    /// libc's thread-locals, seen from the thread pointer.
    words: Range<isize>,
}

impl Lookups {
    pub(super) fn find(library: &Library, layout: &Layout) -> Result<Self, Refusal> {
        let words = (layout.libc_tls.start + 7) & !7..layout.libc_tls.end - 7;
        // SAFETY: these are their types.
        unsafe {
            let begin = library.get(c"__resolv_context_get_override")?;
            Ok(Self { begin, end: library.get(c"__resolv_context_put")?, words })
        }
    }

    /// Child: ends them all. The word has no symbol, so we begin one more and see where it is noted.
    ///
    /// # Safety
    ///
    /// `area` is the calling thread's, which has run its destructors.
    pub(super) unsafe fn abandon(&self, area: Area) {
        let at = |offset| area.thread_pointer.wrapping_add_signed(offset) as *const *mut c_void;
        // SAFETY: zeroes are an unopened resolver. Each word is the thread's own, and glibc ends the
        // chain the same way, from its head.
        unsafe {
            let mut unopened = mem::zeroed();
            let probe = (self.begin)(&mut unopened);
            if probe.is_null() {
                return;
            }
            let head = self.words.clone().step_by(8).map(at).find(|word| word.read() == probe);
            (self.end)(probe);
            while let Some(lookup) = head.map(|head| head.read()).filter(|it| !it.is_null()) {
                (self.end)(lookup);
            }
        }
    }
}
