//! Using glibc in the middle of a program's call, and leaving no trace.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::null_mut;

unsafe extern "C" {
    fn pthread_setcancelstate(new: c_int, old: *mut c_int) -> c_int;
}

/// Runs `f`, which is not cancelled, and after which `errno` is as it was.
pub(crate) fn undisturbed<T>(f: impl FnOnce() -> T) -> T {
    const DISABLE: c_int = 1;
    let mut cancel_state = 0;
    // SAFETY: both are the calling thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        pthread_setcancelstate(DISABLE, &mut cancel_state);
        let result = f();
        pthread_setcancelstate(cancel_state, null_mut());
        *libc::__errno_location() = errno;
        result
    }
}
