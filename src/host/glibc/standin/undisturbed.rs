//! Using glibc in the middle of a program's `pthread_create`, and leaving no trace.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::raw::arch;

/// From the thread pointer to the pending message of `dlerror`, or 0 if that is not known.
static DLERROR: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn pthread_setcancelstate(new: c_int, old: *mut c_int) -> c_int;
}

/// This lookup itself discards a pending message, so it is for before the program runs.
pub(crate) fn find_dlerror() {
    // SAFETY: a lookup runs no code. For a thread-local, it gives the calling thread's copy.
    unsafe {
        match libc::dlsym(libc::RTLD_DEFAULT, c"__libc_dlerror_result".as_ptr()) as usize {
            0 => while !libc::dlerror().is_null() {},
            address => DLERROR.store(address.wrapping_sub(arch::thread_pointer()), Relaxed),
        }
    }
}

/// Runs `f`, which is not cancelled, and after which `errno` and `dlerror` are as they were.
pub(crate) fn undisturbed<T>(f: impl FnOnce() -> T) -> T {
    const DISABLE: c_int = 1;
    let mut cancel_state = 0;
    // SAFETY: all three are the calling thread's own. libc's thread-locals are at the same place in
    // every thread, and the message is a pointer that is null if there is none.
    unsafe {
        let errno = *libc::__errno_location();
        pthread_setcancelstate(DISABLE, &mut cancel_state);
        let offset = Some(DLERROR.load(Relaxed)).filter(|&offset| offset != 0);
        let place = offset.map(|it| arch::thread_pointer().wrapping_add(it) as *mut *mut c_void);
        let pending = place.map(|place| (place, place.replace(null_mut())));

        let result = f();

        if let Some((place, message)) = pending {
            // The call after the one that returns a message frees it.
            while !libc::dlerror().is_null() {}
            place.write(message);
        }
        pthread_setcancelstate(cancel_state, null_mut());
        *libc::__errno_location() = errno;
        result
    }
}
