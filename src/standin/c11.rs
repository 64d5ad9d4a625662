//! C11's forms. Inside glibc they call its own functions directly, so they need a stand-in too.
//!
//! It mirrors glibc's `sysdeps/pthread/thrd_create.c`, and the files beside it.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::null;

use libc::pthread_t;

use super::create::{Start, create};
use super::join::{pthread_detach, pthread_join};
use super::pthread::C11Routine;
use super::{next, setup};

/// Stands in for `thrd_create`.
pub unsafe fn thrd_create(id: *mut pthread_t, routine: C11Routine, argument: *mut c_void) -> c_int {
    // SAFETY: a `thrd_t` is a `pthread_t`, and the program vouches for the rest.
    unsafe {
        match setup::prepare() {
            Some(control_blocks) => {
                next::c11_code(create(control_blocks, id, null(), Start::C11(routine), argument))
            }
            None => next::thrd_create(id, routine, argument),
        }
    }
}

/// Stands in for `thrd_join`.
pub unsafe fn thrd_join(id: pthread_t, result: *mut c_int) -> c_int {
    // SAFETY: the program vouches for the thread and the pointer.
    unsafe { next::c11_join(result, |value| pthread_join(id, value)) }
}

/// Stands in for `thrd_detach`.
pub unsafe fn thrd_detach(id: pthread_t) -> c_int {
    // SAFETY: the program vouches for the thread.
    next::c11_code(unsafe { pthread_detach(id) })
}
