//! The futex by which a `setuid` waits for a thread that is listed, but is still being cloned, and
//! by which an exiting thread waits for a `setuid`.
//!
//! The other side is glibc's `nptl/nptl_setxid.c`.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::probe::Glibc;
use crate::host::Area;
use crate::raw::futex::{self, Kind};

const CLONING: u32 = -1i32 as u32;
const CLONING_AND_AWAITED: u32 = -2i32 as u32;

impl Glibc {
    /// Creator, under the lock of the list of threads.
    ///
    /// # Safety
    ///
    /// The area is mapped.
    pub(super) unsafe fn hold_off_setuid(&self, area: Area) {
        // SAFETY: the word is used only within this call.
        unsafe { self.word(area, self.layout.fields.setxid_futex) }.store(CLONING, Relaxed);
    }

    /// Child, or the creator if there is none. Not always the creator, since the child may fork first.
    ///
    /// # Safety
    ///
    /// The area is mapped.
    pub(super) unsafe fn admit_setuid(&self, area: Area) {
        // SAFETY: the word is used only within this call.
        let word = unsafe { self.word(area, self.layout.fields.setxid_futex) };
        if word.swap(0, Release) == CLONING_AND_AWAITED {
            futex::wake_all(word, Kind::Private);
        }
    }

    /// Child: a `setuid` that has picked the thread waits for its answer, so it must stay to give that.
    ///
    /// # Safety
    ///
    /// The area is the calling thread's, which is marked as exiting, so that no later one picks it.
    pub(super) unsafe fn answer_setuid(&self, area: Area) {
        const PICKED: u32 = 1 << 6;
        let fields = &self.layout.fields;
        // SAFETY: the area outlives the thread.
        let [state, word] =
            [fields.cancel_handling, fields.setxid_futex].map(|it| unsafe { self.word(area, it) });
        while state.load(Acquire) & PICKED != 0 {
            futex::wait(word, 0, Kind::Private, None);
        }
    }
}
