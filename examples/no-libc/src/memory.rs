//! The functions that compiled code calls on its own, and expects a libc to have.
//!
//! The accesses are volatile, or the compiler would turn each loop into a call to the function
//! that it is in.

use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut c_void, from: *const c_void, length: usize) -> *mut c_void {
    // The bytes may be padding.
    let (target, source) = (to.cast::<MaybeUninit<u8>>(), from.cast::<MaybeUninit<u8>>());
    for i in 0..length {
        // SAFETY: the caller gives `length` bytes of each.
        unsafe { target.add(i).write_volatile(source.add(i).read_volatile()) };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut c_void, value: c_int, length: usize) -> *mut c_void {
    for i in 0..length {
        // SAFETY: the caller gives `length` bytes.
        unsafe { to.cast::<u8>().add(i).write_volatile(value as u8) };
    }
    to
}
