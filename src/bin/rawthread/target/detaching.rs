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

/// The same for one that joins.
pub fn joins(name: &str) -> bool {
    ["pthread_join", "pthread_timedjoin_np", "pthread_tryjoin_np", "thrd_join"]
        .contains(&name.trim_start_matches('_'))
}

/// `false` only if it is known that no module of thread `tid`'s process does.
pub fn may_detach(tid: Tid) -> bool {
    let is_module = |mapping: &&Mapping| mapping.is_executable && mapping.path.is_absolute();
    let mappings = mappings(tid);
    let mut modules = mappings.iter().filter(is_module).map(|mapping| {
        let inside = mapping.path.strip_prefix("/").ok().filter(|_| !mapping.is_deleted)?;
        let file = ElfFile::open(&Path::new(&format!("/proc/{tid}/root")).join(inside)).ok()?;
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
