//! Whether a process has any code that detaches a thread.
//!
//! A join and a detach that comes after the thread's end both give its stack back, and the next
//! thread wipes out the difference. But most C programs only ever do the first.

use std::path::Path;

use object::{Object, ObjectSymbol};

use super::code::{Elf, ElfFile};
use super::maps::{Mapping, mappings};
use crate::event::Tid;

/// Whether `name` is that of a function that detaches.
pub fn detaches(name: &str) -> bool {
    matches!(name.trim_start_matches('_'), "pthread_detach" | "thrd_detach")
}

/// `false` only if it is known that no module of thread `tid`'s process does.
pub fn may_detach(tid: Tid) -> bool {
    let is_module = |mapping: &&Mapping| mapping.is_executable && mapping.path.starts_with('/');
    let mappings = mappings(tid);
    let mut modules = mappings.iter().filter(is_module).map(|mapping| {
        let file = ElfFile::open(Path::new(&format!("/proc/{tid}/root{}", mapping.path))).ok()?;
        file.read(|elf| Ok(calls_detach(elf))).ok()?
    });
    mappings.is_empty() || modules.any(|calls| calls != Some(false))
}

/// `None` if the file does not say.
fn calls_detach(elf: &Elf) -> Option<bool> {
    if elf.dynamic_symbols().any(|symbol| symbol.name().is_ok_and(|name| !name.is_empty())) {
        let mut imports = elf.dynamic_symbols().filter(|symbol| symbol.is_undefined());
        return Some(imports.any(|symbol| symbol.name().is_ok_and(detaches)));
    }
    // A static program has only the functions that it uses.
    elf.symbols().next()?;
    Some(elf.symbols().any(|symbol| symbol.name().is_ok_and(detaches)))
}
