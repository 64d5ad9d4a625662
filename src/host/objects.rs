//! The program and the libraries that were loaded with it, from the list that debuggers read.
//!
//! `dl_iterate_phdr` takes a lock that may be held for good in the child of a fork. These objects need
//! none: they come first on the list, and are never unloaded.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::iter;

use super::linked::address_of;
use crate::process::elf::Object;

/// The start of `struct r_debug`, from `<link.h>`.
#[repr(C)]
struct Rendezvous {
    _version: c_int,
    first: *const LinkMap,
}

/// The start of `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    _path: *const c_char,
    dynamic: usize,
    next: *const LinkMap,
}

/// The program first, up to glibc and its loader. None at all in a static link.
pub(super) fn loaded_at_start() -> impl Iterator<Item = Object> {
    let rendezvous = address_of!(weak "_r_debug") as *const Rendezvous;
    let mut next = match rendezvous.is_null() || cfg!(target_feature = "crt-static") {
        true => std::ptr::null(),
        // SAFETY: the loader set this field before the program ran.
        false => unsafe { (*rendezvous).first },
    };
    let mut awaited = 2;
    iter::from_fn(move || {
        // SAFETY: an entry that comes before either of the two is never unloaded, and nor are they.
        unsafe {
            let map = next;
            let object = (!map.is_null()).then(|| Object::new((*map).bias, (*map).dynamic))?;
            awaited -= usize::from(is_glibc(&object) || is_loader(&object));
            next = if awaited == 0 { std::ptr::null() } else { (*map).next };
            Some(object)
        }
    })
}

pub(super) fn is_glibc(object: &Object) -> bool {
    object.name() == Some(b"libc.so.6")
}

pub(super) fn is_loader(object: &Object) -> bool {
    object.name().is_some_and(|name| name.starts_with(b"ld-linux"))
}
