//! Adds up the thread-locals of a process's modules, from the program headers in its memory.

use std::collections::HashSet;

use object::NativeEndian;
use object::elf::{FileHeader64, PT_TLS};
use object::read::elf::{FileHeader, ProgramHeader};

use super::maps::Mapping;
use crate::event::{Memory, ThreadLocals};

/// A module that came by `dlopen` counts too, though glibc gives it room only on first use.
pub fn thread_locals(mappings: &[Mapping], memory: &impl Memory) -> ThreadLocals {
    let code = mappings.iter().filter(|it| it.is_executable && it.path.is_absolute());
    let mut modules: HashSet<_> = code.map(|it| &it.path).collect();
    let mut all = ThreadLocals::default();
    for first in mappings.iter().filter(|it| it.offset == 0 && modules.remove(&it.path)) {
        let bytes = block_size(first.span.start, memory).unwrap_or(0);
        all.bytes = all.bytes.saturating_add(bytes);
        if bytes > all.largest.1 {
            all.largest = (first.path.display().to_string(), bytes);
        }
    }
    all
}

fn block_size(module: u64, memory: &impl Memory) -> Option<u64> {
    // Linkers put the program headers straight after the file's header.
    let page = memory.bytes::<4096>(module)?;
    let header = FileHeader64::<NativeEndian>::parse(&page[..]).ok()?;
    let segments = header.program_headers(NativeEndian, &page[..]).ok()?;
    Some(segments.iter().find(|it| it.p_type(NativeEndian) == PT_TLS)?.p_memsz(NativeEndian))
}
