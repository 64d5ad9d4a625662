//! The small text files of `/proc` and `/sys`.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

/// Calls `each` with the start of every line. It takes no heap, which at a limit may be full,
/// however long a line is: `Groups` in `status` can have 65,536 numbers.
pub(super) fn each_line(file: impl AsRef<Path>, mut each: impl FnMut(&[u8])) -> Option<()> {
    let mut file = File::open(file).ok()?;
    let (mut chunk, mut line, mut length) = ([0; 2048], [0; 128], 0);
    while let read @ 1.. = file.read(&mut chunk).ok()? {
        for piece in chunk[..read].split_inclusive(|&byte| byte == b'\n') {
            let kept = piece.len().min(line.len() - length);
            line[length..][..kept].copy_from_slice(&piece[..kept]);
            length += kept;
            if piece.ends_with(b"\n") {
                each(&line[..length]);
                length = 0;
            }
        }
    }
    Some(())
}

/// The number after `title`, on the line that begins with it.
pub(super) fn number_after(title: &str, file: impl AsRef<Path>) -> Option<u64> {
    let number = |line: &[u8]| {
        let rest = str::from_utf8(line).ok()?.strip_prefix(title)?;
        rest.split_whitespace().next()?.parse().ok()
    };
    let mut found = None;
    each_line(file, |line| found = found.or_else(|| number(line)))?;
    found
}

pub(super) fn number_in(file: impl AsRef<Path>) -> Option<u64> {
    number_after("", file)
}

/// The folder of each process that `/proc` shows.
pub(super) fn processes() -> Option<impl Iterator<Item = PathBuf>> {
    let is_process =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
    Some(fs::read_dir("/proc").ok()?.flatten().filter(is_process).map(|entry| entry.path()))
}
