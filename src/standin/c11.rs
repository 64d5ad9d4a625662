//! C11's forms. Inside glibc they call its own functions directly, so they need a stand-in too.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

use libc::pthread_t;

use super::create::{Start, create};
use super::join::{pthread_detach, pthread_join};
use super::pthread::C11Routine;
use super::{next, setup};

const SUCCESS: c_int = 0;
const ERROR: c_int = 2;
const NO_MEMORY: c_int = 3;

/// Stands in for `thrd_create`.
pub unsafe fn thrd_create(id: *mut pthread_t, routine: C11Routine, argument: *mut c_void) -> c_int {
    // SAFETY: a `thrd_t` is a `pthread_t`, and the program vouches for the rest.
    unsafe {
        match setup::prepare() {
            Some(control_blocks) => {
                code(create(control_blocks, id, null(), Start::C11(routine), argument))
            }
            None => next::thrd_create(id, routine, argument),
        }
    }
}

/// Stands in for `thrd_join`.
pub unsafe fn thrd_join(id: pthread_t, result: *mut c_int) -> c_int {
    let mut value = null_mut();
    // SAFETY: the program vouches for the thread and the pointer.
    unsafe {
        let error = pthread_join(id, &mut value);
        if error == 0 && !result.is_null() {
            result.write(value as usize as c_int);
        }
        code(error)
    }
}

/// Stands in for `thrd_detach`.
pub unsafe fn thrd_detach(id: pthread_t) -> c_int {
    // SAFETY: the program vouches for the thread.
    code(unsafe { pthread_detach(id) })
}

fn code(error: c_int) -> c_int {
    match error {
        0 => SUCCESS,
        libc::ENOMEM => NO_MEMORY,
        _ => ERROR,
    }
}
