//! A dynamically linked glibc. Its symbols are looked up at run time, so that programs do not depend
//! on `GLIBC_PRIVATE`.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::mem;
use std::ops::Range;

use crate::host::LibcRefusal;
use crate::host::objects::{is_glibc, is_loader, loaded_at_start};
use crate::process::elf::Object;

const STT_TLS: u8 = 6;

/// libc itself and its loader: a lookup here goes past any interposer.
pub(super) struct Source {
    libc: Object,
    loader: Object,
}

impl Source {
    pub(super) fn open() -> Result<Self, LibcRefusal> {
        let found = loaded_at_start().find(is_glibc).zip(loaded_at_start().find(is_loader));
        let missing = || LibcRefusal("the libc is not a dynamically linked glibc".to_owned());
        found.map(|(libc, loader)| Self { libc, loader }).ok_or_else(missing)
    }

    /// 0 if there is none. For a thread-local, that of the calling thread's copy.
    pub(super) fn address(&self, name: &CStr) -> usize {
        let find = |object: Object| Some((object, object.symbol(name.to_bytes())?));
        match find(self.libc).or_else(|| find(self.loader)) {
            // Its value is an offset among libc's thread-locals, and we know where one of those is.
            Some((_, symbol)) if symbol.st_info & 0xf == STT_TLS => {
                let errno = self.libc.symbol(b"errno");
                errno.map_or(0, |errno| {
                    own_errno() as usize - errno.st_value as usize + symbol.st_value as usize
                })
            }
            Some((object, symbol)) => object.loaded(symbol.st_value),
            None => 0,
        }
    }

    /// Where one of libc's functions lies.
    pub(super) fn code(&self, name: &CStr) -> Option<Range<usize>> {
        let symbol = self.libc.symbol(name.to_bytes())?;
        Some(self.libc.loaded(symbol.st_value)..self.libc.loaded(symbol.st_value + symbol.st_size))
    }

    /// The glibc that we call must be the one that the program was loaded with.
    pub(super) fn check_namespace(&self) -> Result<(), LibcRefusal> {
        type Location = Option<extern "C" fn() -> *mut c_int>;
        // SAFETY: that is its type.
        let errno = unsafe { mem::transmute::<usize, Location>(self.address(c"__errno_location")) };
        match errno.is_some_and(|errno| errno() == own_errno()) {
            true => Ok(()),
            false => Err(LibcRefusal("this copy of glibc was loaded by dlmopen".to_owned())),
        }
    }
}

fn own_errno() -> *mut c_int {
    // SAFETY: it has no preconditions.
    unsafe { libc::__errno_location() }
}
