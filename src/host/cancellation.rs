//! Keeps `pthread_cancel` out of our own calls into the libc.

#![allow(unsafe_code)]

use std::ffi::c_int;

/// Runs `f`, whose calls would otherwise act on a cancellation that the program has pending.
pub(super) fn disabled<T>(f: impl FnOnce() -> T) -> T {
    const DISABLE: c_int = 1;
    unsafe extern "C" {
        fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
    }
    let mut before = 0;
    // SAFETY: this changes only the calling thread's own state.
    unsafe { pthread_setcancelstate(DISABLE, &mut before) };
    let result = f();
    // SAFETY: it is put back as it was.
    unsafe { pthread_setcancelstate(before, &mut before) };
    result
}
