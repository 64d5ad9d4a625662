//! Programs of this machine give the same results under the stand-in, and glibc makes none of their threads.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::programs::{library, makers, source, under};
use crate::support::{Case, cases, run, skip, tool};

pub const CASES: &[Case] = cases![
    java,
    python,
    node,
    openmp,
    xz,
    git,
    jemalloc_with_its_own_threads,
    sanitizers_get_glibcs_threads,
    programs_can_link_against_it,
];

/// Returns what `command` printed.
fn compare(command: &mut Command, least_threads: usize) -> String {
    let plain = run(command).success().stdout;
    let (output, [ours, glibcs]) = makers(&under("", command));
    assert!(output == plain && !plain.is_empty(), "{output}\nis not\n{plain}");
    assert!(ours >= least_threads && glibcs == 0, "we made {ours} threads, and glibc {glibcs}");
    output
}

fn compile(compiler: &str, source: &Path, folder: &Path, flags: &[&str]) -> PathBuf {
    let program = folder.join("program");
    run(tool(compiler).arg(source).args(flags).arg("-o").arg(&program)).success();
    program
}

fn example() -> PathBuf {
    source("../../examples/stand_in.c")
}

fn java() {
    let folder = tempfile::tempdir().unwrap();
    run(tool("javac").arg("-d").arg(folder.path()).arg(source("real/Threads.java"))).success();
    let output = compare(tool("java").arg("-cp").arg(folder.path()).arg("Threads"), 1005);
    assert_eq!(output, "5 overflows, sum 499500\n");
}

fn python() {
    let script = "from concurrent.futures import ThreadPoolExecutor as Pool\n\
                  for _ in range(20): print(sum(Pool(4).map(abs, range(100))))";
    compare(tool("python3").args(["-c", script]), 20);
}

fn node() {
    assert_eq!(
        compare(tool("node").arg(source("real/workers.js")), 7).matches("RangeError").count(),
        3
    );
}

fn openmp() {
    let folder = tempfile::tempdir().unwrap();
    let program = compile("cc", &source("real/openmp.c"), folder.path(), &["-fopenmp"]);
    compare(&mut Command::new(program), 7);
}

fn xz() {
    tool("xz");
    compare(tool("sh").args(["-c", "seq 300000 | xz -1 -T4 --block-size=100k | cksum"]), 2);
}

fn git() {
    let folder = tempfile::tempdir().unwrap();
    for number in 0..50 {
        fs::write(folder.path().join(number.to_string()), format!("line {number}\n")).unwrap();
    }
    let git = |arguments: &str| {
        let mut git = tool("git");
        git.arg("-C").arg(folder.path()).args(arguments.split(' '));
        git
    };
    run(&mut git("init")).success();
    run(&mut git("add .")).success();
    compare(&mut git("grep --threads=4 line"), 4);
}

fn jemalloc_with_its_own_threads() {
    let folder = tempfile::tempdir().unwrap();
    let mut program = tool("sh");
    program.args(["-c", "LD_PRELOAD=libjemalloc.so.2:$LD_PRELOAD exec \"$0\""]);
    program.arg(compile("cc", &example(), folder.path(), &[]));
    program.env("MALLOC_CONF", "background_thread:true");
    if !run(&mut program).stderr.is_empty() {
        skip("needs libjemalloc.so.2");
    }
    compare(&mut program, 5);
}

fn sanitizers_get_glibcs_threads() {
    let folder = tempfile::tempdir().unwrap();
    for flags in [
        &["-fsanitize=thread"][..],
        &["-fsanitize=address"],
        &["-fsanitize=address", "-static-libasan"],
    ] {
        let mut program = tool("setarch");
        // The runtimes need the address space of an older kernel.
        program.arg("-R").arg(compile("cc", &example(), folder.path(), flags));
        let outcome = run(&mut under("", &program)).success();
        assert_eq!(outcome.stdout, run(&mut program).success().stdout);
        assert_eq!(outcome.stderr.matches("libc's own pthread_create").count(), 1, "{outcome}");
    }
}

/// With the commands of `docs/stand-in.md`.
fn programs_can_link_against_it() {
    let (folder, library) = (tempfile::tempdir().unwrap(), library());
    let flags = ["-Wl,--no-as-needed", library.to_str().unwrap()];
    let c = Command::new(compile("cc", &example(), folder.path(), &flags));
    assert_eq!(makers(&c), ("78498 primes below 1000000\n".to_owned(), [4, 0]));
    let cpp = compile("g++", &source("real/only_std_thread.cc"), folder.path(), &flags);
    assert_eq!(makers(&Command::new(cpp)), ("hello\n".to_owned(), [1, 0]));
}
