//! Finds the libc and its private symbols at run time, so that programs do not depend on
//! `GLIBC_PRIVATE`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::{mem, slice};

use super::descriptor::Key;
use super::versions::Version;
use crate::host::refusal::{Refusal, check, trusts_newer};
use crate::host::sanitizer;
use crate::process::loader::{LOADED_ONLY, object_at};

/// libc itself and its loader: a lookup here goes past any interposer.
pub(super) struct Library(NonNull<c_void>);

impl Library {
    pub(super) fn open() -> Result<(Self, Version), Refusal> {
        let refuse = |why: &str| Err(Refusal(why.to_owned()));
        sanitizer::refuse_if_present()?;
        if cfg!(target_feature = "crt-static") {
            return refuse("glibc is linked statically");
        }
        // SAFETY: `RTLD_NOLOAD` runs no code. The handle is never closed.
        let handle = unsafe { libc::dlopen(c"libc.so.6".as_ptr(), LOADED_ONLY) };
        let Some(library) = NonNull::new(handle).map(Self) else {
            return refuse("the libc is not a dynamically linked glibc");
        };
        let version = Version::accept(&library.version()?, trusts_newer())?;
        if library.namespace()? != 0 {
            return refuse("this copy of glibc was loaded by dlmopen");
        }
        Ok((library, version))
    }

    fn version(&self) -> Result<String, Refusal> {
        // SAFETY: that is its type, and it returns a constant string.
        unsafe {
            let version: extern "C" fn() -> *const c_char = self.get(c"gnu_get_libc_version")?;
            Ok(CStr::from_ptr(version()).to_string_lossy().into_owned())
        }
    }

    fn namespace(&self) -> Result<usize, Refusal> {
        const RTLD_DI_LMID: c_int = 1;
        self.ask(RTLD_DI_LMID)
    }

    /// The calling thread's copy of libc's own thread-locals.
    pub(super) fn own_tls(&self) -> Result<Range<usize>, Refusal> {
        const RTLD_DI_TLS_DATA: c_int = 10;
        let start = self.ask(RTLD_DI_TLS_DATA)?;
        Ok(start..start + self.tls_segment()?.1.p_memsz as usize)
    }

    /// What they hold in a new thread. Past its end they are zero.
    pub(super) fn tls_image(&self) -> Result<&'static [u8], Refusal> {
        let (base, tls) = self.tls_segment()?;
        // SAFETY: the image is part of libc's constant data, and libc is never unloaded.
        Ok(unsafe { slice::from_raw_parts(base.add(tls.p_vaddr as usize), tls.p_filesz as usize) })
    }

    /// Where libc is loaded, and the program header of its thread-locals.
    ///
    /// Not by `dl_iterate_phdr`, whose lock may be held for good in the child of a fork.
    fn tls_segment(&self) -> Result<(*const u8, &'static libc::Elf64_Phdr), Refusal> {
        // SAFETY: a plain address.
        let libc = object_at(unsafe { self.get(c"gnu_get_libc_version") }?);
        let found = libc.and_then(|libc| {
            let base = libc.dli_fbase.cast_const().cast::<u8>();
            // SAFETY: libc's file is mapped from its first byte, program headers included.
            let segments: &[libc::Elf64_Phdr] = unsafe {
                let file = &*base.cast::<libc::Elf64_Ehdr>();
                slice::from_raw_parts(base.add(file.e_phoff as usize).cast(), file.e_phnum.into())
            };
            Some((base, segments.iter().find(|segment| segment.p_type == libc::PT_TLS)?))
        });
        found.ok_or_else(|| Refusal("this glibc has no thread-local storage".to_owned()))
    }

    /// A `dlinfo` request whose answer is one word.
    fn ask(&self, request: c_int) -> Result<usize, Refusal> {
        type Dlinfo = unsafe extern "C" fn(*mut c_void, c_int, *mut usize) -> c_int;
        let mut answer = 0;
        // SAFETY: that is its type, and both of our requests store one word.
        let failed =
            unsafe { self.get::<Dlinfo>(c"dlinfo")?(self.0.as_ptr(), request, &mut answer) };
        check(failed == 0, "dlinfo").map(|()| answer)
    }

    /// The address of `name`.
    ///
    /// # Safety
    ///
    /// `P` is a pointer or reference type that fits the symbol.
    pub(super) unsafe fn get<P: Copy>(&self, name: &CStr) -> Result<P, Refusal> {
        const { assert!(size_of::<P>() == size_of::<usize>()) };
        // SAFETY: the handle is open.
        let address = unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) };
        if address.is_null() {
            // SAFETY: this only takes our error away, so that the program does not find it.
            unsafe { libc::dlerror() };
            return Err(Refusal(format!("this glibc has no {}", name.to_string_lossy())));
        }
        // SAFETY: the caller vouches for the type.
        Ok(unsafe { mem::transmute_copy(&address) })
    }

    /// The offset of a field of `bytes` bytes, from what glibc tells debuggers about it.
    pub(super) fn offset(&self, field: &CStr, bytes: usize) -> Result<usize, Refusal> {
        // SAFETY: each description is three constant words.
        let &[bits, count, offset]: &[u32; 3] = unsafe { self.get(field) }?;
        check(bits as usize * count as usize == 8 * bytes, &field.to_string_lossy())?;
        Ok(offset as usize)
    }

    /// The size of a type, from the same source.
    pub(super) fn size(&self, name: &CStr) -> Result<usize, Refusal> {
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
            pub(super) fn find(library: &Library) -> Result<Self, Refusal> {
                // SAFETY: these are the types in glibc's source, in every version we accept.
                unsafe { Ok(Self { $($field: library.get($name)?,)* }) }
            }
        }
    };
}

symbols! {
    allocate_tls = c"_dl_allocate_tls": unsafe extern "C" fn(usize) -> usize;
    deallocate_tls = c"_dl_deallocate_tls": unsafe extern "C" fn(usize, bool);
    call_tls_destructors = c"__call_tls_dtors": unsafe extern "C-unwind" fn();
    keys = c"__pthread_keys": &'static [Key; Key::MOST];
    thread_count = c"__nptl_nthreads": &'static AtomicU32;
    enable_stdio_locks = c"_IO_enable_locks": unsafe extern "C" fn();
    init_ctype = c"__ctype_init": unsafe extern "C" fn();
    h_errno_location = c"__h_errno_location": unsafe extern "C" fn() -> *mut c_int;
    close_resolver = c"__res_nclose": unsafe extern "C" fn(*mut c_void);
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
