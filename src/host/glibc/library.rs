//! glibc's private symbols and what it tells debuggers, however it is linked.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem;
use std::sync::atomic::AtomicU32;

#[cfg(target_feature = "crt-static")]
use super::archive::Source;
use super::control_block::Key;
#[cfg(not(target_feature = "crt-static"))]
use super::shared::Source;
use super::versions::Version;
use crate::host::refusal::{LibcRefusal, check, trusts_newer};
use crate::host::sanitizer;

pub(super) const IS_STATIC: bool = cfg!(target_feature = "crt-static");

pub(super) struct Library {
    pub(super) source: Source,
}

impl Library {
    pub(super) fn open() -> Result<(Self, Version), LibcRefusal> {
        let library = Self { source: Source::open()? };
        let version = Version::accept(&library.version()?, trusts_newer())?;
        library.source.check_namespace()?;
        sanitizer::refuse_if_present()?;
        Ok((library, version))
    }

    fn version(&self) -> Result<Cow<'static, str>, LibcRefusal> {
        // SAFETY: that is its type, and it returns a constant string.
        unsafe {
            let version: extern "C" fn() -> *const c_char = self.get(c"gnu_get_libc_version")?;
            Ok(CStr::from_ptr(version()).to_string_lossy())
        }
    }

    /// The address of `name`.
    ///
    /// # Safety
    ///
    /// `P` is a pointer or reference type that fits the symbol.
    pub(super) unsafe fn get<P: Copy>(&self, name: &CStr) -> Result<P, LibcRefusal> {
        let missing = || LibcRefusal(format!("this glibc has no {}", name.to_string_lossy()));
        // SAFETY: the caller vouches for the type.
        unsafe { self.find(name) }.ok_or_else(missing)
    }

    /// The same for a symbol that may be missing.
    ///
    /// # Safety
    ///
    /// As for [`get`](Self::get).
    pub(super) unsafe fn find<P: Copy>(&self, name: &CStr) -> Option<P> {
        const { assert!(size_of::<P>() == size_of::<usize>()) };
        let address = self.source.address(name);
        // SAFETY: the caller vouches for the type.
        (address != 0).then(|| unsafe { mem::transmute_copy(&address) })
    }

    /// The offset of a field of `bytes` bytes, from what glibc tells debuggers about it.
    pub(super) fn offset(&self, field: &CStr, bytes: usize) -> Result<usize, LibcRefusal> {
        // SAFETY: each description is three constant words.
        let &[bits, count, offset]: &[u32; 3] = unsafe { self.get(field) }?;
        check(bits as usize * count as usize == 8 * bytes, &field.to_string_lossy())?;
        Ok(offset as usize)
    }

    /// The size of a type, from the same source.
    pub(super) fn size(&self, name: &CStr) -> Result<usize, LibcRefusal> {
        // SAFETY: each size is one constant word.
        unsafe { self.get(name) }.map(|size: &u32| *size as usize)
    }
}

/// Declares the table of symbols, with each name beside its type.
macro_rules! symbols {
    ($($field:ident = $name:literal: $type:ty;)*) => {
        /// What we call and read in glibc.
        pub(super) struct Symbols {
            $(pub(super) $field: $type,)*
        }

        impl Symbols {
            pub(super) fn find(library: &Library) -> Result<Self, LibcRefusal> {
                // SAFETY: these are the types in glibc's source, in every version we accept.
                unsafe { Ok(Self { $($field: library.get($name)?,)* }) }
            }
        }
    };
}

symbols! {
    allocate_tls = c"_dl_allocate_tls": unsafe extern "C" fn(usize) -> usize;
    deallocate_tls = c"_dl_deallocate_tls": unsafe extern "C" fn(*const c_void, bool);
    initialize_tls = c"_dl_allocate_tls_init": unsafe extern "C" fn(usize, bool) -> usize;
    call_tls_destructors = c"__call_tls_dtors": unsafe extern "C-unwind" fn();
    keys = c"__pthread_keys": &'static [Key; Key::MOST];
    thread_count = c"__nptl_nthreads": &'static AtomicU32;
    enable_stdio_locks = c"_IO_enable_locks": unsafe extern "C" fn();
    init_ctype = c"__ctype_init": unsafe extern "C" fn();
    cancel = c"pthread_cancel": unsafe extern "C" fn(usize) -> c_int;
    set_cancel_state = c"pthread_setcancelstate": unsafe extern "C" fn(c_int, *mut c_int) -> c_int;
    set_jump = c"__sigsetjmp": usize;
    register_cancel = c"__pthread_register_cancel": usize;
    wait_for_lock = c"__lll_lock_wait_private": extern "C" fn(&AtomicU32);
    wake_waiter = c"__lll_lock_wake_private": extern "C" fn(&AtomicU32);
    pthread_create = c"pthread_create": unsafe extern "C" fn(
        *mut libc::pthread_t,
        *const libc::pthread_attr_t,
        extern "C" fn(*mut c_void) -> *mut c_void,
        *mut c_void,
    ) -> c_int;
}
