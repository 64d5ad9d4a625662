//! The buffers in which glibc keeps a thread's last error messages.

use std::ffi::{c_char, c_int};
use std::ptr;

use super::control_block::ControlBlock;

/// Child: frees the last messages of `dlerror`, `strsignal` and `strerror`. They could be handed
/// on, but the smallest piece can keep a heap from shrinking. A static link may have left out glibc's
/// own code for this.
///
/// # Safety
///
/// The calling thread has run its destructors. `tail` is where the control block's buffers begin.
pub(super) unsafe fn free(tail: usize) {
    const GLOBAL_LOCALE: libc::locale_t = -1isize as libc::locale_t;
    type Describe = unsafe extern "C" fn(c_int) -> *mut c_char;
    let buffers = (ControlBlock::current().0 + tail).next_multiple_of(8) as *mut *mut c_char;
    // SAFETY: the two words are in the thread's own control block, and one is freed only once its
    // function has been seen to keep a new message there.
    unsafe {
        // Messages are translated, and the thread may have freed its own locale.
        libc::uselocale(GLOBAL_LOCALE);
        // The call after the one that returns a message frees it.
        while !libc::dlerror().is_null() {}
        for (index, describe) in
            [libc::strsignal as Describe, libc::strerror].into_iter().enumerate()
        {
            let buffer = buffers.add(index);
            if !buffer.read().is_null() && describe(-1) == buffer.read() {
                libc::free(buffer.replace(ptr::null_mut()).cast());
            }
        }
    }
}
