//! Which of the loaded objects defines a function, and where it stands in the loader's search.

#![allow(unsafe_code)]

use std::ffi::c_char;
use std::mem;

use libc::Elf64_Phdr;

use crate::process::elf::Object;
use crate::process::loader::each_loaded_object;

/// A function, and the object that defines it.
#[derive(Clone, Copy)]
pub(super) struct Definition {
    pub(super) address: usize,
    pub(super) owner: Owner,
    /// The object's path, for as long as it stays loaded.
    pub(super) path: *const c_char,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    /// glibc's `libc.so.6`.
    Libc,
    /// glibc's `libpthread.so.0`, which is empty from 2.34.
    Libpthread,
    /// Any other object that the loader searches before us.
    Earlier,
    /// Any other object that it searches after us.
    Later,
}

/// The first definition of `name` that is not ours, and whose owner is `wanted`.
pub(super) fn find(name: &str, wanted: impl Fn(Owner) -> bool) -> Option<Definition> {
    static OURS: u8 = 0;
    let (mut found, mut other) = (None, Owner::Earlier);
    each_loaded_object(|info, segments| {
        let loaded = |it: &Elf64_Phdr| info.dlpi_addr.wrapping_add(it.p_vaddr) as usize;
        let of_kind = |kind| segments.iter().filter(move |segment| segment.p_type == kind);
        let holds_us =
            |it| (&raw const OURS as usize).wrapping_sub(loaded(it)) < it.p_memsz as usize;
        if of_kind(libc::PT_LOAD).any(holds_us) {
            other = Owner::Later;
        } else if let (None, Some(dynamic)) = (found, of_kind(libc::PT_DYNAMIC).next()) {
            // SAFETY: the object stays loaded during this visit.
            let object = unsafe { Object::new(info.dlpi_addr as usize, loaded(dynamic)) };
            let owner = match object.name() {
                Some(b"libc.so.6") => Owner::Libc,
                Some(b"libpthread.so.0") => Owner::Libpthread,
                _ => other,
            };
            let address = wanted(owner).then(|| function(object, name)).flatten();
            found = address.map(|address| Definition { address, owner, path: info.dlpi_name });
        }
    });
    found
}

fn function(object: Object, name: &str) -> Option<usize> {
    const STT_GNU_IFUNC: u8 = 10;
    let symbol = object.symbol(name.as_bytes())?;
    let address = object.loaded(symbol.st_value);
    if symbol.st_info & 0xf != STT_GNU_IFUNC {
        return Some(address);
    }
    // SAFETY: such a symbol is a function that chooses the real one, and this is how it is called.
    Some(unsafe {
        let choose = mem::transmute::<usize, extern "C" fn(u64) -> usize>(address);
        choose(libc::getauxval(libc::AT_HWCAP))
    })
}
