//! The mappings of a process.

use std::fs;

use crate::event::{Span, Tid};

pub struct Mapping {
    pub span: Span,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_executable: bool,
    /// Where in the file it begins.
    pub offset: u64,
    /// Empty for anonymous memory, unless that has a name such as `[heap]`.
    pub path: String,
}

/// From low to high. Reading them takes time in proportion to the number of threads.
pub fn mappings(tid: Tid) -> Vec<Mapping> {
    let maps = fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().filter_map(parse).collect()
}

fn parse(line: &str) -> Option<Mapping> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let ((start, end), access) = (fields.next()?.split_once('-')?, fields.next()?);
    Some(Mapping {
        span: hex(start)?..hex(end)?,
        is_readable: access.contains('r'),
        is_writable: access.contains('w'),
        is_executable: access.contains('x'),
        offset: hex(fields.next()?)?,
        path: fields.nth(2).unwrap_or_default().trim_start().to_owned(),
    })
}
