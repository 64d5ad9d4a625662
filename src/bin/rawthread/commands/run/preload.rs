//! Finding the stand-in, and having the loader load it.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSymbol, ReadCache};

const FILE: &str = "rawthread-stand-in";

/// Cargo builds it, and installs it, beside this program.
pub fn library() -> Result<PathBuf> {
    let path =
        env::current_exe().context("cannot find this program's folder")?.with_file_name(FILE);
    ensure!(
        path.is_file(),
        "the stand-in is missing: {path:?}. `cargo build` and `cargo install` put it beside \
         rawthread, unless they are given --bin"
    );
    ensure!(
        cfg!(stand_in) && exports_pthread_create(&path)?,
        "this build has no stand-in, which needs a dynamically linked glibc: {path:?}"
    );
    Ok(path)
}

/// Where there can be no stand-in, the file is a program that only says so.
fn exports_pthread_create(path: &Path) -> Result<bool> {
    let file = ReadCache::new(File::open(path).with_context(|| format!("cannot read {path:?}"))?);
    let file = object::File::parse(&file).with_context(|| format!("{path:?} is damaged"))?;
    Ok(file.dynamic_symbols().any(|it| it.is_definition() && it.name() == Ok("pthread_create")))
}

/// Puts `library` last, so that a library that wraps `pthread_create` finds ours as the next.
pub fn add(library: &Path, command: &mut Command) -> Result<()> {
    let has = |bytes: &[u8]| library.as_os_str().as_bytes().iter().any(|it| bytes.contains(it));
    ensure!(!has(b":;$"), "the loader cannot take a path with `:`, `;` or `$` in it: {library:?}");
    match library.parent() {
        // A space separates preloads, but not folders to search.
        Some(folder) if has(b" ") => {
            append(command, "LD_LIBRARY_PATH", folder.as_os_str());
            append(command, "LD_PRELOAD", FILE.as_ref());
        }
        _ => append(command, "LD_PRELOAD", library.as_os_str()),
    }
    Ok(())
}

fn append(command: &mut Command, variable: &str, item: &OsStr) {
    let mut list = env::var_os(variable).unwrap_or_default();
    if !list.as_bytes().split(|&byte| byte == b':').any(|known| known == item.as_bytes()) {
        list.push(if list.is_empty() { "" } else { ":" });
        list.push(item);
        command.env(variable, list);
    }
}
