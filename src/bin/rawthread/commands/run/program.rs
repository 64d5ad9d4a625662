//! Whether a program can take a preloaded library. The loader would ignore it in silence.

#![allow(unsafe_code)]

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, ptr};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, getgid, getuid};
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache};

/// Why a program runs without the stand-in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    Static,
    OtherLoader,
    SetUserId,
    SetGroupId,
    Capabilities,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Static => "is statically linked",
            Self::OtherLoader => "is not built for this machine's 64-bit glibc or musl",
            Self::SetUserId => "is set-user-id",
            Self::SetGroupId => "is set-group-id",
            Self::Capabilities => "has file capabilities",
        })
    }
}

/// The file that will be loaded: the command, or the interpreter of a script.
/// `None` if it cannot be found, which the exec will report.
pub fn file(command: &OsStr) -> Option<PathBuf> {
    /// As deep as the kernel follows interpreters that are scripts themselves.
    const MOST_SCRIPTS: usize = 5;
    let mut path = search(command)?;
    for _ in 0..MOST_SCRIPTS {
        let Some(next) = interpreter(&path) else { break };
        path = next;
    }
    Some(path)
}

/// What keeps the stand-in out of that file.
pub fn obstacle(file: &Path) -> Option<Obstacle> {
    linking(file).or_else(|| privileges(file))
}

fn search(command: &OsStr) -> Option<PathBuf> {
    let can_run = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if command.as_bytes().contains(&b'/') {
        return Some(command.into()).filter(can_run);
    }
    let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&folders).map(|folder| folder.join(command)).find(can_run)
}

/// The first bytes of a file: as many as the kernel looks at.
fn head(path: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    File::open(path).ok()?.take(256).read_to_end(&mut head).ok()?;
    Some(head)
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let head = head(script)?;
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let word = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty())?;
    Some(PathBuf::from(OsStr::from_bytes(word))).filter(|path| path.is_file())
}

fn linking(path: &Path) -> Option<Obstacle> {
    const LOADERS: [&str; 2] = match cfg!(target_arch = "x86_64") {
        true => ["ld-linux-x86-64.so.2", "ld-musl-x86_64.so.1"],
        false => ["ld-linux-aarch64.so.1", "ld-musl-aarch64.so.1"],
    };
    let is_loader = |path: &[u8]| LOADERS.iter().any(|name| path.ends_with(name.as_bytes()));
    // The loader itself has no loader, and can be run as a program.
    if !head(path)?.starts_with(b"\x7fELF") || is_loader(path.as_os_str().as_bytes()) {
        return None;
    }
    let file = &ReadCache::new(File::open(path).ok()?);
    let Ok(header) = FileHeader64::<LittleEndian>::parse(file) else {
        return Some(Obstacle::OtherLoader);
    };
    let segments = header.program_headers(LittleEndian, file).ok()?;
    match segments.iter().find_map(|segment| segment.interpreter(LittleEndian, file).ok()?) {
        None => Some(Obstacle::Static),
        Some(loader) => (!is_loader(loader)).then_some(Obstacle::OtherLoader),
    }
}

/// Only a program that gains something by its exec is shielded from preloads.
fn privileges(path: &Path) -> Option<Obstacle> {
    let file = path.metadata().ok()?;
    let has = |bits| file.mode() & bits == bits;
    let is_ignored = statvfs(path).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_NOSUID))
        || nix::sys::prctl::get_no_new_privs() == Ok(true);
    if is_ignored {
        None
    } else if has(libc::S_ISUID) && file.uid() != getuid().as_raw() {
        Some(Obstacle::SetUserId)
    } else if has(libc::S_ISGID | libc::S_IXGRP) && file.gid() != getgid().as_raw() {
        Some(Obstacle::SetGroupId)
    } else {
        (!getuid().is_root() && has_capabilities(path)).then_some(Obstacle::Capabilities)
    }
}

fn has_capabilities(path: &Path) -> bool {
    // SAFETY: with no buffer, the call only returns the attribute's size.
    CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| unsafe {
        libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), ptr::null_mut(), 0) > 0
    })
}
