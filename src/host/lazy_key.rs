//! A pthread key that is made on first use. It works with any libc, and takes nothing from the heap.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::raw::Errno;

/// A destructor that does nothing. The exit of our threads leaves the value of such a key in place,
/// where a libc would clear it, so that it outlasts all other keys' destructors.
#[cfg(not(target_env = "musl"))]
pub(super) static LASTING: unsafe extern "C" fn(*mut c_void) = {
    extern "C" fn lasting(value: *mut c_void) {
        // Unlike an empty function, this is not merged with the program's.
        std::hint::black_box((value, &LASTING));
    }
    lasting
};

/// No libc has that many keys.
const UNMADE: libc::pthread_key_t = libc::pthread_key_t::MAX;

pub(crate) struct LazyKey {
    key: AtomicU32,
    destructor: Option<unsafe extern "C" fn(*mut c_void)>,
}

impl LazyKey {
    pub(crate) const fn new(destructor: Option<unsafe extern "C" fn(*mut c_void)>) -> Self {
        Self { key: AtomicU32::new(UNMADE), destructor }
    }

    fn get(&self) -> Option<libc::pthread_key_t> {
        Some(self.key.load(Acquire)).filter(|&key| key != UNMADE)
    }

    /// Makes the key, unless that has been done.
    pub(crate) fn create(&self) -> Result<libc::pthread_key_t, Errno> {
        loop {
            if let Some(key) = self.get() {
                return Ok(key);
            }
            let mut key = 0;
            // SAFETY: whoever sets a value vouches for the destructor.
            succeeded(unsafe { libc::pthread_key_create(&mut key, self.destructor) })?;
            // The loser of a race gives its key back, since musl has only 128.
            if self.key.compare_exchange(UNMADE, key, AcqRel, Acquire).is_err() {
                // SAFETY: no one else has seen it.
                unsafe { libc::pthread_key_delete(key) };
            }
        }
    }

    /// The calling thread's value, or null. Safe in a signal handler.
    pub(crate) fn value(&self) -> *mut c_void {
        // SAFETY: the key is never deleted.
        self.get().map_or(ptr::null_mut(), |key| unsafe { libc::pthread_getspecific(key) })
    }

    /// # Safety
    ///
    /// The destructor may be called with `value` when the thread exits.
    pub(crate) unsafe fn set(&self, value: *const c_void) -> Result<(), Errno> {
        // SAFETY: the key exists, and the caller vouches for what its destructor gets.
        succeeded(unsafe { libc::pthread_setspecific(self.create()?, value) })
    }
}

fn succeeded(code: i32) -> Result<(), Errno> {
    if code == 0 { Ok(()) } else { Err(Errno::from_code(code)) }
}
