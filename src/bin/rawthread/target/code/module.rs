//! What is needed of a program or library while one of its threads waits: its symbols and its rules
//! for unwinding. All of it is copied, since the file may be overwritten before the trace ends.

use std::fs::File;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{Object, ObjectSegment};
use rawthread::raw::page_size;

use super::rules::Rules;
use super::symbols::Symbols;
use crate::event::Span;

pub struct Module {
    /// As the process that mapped it knows it.
    pub path: PathBuf,
    /// Kept open, so that it can be read after it is deleted.
    pub file: File,
    pub is_go: bool,
    pub rules: Rules,
    /// The offset in the file and the address of each executable segment.
    segments: Vec<(Span, u64)>,
    pub symbols: Symbols,
}

/// Lets `read` look at the ELF file `file`.
pub fn with_elf<T>(file: &File, read: impl FnOnce(&ElfFile64) -> Option<T>) -> Option<T> {
    // SAFETY: the file is mapped only for this call. One that is cut short meanwhile would end this
    // process by SIGBUS, as it would the process that runs it.
    let bytes = unsafe { Mmap::map(file) }.ok()?;
    read(&ElfFile64::parse(&*bytes).ok()?)
}

impl Module {
    pub fn read(file: File, path: &Path) -> Option<Self> {
        with_elf(&file, |elf| {
            let code = elf.segments().filter(|segment| segment.permissions().executable());
            let place = |segment: object::read::elf::ElfSegment64| {
                let (offset, size) = segment.file_range();
                (offset..offset.saturating_add(size), segment.address())
            };
            Some(Self {
                path: path.to_owned(),
                file: file.try_clone().ok()?,
                is_go: [".gopclntab", ".go.buildinfo"]
                    .iter()
                    .any(|it| elf.section_by_name(it).is_some()),
                rules: Rules::read(elf),
                segments: code.map(place).collect(),
                symbols: Symbols::read(elf),
            })
        })
    }

    /// The address that the file gives to its page at `offset`, which is mapped as code.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let page = page_size() as u64;
        let holds =
            |(span, _): &&(Span, u64)| (span.start / page * page..span.end).contains(&offset);
        let (span, address) = self.segments.iter().find(holds)?;
        Some(address.wrapping_sub(span.start).wrapping_add(offset))
    }
}
