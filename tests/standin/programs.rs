//! The programs of the folder beside this file, and running a command under the stand-in.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{command_line, run, strace, tool};

/// What `programs/Makefile` builds: `joins` from `joins.c`, `liblocal.so` from `liblocal.c`.
pub fn built(name: &str) -> PathBuf {
    let folder = Path::new(command_line().get_program()).with_file_name("fixtures");
    let file = folder.join(format!("standin_{name}"));
    if env::var_os("RAWTHREAD_TEST_STAGED").is_none() {
        tool(if name == "unwinding" { "g++" } else { "cc" });
        let mut make = tool("make");
        run(make.arg("-C").arg(source("programs")).arg(&file).env("OUT", folder)).success();
    }
    file
}

/// A file of this folder.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/standin").join(path)
}

/// One case of a program.
pub fn case(program: &str, name: &str) -> Command {
    let mut command = Command::new(built(program));
    command.arg(name);
    command
}

/// `rawthread run OPTIONS -- COMMAND`.
pub fn under(options: &str, command: &Command) -> Command {
    let mut outer = command_line();
    outer.arg("run").args(options.split_whitespace()).arg("--");
    outer.arg(command.get_program()).args(command.get_args());
    outer.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer
}

pub fn library() -> PathBuf {
    run(command_line().args(["run", "--print-library"])).success().stdout.trim_end().into()
}

/// Runs `command`. Returns what it printed, and how many threads we and glibc made.
///
/// glibc asks for `clone3` first, and we never do.
pub fn makers(command: &Command) -> (String, [usize; 2]) {
    let trace =
        strace(command, &["--seccomp-bpf", "-e", "trace=clone,clone3", "-e", "signal=none"]);
    let threads = |name| trace.named(name).iter().filter(|it| it.args.contains("_THREAD")).count();
    let made = [threads("clone"), threads("clone3")];
    (trace.outcome.success().stdout, made)
}
