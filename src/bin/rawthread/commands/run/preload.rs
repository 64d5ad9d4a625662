//! Finding the stand-in, and having the loader load it.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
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
    build_for_cargo_run(&path)?;
    ensure!(
        path.is_file(),
        "the stand-in is missing: {path:?}. `cargo build` and `cargo install` put it beside \
         rawthread, unless they are given --bin"
    );
    // Where there can be no stand-in, the file is a program that only says so.
    ensure!(
        cfg!(stand_in) && exports(&path, "pthread_create")?,
        "this build has no stand-in, which needs a dynamically linked glibc: {path:?}"
    );
    Ok(path)
}

/// `cargo run` builds only the program that it runs. So there we ask for the other, if it is missing or
/// older than the sources that Cargo has listed beside it.
fn build_for_cargo_run(path: &Path) -> Result<()> {
    let is_ours = cfg!(stand_in)
        && env::var_os("CARGO_PKG_NAME").is_some_and(|name| name == env!("CARGO_PKG_NAME"));
    let (Some(cargo), Some(folder)) = (env::var_os("CARGO").filter(|_| is_ours), path.parent())
    else {
        return Ok(());
    };
    let changed = |file: &Path| file.metadata().and_then(|it| it.modified()).ok();
    let sources = fs::read_to_string(path.with_extension("d")).unwrap_or_default();
    let newest = sources.split_whitespace().filter_map(|file| changed(file.as_ref())).max();
    // Cargo marks each folder that it builds in.
    if changed(path) > newest || !folder.join(".cargo-lock").exists() {
        return Ok(());
    }
    let profile = folder.file_name().filter(|&name| name != "debug").unwrap_or("dev".as_ref());
    let mut build = Command::new(cargo);
    build.args(["build", "--bin", FILE, "--profile"]).arg(profile);
    let mut above = folder.parent();
    if above.is_some_and(|it| it.ends_with(env!("TARGET"))) {
        build.args(["--target", env!("TARGET")]);
        above = above.and_then(Path::parent);
    }
    build.arg("--target-dir").args(above);
    build.current_dir(env::var_os("CARGO_MANIFEST_DIR").context("Cargo names no package")?);
    ensure!(build.status().context("cannot run Cargo")?.success(), "cannot build the stand-in");
    Ok(())
}

fn exports(path: &Path, name: &str) -> Result<bool> {
    let file = ReadCache::new(File::open(path).with_context(|| format!("cannot read {path:?}"))?);
    let file = object::File::parse(&file).with_context(|| format!("{path:?} is damaged"))?;
    Ok(file.dynamic_symbols().any(|it| it.is_definition() && it.name() == Ok(name)))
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

/// AddressSanitizer ends a program that has any library before its own. The stand-in's default options
/// turn that off, but are not read if `program` has its own.
pub fn calm_address_sanitizer(program: &Path, command: &mut Command) {
    if exports(program, "__asan_default_options").unwrap_or(false) {
        append(command, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
    }
}

fn append(command: &mut Command, variable: &str, item: &OsStr) {
    let mut list = env::var_os(variable).unwrap_or_default();
    if !list.as_bytes().split(|&byte| byte == b':').any(|known| known == item.as_bytes()) {
        list.push(if list.is_empty() { "" } else { ":" });
        list.push(item);
        command.env(variable, list);
    }
}
