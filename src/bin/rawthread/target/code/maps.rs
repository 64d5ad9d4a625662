//! Where a process has code, and from which files.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use crate::event::{Span, Tid};
use crate::target::maps;

/// Memory that may be executed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub span: Span,
    /// `None` for generated code.
    pub origin: Option<Origin>,
}

/// The file that a mapping shows, or the kernel's `[vdso]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub path: PathBuf,
    /// Another file may have the path by now.
    pub is_deleted: bool,
    pub inode: u64,
    /// Of the mapping in the file.
    pub offset: u64,
    /// Where the file's first page is mapped.
    pub head: u64,
}

/// In the order of their addresses. This takes time in proportion to the number of threads.
pub fn read(tid: Tid) -> io::Result<Vec<Mapping>> {
    let (all, mut heads, mut code) = (maps::read(tid)?, HashMap::new(), Vec::new());
    for mapping in &all {
        let maps::Mapping { ref span, ref path, device, inode, offset, is_deleted, .. } = *mapping;
        let file = (device, inode, path);
        if offset == 0 && mapping.is_readable && (inode != 0 || path.as_os_str() == "[vdso]") {
            heads.insert(file, span.start);
        }
        if mapping.is_executable {
            let origin =
                |&head: &u64| Origin { path: path.clone(), is_deleted, inode, offset, head };
            code.push(Mapping { span: span.clone(), origin: heads.get(&file).map(origin) });
        }
    }
    Ok(code)
}
