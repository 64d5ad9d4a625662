//! The functions that a table of symbols names, and the variables that it exports.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ffi::CStr;

use object::elf::{FileHeader64, STT_FUNC, STT_OBJECT, Sym64};
use object::read::elf::{SectionHeader, Sym, SymbolTable};
use object::{LittleEndian as LE, ReadRef};

use super::file::Elf;

/// A large program has hundreds of thousands, of which a few are ever asked for. So the names stay
/// as the file has them.
pub struct Symbols {
    /// The functions, in the order of their addresses.
    entries: Vec<Entry>,
    names: Vec<u8>,
    /// Their addresses. Only a partial table has them, as that of the exports is.
    variables: HashMap<Box<[u8]>, u64>,
    extent: Extent,
}

/// Whether a table has all functions, or only some, such as the exported ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Full,
    Partial,
}

struct Entry {
    address: u64,
    size: u64,
    /// Where in `names` it begins.
    name: usize,
}

pub struct Symbol<'a> {
    pub address: u64,
    pub name: &'a str,
}

impl Symbols {
    pub fn new(symbols: &[Sym64<LE>], names: Vec<u8>, extent: Extent) -> Self {
        let defined =
            |kind| symbols.iter().filter(move |it| it.st_type() == kind && !it.is_undefined(LE));
        let entry = |symbol: &Sym64<LE>| Entry {
            address: symbol.st_value(LE),
            size: symbol.st_size(LE),
            name: symbol.st_name(LE) as usize,
        };
        let mut entries: Vec<_> = defined(STT_FUNC).map(entry).collect();
        entries.sort_unstable_by_key(|entry| entry.address);
        let variable = |symbol: &Sym64<LE>| {
            /// None that we ask for has a longer name.
            const LONGEST: usize = 64;
            let rest = names.get(symbol.st_name(LE) as usize..)?;
            let name = &rest[..rest.iter().take(LONGEST).position(|&byte| byte == 0)?];
            Some((name.into(), symbol.st_value(LE)))
        };
        let variables = defined(STT_OBJECT)
            .take_while(|_| extent == Extent::Partial)
            .filter_map(variable)
            .collect();
        Self { entries, names, variables, extent }
    }

    pub fn variable(&self, name: &str) -> Option<u64> {
        self.variables.get(name.as_bytes()).copied()
    }

    /// `table` is one of `elf`'s. `None` if it is missing.
    pub fn read<'a, R: ReadRef<'a>>(
        elf: &Elf<'a, R>,
        table: &SymbolTable<'a, FileHeader64<LE>, R>,
        extent: Extent,
    ) -> Option<Self> {
        let names = elf.elf_section_table().section(table.string_section()).ok()?;
        let names = names.data(LE, elf.data()).ok().filter(|_| !table.is_empty())?;
        Some(Self::new(table.symbols(), names.to_vec(), extent))
    }

    /// This looks at every symbol.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let has_name = |entry: &&Entry| {
            let rest = self.names.get(entry.name..).and_then(|it| it.strip_prefix(name.as_bytes()));
            matches!(rest, Some([0 | b'@', ..]))
        };
        self.variable(name).or_else(|| Some(self.entries.iter().find(has_name)?.address))
    }

    /// The function that `address` is in, by the plainest of its names.
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        /// A linker may fold any number of functions into one.
        const MOST_ALIASES: usize = 64;
        let before = &self.entries[..self.entries.partition_point(|it| it.address <= address)];
        let start = before.last()?.address;
        let aliases = before.iter().rev().take_while(|entry| entry.address == start);
        let named = aliases.take(MOST_ALIASES).filter_map(|entry| {
            let name =
                CStr::from_bytes_until_nul(self.names.get(entry.name..)?).ok()?.to_str().ok()?;
            Some((entry.size, name.split('@').next().filter(|name| !name.is_empty())?))
        });
        let underscores = |name: &str| name.len() - name.trim_start_matches('_').len();
        let (size, name) =
            named.min_by_key(|&(size, name)| (Reverse(size), underscores(name), name.len()))?;
        // Assembly may give no size. Only in a full table does the next symbol say where it ends.
        let is_inside = address - start < size.max(1) || size == 0 && self.extent == Extent::Full;
        is_inside.then_some(Symbol { address: start, name })
    }
}
