//! Finds the other programs that a test runs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{run, skip, tool};

/// Cargo's folder for this profile, or a copy of it.
fn build_folder() -> PathBuf {
    let executable = env::current_exe().unwrap();
    executable.ancestors().nth(2).unwrap().to_owned()
}

/// The `rawthread` command.
pub fn command_line() -> Command {
    Command::new(build_folder().join("rawthread"))
}

/// The built example `file`: `hello`, or `libplugin.so`.
pub fn example(file: &str) -> PathBuf {
    let path = build_folder().join("examples").join(file);
    if !path.exists() {
        skip(&format!("needs the example {file}: run `cargo build --examples`"));
    }
    path
}

/// What `tests/fixtures/Makefile` builds from C: `host` from `host.c`, `libtls.so` from `libtls.c`.
///
/// With `RAWTHREAD_TEST_STAGED` set, it was built ahead, for another glibc or architecture.
pub fn fixture(file: &str) -> PathBuf {
    let folder = build_folder().join("fixtures");
    if env::var_os("RAWTHREAD_TEST_STAGED").is_none() {
        tool("cc");
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
        let mut make = tool("make");
        make.arg("-C").arg(sources).arg(folder.join(file));
        run(make.env("OUT", &folder)).success();
    }
    folder.join(file)
}
