//! A module as it lies in a process's memory.
//!
//! Its first page says which file it came from. If that file is gone, the image still has what the
//! loader and exceptions need: the exported symbols and the unwind tables.

use object::LittleEndian as LE;
use object::elf::{
    DT_GNU_HASH, DT_HASH, DT_STRSZ, DT_STRTAB, DT_SYMTAB, Dyn64, DynamicTag, ELF_NOTE_GNU,
    FileHeader64, NT_GNU_BUILD_ID, PF_W, PF_X, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD,
    ProgramHeader64, ProgramType, Sym64,
};
use object::pod::{slice_from_all_bytes, slice_from_bytes};
use object::read::elf::{FileHeader, GnuHashTable, HashTable, ProgramHeader};
use rawthread::inspect::unwind::Table;
use rawthread::raw::page_size;

use super::maps::Origin;
use super::symbols::{Extent, Symbols};
use crate::event::{Memory, Span};

type Header = FileHeader64<LE>;

pub struct Image {
    /// The start of the file, with its headers and, if it has one, its build id.
    pub head: Vec<u8>,
    /// What was added to the file's addresses.
    pub bias: u64,
    pub build_id: Option<Vec<u8>>,
    segments: Vec<ProgramHeader64<LE>>,
}

/// As much of an image's head as can be read.
pub fn head_at(address: u64, memory: &impl Memory) -> Vec<u8> {
    let mut head = vec![0; 4096];
    let length = memory.read(address, &mut head);
    head.truncate(length);
    head
}

impl Image {
    /// Of the code at `start`. `None` if its file is not a module, as where a runtime generates code in
    /// shared memory.
    pub fn new(head: Vec<u8>, start: u64, origin: &Origin) -> Option<Self> {
        let segments = Header::parse(&*head).ok()?.program_headers(LE, &*head).ok()?.to_vec();
        let page = page_size() as u64;
        let code = segments.iter().find(|segment| {
            let (offset, size) = segment.file_range(LE);
            segment.p_type(LE) == PT_LOAD
                && segment.p_flags(LE).contains(PF_X)
                && (offset / page * page..offset.saturating_add(size)).contains(&origin.offset)
        })?;
        let in_file = code.p_vaddr(LE).wrapping_sub(code.p_offset(LE)).wrapping_add(origin.offset);
        let notes = segments.iter().filter_map(|segment| segment.notes(LE, &*head).ok()?);
        let build_id = notes
            .flat_map(|notes| notes.map_while(Result::ok))
            .find(|note| note.name() == ELF_NOTE_GNU && note.n_type(LE) == NT_GNU_BUILD_ID)
            .map(|note| note.desc().to_vec());
        Some(Self { bias: start.wrapping_sub(in_file), build_id, segments, head })
    }

    pub fn table(&self, memory: &impl Memory) -> Option<Table> {
        Table::of_loaded(self.segment(PT_GNU_EH_FRAME)?, |span| self.copy(span, memory))
    }

    pub fn exports(&self, memory: &impl Memory) -> Option<Symbols> {
        let (symbols, names) = self.dynamic_symbols(memory)?;
        Some(Symbols::new(&symbols, names, Extent::Partial))
    }

    /// Whether the dynamic section lacks the bias that glibc adds to it.
    pub fn is_unrelocated(&self, memory: &impl Memory) -> bool {
        let is_writable =
            |it: &ProgramHeader64<LE>| it.p_type(LE) == PT_DYNAMIC && it.p_flags(LE).contains(PF_W);
        self.segments.iter().any(is_writable)
            && self.dynamic_value(DT_STRTAB, memory).is_some_and(|address| address < self.bias)
    }

    /// The loader's table of symbols, and the strings that it refers to.
    fn dynamic_symbols(&self, memory: &impl Memory) -> Option<(Vec<Sym64<LE>>, Vec<u8>)> {
        let value = |tag| self.dynamic_value(tag, memory);
        let copy = |tag, size: u64| {
            // glibc adds the bias to these addresses, and musl does not.
            let address = value(tag).map(|it| it.checked_sub(self.bias).unwrap_or(it))?;
            self.copy(address..address.saturating_add(size), memory)
        };
        // Only a hash table says how many symbols there are.
        let by_gnu_hash = || {
            let table = copy(DT_GNU_HASH, u64::MAX)?;
            GnuHashTable::<Header>::parse(LE, &table).ok()?.symbol_table_length(LE)
        };
        let by_hash = || {
            Some(
                HashTable::<Header>::parse(LE, &copy(DT_HASH, u64::MAX)?)
                    .ok()?
                    .symbol_table_length(),
            )
        };
        let count = by_gnu_hash().or_else(by_hash)? as usize;
        let symbols = copy(DT_SYMTAB, (count * size_of::<Sym64<LE>>()) as u64)?;
        Some((
            slice_from_bytes(&symbols, count).ok()?.0.to_vec(),
            copy(DT_STRTAB, value(DT_STRSZ)?)?,
        ))
    }

    fn dynamic_value(&self, tag: DynamicTag, memory: &impl Memory) -> Option<u64> {
        let dynamic = self.copy(self.segment(PT_DYNAMIC)?, memory)?;
        let entries: &[Dyn64<LE>] = slice_from_all_bytes(&dynamic).ok()?;
        Some(entries.iter().find(|it| it.d_tag.get(LE) == tag)?.d_val.get(LE))
    }

    fn segment(&self, kind: ProgramType) -> Option<Span> {
        self.segments.iter().find(|segment| segment.p_type(LE) == kind).map(span_of)
    }

    /// The bytes at the file's addresses `span`, up to the end of the segment that they begin in.
    fn copy(&self, span: Span, memory: &impl Memory) -> Option<Vec<u8>> {
        const MOST_BYTES: u64 = 256 << 20;
        let loaded = self.segments.iter().filter(|segment| segment.p_type(LE) == PT_LOAD);
        let end = loaded.map(span_of).find(|segment| segment.contains(&span.start))?.end;
        let mut bytes = vec![0; (end.min(span.end) - span.start).min(MOST_BYTES) as usize];
        let length = memory.read(span.start.wrapping_add(self.bias), &mut bytes);
        bytes.truncate(length);
        Some(bytes)
    }
}

fn span_of(segment: &ProgramHeader64<LE>) -> Span {
    segment.p_vaddr(LE)..segment.p_vaddr(LE).saturating_add(segment.p_filesz(LE))
}
