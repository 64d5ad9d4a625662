//! Finds the [`Library`] in a statically linked musl, where the linker reaches it by name.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicU32;

use super::layout::{Globals, Library};
use crate::host::LibcRefusal;

impl Library {
    pub(super) fn find() -> Result<Self, LibcRefusal> {
        unsafe extern "C" {
            static __libc_version: c_char;
            static __libc: Globals;
            static __thread_list_lock: AtomicU32;
        }
        // SAFETY: these are their types, and the version is a constant string.
        unsafe {
            let version = CStr::from_ptr(&raw const __libc_version);
            let version = version.to_string_lossy().into_owned();
            Ok(Self { version, globals: &__libc, list_lock: &__thread_list_lock })
        }
    }
}
