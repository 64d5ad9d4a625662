//! Where a process has code, from `/proc/PID/maps`.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

use crate::event::{Span, Tid};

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
    let maps = fs::read(format!("/proc/{tid}/maps"))?;
    let number = |text: &[u8], radix| u64::from_str_radix(str::from_utf8(text).ok()?, radix).ok();
    let mut heads = HashMap::new();
    let mapping = |line| {
        let mut fields = <[u8]>::splitn(line, 6, |&byte| byte == b' ');
        let (span, permissions, offset) = (fields.next()?, fields.next()?, fields.next()?);
        let (device, inode) = (fields.next()?, fields.next()?);
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        let (is_code, is_file) = (permissions.get(2) == Some(&b'x'), inode != b"0");
        if !is_code && !is_file {
            return None;
        }
        let mut ends = span.split(|&byte| byte == b'-').map(|end| number(end, 16));
        let (span, offset) = (ends.next()??..ends.next()??, number(offset, 16)?);
        if offset == 0 && permissions.starts_with(b"r") && (is_file || path == b"[vdso]") {
            heads.insert((device, inode, path), span.start);
        }
        let origin = || {
            let kept = path.strip_suffix(b" (deleted)");
            Some(Origin {
                head: *heads.get(&(device, inode, path))?,
                path: OsStr::from_bytes(kept.unwrap_or(path)).into(),
                is_deleted: kept.is_some(),
                inode: number(inode, 10)?,
                offset,
            })
        };
        is_code.then(|| Mapping { span, origin: origin() })
    };
    Ok(maps.split(|&byte| byte == b'\n').filter_map(mapping).collect())
}
