//! Finding a symbol in a loaded object, as the loader would.
//!
//! `dlsym` will not do. It allocates, takes the loader's lock, and clears the message of `dlerror`.
//! Before glibc 2.34 it is also in a library that the program may not have.
//!
//! It mirrors `do_lookup_x` in glibc's `elf/dl-lookup.c`.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::iter;

use libc::Elf64_Sym;

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_SONAME: usize = 14;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
/// Marks a version of a symbol that is kept only for old programs.
const VERSYM_HIDDEN: u16 = 0x8000;

/// A program or library in memory. The loader has checked its tables, and uses them as we do.
#[derive(Clone, Copy)]
pub(crate) struct Object {
    /// What the loader added to each address in the file.
    bias: usize,
    /// The dynamic section: pairs of a tag and a value, up to a tag of 0.
    dynamic: usize,
}

impl Object {
    /// # Safety
    ///
    /// Both are the loader's figures for an object, which stays loaded while the result is used.
    pub(crate) unsafe fn new(bias: usize, dynamic: usize) -> Self {
        Self { bias, dynamic }
    }

    /// The name that other objects ask for it by, such as `libc.so.6`.
    pub(crate) fn name(&self) -> Option<&[u8]> {
        self.string(self.entry(DT_SONAME)?)
    }

    /// The object's definition of `name`: the default version, or else an old one.
    pub(crate) fn symbol(&self, name: &[u8]) -> Option<Elf64_Sym> {
        let symbols = self.table::<Elf64_Sym>(DT_SYMTAB)?;
        let versions = self.table::<u16>(DT_VERSYM);
        let mut best = None;
        self.each_candidate(name, |index| {
            // SAFETY: both tables have an entry for each index that is in a hash table.
            let (symbol, version) =
                unsafe { (*symbols.add(index), versions.map(|it| *it.add(index))) };
            let is_old = version.is_some_and(|version| version & VERSYM_HIDDEN != 0);
            let is_named = self.string(symbol.st_name as usize) == Some(name);
            if is_named && symbol.st_shndx != 0 && (best.is_none() || !is_old) {
                best = Some(symbol);
            }
        });
        best
    }

    /// Where an address of the file is in memory.
    pub(crate) fn loaded(&self, address: u64) -> usize {
        (address as usize).wrapping_add(self.bias)
    }

    /// Shows `visit` the index of each symbol in the hash bucket of `name`.
    fn each_candidate(&self, name: &[u8], visit: impl FnMut(usize)) {
        // SAFETY: each index below comes from the table's own counts and chains.
        let word = |table: *const u32, index: usize| unsafe { *table.add(index) as usize };
        let bytes = name.iter().copied().map(u32::from);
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

    /// glibc turns most of these entries into addresses. musl leaves them as the file has them, where
    /// they are small numbers or, in some kernels' vDSO, far from any real address.
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let entry = self.entry(tag)?;
        let is_near = entry.abs_diff(self.dynamic) < 1 << 32;
        let is_address = is_near && (entry >= self.bias || self.bias > self.dynamic);
        Some(if is_address { entry } else { self.loaded(entry as u64) } as *const T)
    }

    fn entry(&self, tag: usize) -> Option<usize> {
        let entries = self.dynamic as *const [usize; 2];
        // SAFETY: we stop at the tag that ends the section.
        let entries = (0..).map(|index| unsafe { *entries.add(index) });
        let found = entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag);
        found.map(|entry| entry[1])
    }
}
