//! Finding a function in the loaded objects, as the loader would.
//!
//! `dlsym` will not do. Before glibc 2.34 it is in a library that the program may not have, and it
//! cannot see a `libpthread` that came with a plugin. It also allocates, and clears `dlerror`.

use std::ffi::{CStr, c_char};
use std::{iter, mem};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

use crate::process::loader::each_loaded_object;

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_SONAME: usize = 14;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_GNU_IFUNC: u8 = 10;
/// Marks a version of a symbol that is kept only for old programs.
const VERSYM_HIDDEN: u16 = 0x8000;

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
        let object = Object { info, segments };
        if object.holds(&raw const OURS as usize) {
            other = Owner::Later;
        } else if found.is_none() {
            let owner = match object.entry(DT_SONAME).and_then(|at| object.string(at)) {
                Some(b"libc.so.6") => Owner::Libc,
                Some(b"libpthread.so.0") => Owner::Libpthread,
                _ => other,
            };
            let address = wanted(owner).then(|| object.function(name)).flatten();
            found = address.map(|address| Definition { address, owner, path: info.dlpi_name });
        }
    });
    found
}

/// The loader has checked its tables, and uses them as we do. They stay while this lives.
struct Object<'a> {
    info: &'a dl_phdr_info,
    segments: &'a [Elf64_Phdr],
}

impl Object<'_> {
    /// The default version of `name`, or else an old one.
    fn function(&self, name: &str) -> Option<usize> {
        let (symbols, versions) =
            (self.table::<Elf64_Sym>(DT_SYMTAB)?, self.table::<u16>(DT_VERSYM));
        let mut best = None;
        self.each_candidate(name, |index| {
            // SAFETY: both tables have an entry for each index that is in a hash table.
            let (symbol, version) =
                unsafe { (*symbols.add(index), versions.map(|it| *it.add(index))) };
            let is_old = version.is_some_and(|version| version & VERSYM_HIDDEN != 0);
            let is_named = self.string(symbol.st_name as usize) == Some(name.as_bytes());
            if is_named && symbol.st_shndx != 0 && (best.is_none() || !is_old) {
                best = Some(symbol);
            }
        });
        let (symbol, address) =
            best.map(|symbol| (symbol, self.loaded(symbol.st_value as usize)))?;
        if symbol.st_info & 0xf != STT_GNU_IFUNC {
            return Some(address);
        }
        // SAFETY: such a symbol is a function that chooses the real one, and this is how it is called.
        Some(unsafe {
            mem::transmute::<usize, extern "C" fn(u64) -> usize>(address)(libc::getauxval(
                libc::AT_HWCAP,
            ))
        })
    }

    /// Shows `visit` the index of each symbol in the hash bucket of `name`.
    fn each_candidate(&self, name: &str, visit: impl FnMut(usize)) {
        // SAFETY: each index below comes from the table's own counts and chains.
        let word = |table: *const u32, index: usize| unsafe { *table.add(index) as usize };
        let bytes = name.bytes().map(u32::from);
        if let Some(table) = self.table(DT_GNU_HASH) {
            let hash = bytes.fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte));
            let (count, first_hashed, buckets) =
                (word(table, 0), word(table, 1), 4 + 2 * word(table, 2));
            let first = (hash as usize).checked_rem(count).map(|at| word(table, buckets + at));
            let is_last = |index| word(table, buckets + count + index - first_hashed) & 1 != 0;
            let next = |&index: &usize| (!is_last(index)).then_some(index + 1);
            iter::successors(first.filter(|&index| index != 0), next).for_each(visit);
        } else if let Some(table) = self.table(DT_HASH) {
            let hash = bytes.fold(0u32, |hash, byte| {
                let hash = (hash << 4).wrapping_add(byte);
                (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
            });
            let count = word(table, 0);
            let first = (hash as usize).checked_rem(count).map(|at| word(table, 2 + at));
            let next = |&index: &usize| Some(word(table, 2 + count + index));
            iter::successors(first, next).take_while(|&index| index != 0).for_each(visit);
        }
    }

    fn string(&self, offset: usize) -> Option<&[u8]> {
        // SAFETY: the offset is one that the object gives into its own strings.
        Some(unsafe { CStr::from_ptr(self.table::<c_char>(DT_STRTAB)?.add(offset)) }.to_bytes())
    }

    /// glibc turns most of these entries into addresses. musl leaves them all as the file has them.
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        self.entry(tag).map(|at| if self.holds(at) { at } else { self.loaded(at) } as *const T)
    }

    /// A value of the dynamic section.
    fn entry(&self, tag: usize) -> Option<usize> {
        let segment = self.segments.iter().find(|segment| segment.p_type == libc::PT_DYNAMIC)?;
        let entries = self.loaded(segment.p_vaddr as usize) as *const [usize; 2];
        // SAFETY: the section is pairs of a tag and a value, and we stop at the tag 0 that ends it.
        let entries = (0..).map(|index| unsafe { *entries.add(index) });
        entries
            .take_while(|entry| entry[0] != 0)
            .find(|entry| entry[0] == tag)
            .map(|entry| entry[1])
    }

    fn holds(&self, address: usize) -> bool {
        self.segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD).any(|segment| {
            address.wrapping_sub(self.loaded(segment.p_vaddr as usize)) < segment.p_memsz as usize
        })
    }

    /// Where an address of the file is in memory.
    fn loaded(&self, address: usize) -> usize {
        address.wrapping_add(self.info.dlpi_addr as usize)
    }
}
