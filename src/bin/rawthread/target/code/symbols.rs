//! The functions that a file's symbol tables name.

use std::cmp::Reverse;
use std::ops::Range;

use object::elf::STT_FUNC;
use object::read::elf::{ElfFile64, Sym};

/// A large program has hundreds of thousands, of which a few are ever asked for. So the names stay
/// as the file has them.
#[derive(Default)]
pub struct Symbols {
    /// In the order of their addresses.
    entries: Vec<Entry>,
    names: Vec<u8>,
    /// Whether the table is more than the list of exports.
    is_full: bool,
}

struct Entry {
    address: u64,
    size: u64,
    name: Range<usize>,
}

pub struct Symbol<'a> {
    pub address: u64,
    pub name: &'a str,
}

impl Symbols {
    pub fn read(elf: &ElfFile64) -> Self {
        let (endian, is_full) = (elf.endian(), !elf.elf_symbol_table().is_empty());
        let table = if is_full { elf.elf_symbol_table() } else { elf.elf_dynamic_symbol_table() };
        let (mut entries, mut names) = (Vec::new(), Vec::new());
        for symbol in table.iter().filter(|it| it.st_type() == STT_FUNC && !it.is_undefined(endian))
        {
            let start = names.len();
            names.extend_from_slice(table.symbol_name(endian, symbol).unwrap_or_default());
            let (address, size) = (symbol.st_value(endian), symbol.st_size(endian));
            entries.push(Entry { address, size, name: start..names.len() });
        }
        entries.sort_unstable_by_key(|entry| entry.address);
        Self { entries, names, is_full }
    }

    /// The function that `address` is in, by the plainest of its names.
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        let before = &self.entries[..self.entries.partition_point(|it| it.address <= address)];
        let start = before.last()?.address;
        let aliases = before.iter().rev().take_while(|entry| entry.address == start);
        let named = aliases.filter_map(|entry| {
            let name = str::from_utf8(&self.names[entry.name.clone()]).ok()?;
            Some((entry.size, name.split('@').next()?))
        });
        let underscores = |name: &str| name.len() - name.trim_start_matches('_').len();
        let (size, name) =
            named.min_by_key(|&(size, name)| (Reverse(size), underscores(name), name.len()))?;
        // Assembly may give no size. Only in a full table does the next symbol say where it ends.
        let is_inside = address - start < size.max(1) || size == 0 && self.is_full;
        is_inside.then_some(Symbol { address: start, name })
    }
}
