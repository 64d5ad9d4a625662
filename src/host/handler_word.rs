//! One word for each thread that a signal handler may read, on any thread, until its destructors are done.

#![allow(unsafe_code)]

pub(crate) use word::{get, prepare, set};

/// The first use of a thread-local may allocate, and reading a key never does. HotSpot does the same.
#[cfg(not(target_env = "musl"))]
mod word {
    use std::ffi::c_void;

    use crate::host::lazy_key::{LASTING, LazyKey};
    use crate::raw::Errno;

    static KEY: LazyKey = LazyKey::new(Some(LASTING));

    /// Does ahead what the first [`set`] would.
    pub(crate) fn prepare() -> Result<(), Errno> {
        KEY.create().map(drop)
    }

    pub(crate) fn get() -> *const c_void {
        KEY.value()
    }

    /// # Safety
    ///
    /// `value` is null, or is what the handler expects for as long as it is set.
    pub(crate) unsafe fn set(value: *const c_void) -> Result<(), Errno> {
        // SAFETY: the key's destructor does nothing.
        unsafe { KEY.set(value) }
    }
}

/// musl clears a key before other keys' destructors run, but never allocates for a thread-local.
#[cfg(target_env = "musl")]
mod word {
    use std::ffi::c_void;
    use std::sync::atomic::AtomicPtr;
    use std::sync::atomic::Ordering::SeqCst;

    use crate::raw::Errno;

    thread_local! {
        static WORD: AtomicPtr<c_void> = const { AtomicPtr::new(std::ptr::null_mut()) };
    }

    pub(crate) fn prepare() -> Result<(), Errno> {
        Ok(())
    }

    pub(crate) fn get() -> *const c_void {
        WORD.with(|word| word.load(SeqCst))
    }

    /// # Safety
    ///
    /// `value` is null, or is what the handler expects for as long as it is set.
    pub(crate) unsafe fn set(value: *const c_void) -> Result<(), Errno> {
        WORD.with(|word| word.swap(value.cast_mut(), SeqCst));
        Ok(())
    }
}
