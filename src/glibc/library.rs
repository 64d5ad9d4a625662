//! Finds the libc and its private symbols at run time, so that programs do not depend on
//! `GLIBC_PRIVATE`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::{env, mem, slice};

use super::keys::Key;
use super::loader::{LOADED_ONLY, object_at};
use super::{Refusal, check};

/// The N of glibc 2.N.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(pub(super) u32);

impl Version {
    /// Before this, threads lived in a separate library with other rules.
    const OLDEST: Self = Self(34);
    /// The newest whose source we have read. A release can change a protocol with no visible sign.
    const NEWEST: Self = Self(44);

    fn accept(text: &str, trust_newer: bool) -> Result<Self, Refusal> {
        let numbers: Vec<u32> = text.split('.').map_while(|part| part.parse().ok()).collect();
        let version = match numbers[..] {
            // 2.N.9000 is on its way to the next release.
            [2, minor, 9000] => Self(minor + 1),
            [2, minor, ..] => Self(minor),
            _ => return Err(Refusal(format!("glibc {text} is not a version we know"))),
        };
        let (Self(oldest), Self(newest)) = (Self::OLDEST, Self::NEWEST);
        if version < Self::OLDEST {
            Err(Refusal(format!("glibc {text} is older than 2.{oldest}")))
        } else if version > Self::NEWEST && !trust_newer {
            Err(Refusal(format!(
                "glibc {text} is newer than 2.{newest}, the last one checked \
                 (RAWTHREAD_TRUST_LIBC=1 accepts it, at your own risk)"
            )))
        } else {
            Ok(version)
        }
    }
}

/// libc itself and its loader: a lookup here goes past any interposer.
pub(super) struct Library(NonNull<c_void>);

impl Library {
    pub(super) fn open() -> Result<(Self, Version), Refusal> {
        let refuse = |why: &str| Err(Refusal(why.to_owned()));
        if cfg!(target_env = "musl") {
            return refuse("the libc is musl, not glibc");
        }
        if cfg!(target_feature = "crt-static") {
            return refuse("glibc is linked statically");
        }
        // SAFETY: `RTLD_NOLOAD` runs no code. The handle is never closed.
        let handle = unsafe { libc::dlopen(c"libc.so.6".as_ptr(), LOADED_ONLY) };
        let Some(library) = NonNull::new(handle).map(Self) else {
            return refuse("the libc is not a dynamically linked glibc");
        };
        let trust_newer = env::var_os("RAWTHREAD_TRUST_LIBC").is_some_and(|value| value == "1");
        let version = Version::accept(&library.version()?, trust_newer)?;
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
    ///
    /// Not by `dl_iterate_phdr`, whose lock may be held for good in the child of a fork.
    pub(super) fn own_tls(&self) -> Result<Range<usize>, Refusal> {
        const RTLD_DI_TLS_DATA: c_int = 10;
        let start = self.ask(RTLD_DI_TLS_DATA)?;
        // SAFETY: a plain address.
        let libc = object_at(unsafe { self.get(c"gnu_get_libc_version") }?);
        // SAFETY: libc's file is mapped from its first byte, program headers included.
        let segments = libc.map_or(&[][..], |libc| unsafe {
            let file = &*libc.dli_fbase.cast::<libc::Elf64_Ehdr>();
            let first = libc.dli_fbase.byte_add(file.e_phoff as usize).cast::<libc::Elf64_Phdr>();
            slice::from_raw_parts(first, file.e_phnum.into())
        });
        let tls = segments.iter().find(|segment| segment.p_type == libc::PT_TLS);
        Ok(start..start + tls.map_or(0, |tls| tls.p_memsz as usize))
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
    call_tls_destructors = c"__call_tls_dtors": unsafe extern "C" fn();
    keys = c"__pthread_keys": &'static [Key; Key::MOST];
    thread_count = c"__nptl_nthreads": &'static AtomicU32;
    enable_stdio_locks = c"_IO_enable_locks": unsafe extern "C" fn();
    init_ctype = c"__ctype_init": unsafe extern "C" fn();
    h_errno_location = c"__h_errno_location": unsafe extern "C" fn() -> *mut c_int;
    close_resolver = c"__res_nclose": unsafe extern "C" fn(*mut c_void);
    cancel = c"pthread_cancel": unsafe extern "C" fn(usize) -> c_int;
    set_cancel_state = c"pthread_setcancelstate": unsafe extern "C" fn(c_int, *mut c_int) -> c_int;
    set_cancel_type = c"pthread_setcanceltype": unsafe extern "C" fn(c_int, *mut c_int) -> c_int;
    pthread_create = c"pthread_create": unsafe extern "C" fn(
        *mut libc::pthread_t,
        *const libc::pthread_attr_t,
        extern "C" fn(*mut c_void) -> *mut c_void,
        *mut c_void,
    ) -> c_int;
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn only_versions_we_have_read_are_accepted() {
        assert_eq!(Version::accept("2.34", false).unwrap(), Version(34));
        assert_eq!(Version::accept("2.42.9000", false).unwrap(), Version(43));
        assert_eq!(Version::accept("2.44", false).unwrap(), Version(44));
        for (text, cause) in [
            ("2.33", "older than 2.34"),
            ("2.45", "RAWTHREAD_TRUST_LIBC=1"),
            ("2.44.9000", "newer than 2.44"),
            ("3.0", "not a version"),
        ] {
            assert!(Version::accept(text, false).unwrap_err().0.contains(cause), "{text}");
        }
    }

    #[test]
    fn trust_admits_newer_versions_only() {
        assert_eq!(Version::accept("2.45", true).unwrap(), Version(45));
        assert!(Version::accept("2.31", true).is_err());
    }
}
