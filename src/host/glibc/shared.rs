//! A dynamically linked glibc. Its symbols are looked up at run time, so that programs do not depend
//! on `GLIBC_PRIVATE`.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::ptr::NonNull;
use std::{mem, slice};

use crate::host::refusal::{Refusal, check};
use crate::process::loader::{LOADED_ONLY, object_at};

/// libc itself and its loader: a lookup here goes past any interposer.
pub(super) struct Source(NonNull<c_void>);

impl Source {
    pub(super) fn open() -> Result<Self, Refusal> {
        // SAFETY: `RTLD_NOLOAD` runs no code. The handle is never closed.
        let handle = unsafe { libc::dlopen(c"libc.so.6".as_ptr(), LOADED_ONLY) };
        let missing = || Refusal("the libc is not a dynamically linked glibc".to_owned());
        NonNull::new(handle).map(Self).ok_or_else(missing)
    }

    /// 0 if there is none. For a thread-local, that of the calling thread's copy.
    pub(super) fn address(&self, name: &CStr) -> usize {
        // SAFETY: both handles are open.
        let find = |handle| unsafe { libc::dlsym(handle, name.as_ptr()) };
        let mut address = find(self.0.as_ptr());
        // A malloc may make a thread inside our first `dlopen`, whose handle lacks the loader till then.
        if address.is_null() {
            address = find(libc::RTLD_DEFAULT);
        }
        if address.is_null() {
            // SAFETY: this only takes our error away, so that the program does not find it.
            unsafe { libc::dlerror() };
        }
        address as usize
    }

    pub(super) fn check_namespace(&self) -> Result<(), Refusal> {
        const RTLD_DI_LMID: c_int = 1;
        match self.ask(RTLD_DI_LMID)? {
            0 => Ok(()),
            _ => Err(Refusal("this copy of glibc was loaded by dlmopen".to_owned())),
        }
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
        let libc = object_at(self.address(c"gnu_get_libc_version"));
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
        let failed = unsafe {
            let dlinfo = mem::transmute::<usize, Option<Dlinfo>>(self.address(c"dlinfo"));
            dlinfo.map(|dlinfo| dlinfo(self.0.as_ptr(), request, &mut answer))
        };
        check(failed == Some(0), "dlinfo").map(|()| answer)
    }
}
