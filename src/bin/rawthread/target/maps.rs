//! The mappings of a process, from `/proc/PID/maps`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

use crate::event::{Span, Tid};

pub struct Mapping {
    pub span: Span,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_executable: bool,
    /// Where in the file it begins.
    pub offset: u64,
    /// Its major and minor numbers.
    pub device: (u64, u64),
    /// 0 if there is no file.
    pub inode: u64,
    /// Empty for anonymous memory, unless that has a name such as `[heap]`.
    pub path: PathBuf,
    /// Another file may have the path by now.
    pub is_deleted: bool,
}

/// From low to high. Reading them takes time in proportion to the number of threads.
pub fn read(tid: Tid) -> io::Result<Vec<Mapping>> {
    let maps = fs::read(format!("/proc/{tid}/maps"))?;
    Ok(maps.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

/// The same, or none if the process is gone or closed to us.
pub fn mappings(tid: Tid) -> Vec<Mapping> {
    read(tid).unwrap_or_default()
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let pair = |text: &str, mark| text.split_once(mark).and_then(|(a, b)| hex(a).zip(hex(b)));
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut word = || str::from_utf8(fields.next()?).ok();
    let [span, access, offset, device, inode] = [word()?, word()?, word()?, word()?, word()?];
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    let kept = path.strip_suffix(b" (deleted)");
    Some(Mapping {
        span: pair(span, '-').map(|(start, end)| start..end)?,
        is_readable: access.contains('r'),
        is_writable: access.contains('w'),
        is_executable: access.contains('x'),
        offset: hex(offset)?,
        device: pair(device, ':')?,
        inode: inode.parse().ok()?,
        path: OsStr::from_bytes(kept.unwrap_or(path)).into(),
        is_deleted: kept.is_some(),
    })
}
