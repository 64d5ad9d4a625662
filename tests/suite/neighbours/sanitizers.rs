//! Under a sanitizer, `spawn` says why it makes no thread, and nothing crashes. With the feature
//! `pthread-fallback` it makes them, and the sanitizer has no complaint.

use std::path::Path;
use std::process::Command;

use crate::support::{Case, Outcome, cases, example, inapplicable, run, tool};

pub const TESTS: &[Case] = cases![
    a_sanitizer_in_the_host_is_named,
    a_sanitizer_linked_with_us_is_named,
    a_sanitizer_that_ignores_threads_is_accepted,
    thread_sanitizer_sees_races_and_joins,
];

const FALLS_BACK: bool = cfg!(feature = "pthread-fallback");
/// What `plugin_run` returns under a sanitizer.
const SUM: i32 = if FALLS_BACK { 5050 } else { -1 };

/// GCC's options, and what the error should say. Its static LeakSanitizer is not among them: in
/// GCC 12 that fails on an empty program.
const SHARED: [(&str, &str); 3] = [
    ("-fsanitize=address", "under AddressSanitizer"),
    ("-fsanitize=thread", "under ThreadSanitizer"),
    ("-fsanitize=leak", "under LeakSanitizer"),
];
const STATIC: [(&str, &str); 2] = [
    ("-fsanitize=address -static-libasan", "under AddressSanitizer"),
    ("-fsanitize=thread -static-libtsan", "under ThreadSanitizer"),
];

/// Runs `program` at fixed addresses: older runtimes cannot start where a new kernel puts things.
fn unrandomized(program: &Path) -> Command {
    let mut command = tool("setarch");
    command.arg("-R").arg(program);
    command
}

/// Builds the C host with `options`, and has it load the library that makes threads.
fn host_with(options: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let host = folder.path().join("host");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/host.c");
    run(tool("gcc").args(options.split(' ')).arg(source).arg("-o").arg(&host)).success();
    run(unrandomized(&host).arg(example("libplugin.so")))
}

fn a_sanitizer_in_the_host_is_named() {
    for (options, name) in SHARED.into_iter().chain(STATIC) {
        let outcome = host_with(options);
        assert!(outcome.stdout == format!("{SUM}\n") && outcome.stderr.contains(name), "{outcome}");
        let ending = (outcome.status.code(), outcome.stderr.lines().count());
        assert_eq!(ending, (Some((!FALLS_BACK).into()), 1), "{outcome}");
    }
}

/// As `rustc -Zsanitizer` links it: in one program with the crate, and not exported.
fn a_sanitizer_linked_with_us_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("main.c"), folder.path().join("main"));
    let main = format!("long plugin_run(int); int main() {{ return plugin_run(1) != {SUM}; }}");
    std::fs::write(&source, main).unwrap();
    for (options, name) in STATIC {
        let mut gcc = tool("gcc");
        gcc.args(options.split(' '));
        gcc.arg(&source).arg(example("libplugin.a")).args(["-Wl,--gc-sections", "-s", "-o"]);
        run(gcc.arg(&program)).success();
        let outcome = run(&mut unrandomized(&program)).success();
        assert!(outcome.stderr.contains(name), "{outcome}");
    }
}

fn a_sanitizer_that_ignores_threads_is_accepted() {
    assert_eq!(host_with("-fsanitize=undefined").success().stdout, "5050\n");
}

fn thread_sanitizer_sees_races_and_joins() {
    const MAIN: &str = "void plugin_call_twice(void (*)(void), _Bool in_turn);
        int counter;
        void add(void) { counter++; }
        int main(int count, char **words) { plugin_call_twice(add, count > 1); }";
    if !FALLS_BACK {
        inapplicable("needs the feature pthread-fallback");
    }
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("main.c"), folder.path().join("main"));
    std::fs::write(&source, MAIN).unwrap();
    let mut gcc = tool("gcc");
    gcc.arg("-fsanitize=thread").arg(&source).arg(example("libplugin.so"));
    run(gcc.arg("-o").arg(&program)).success();
    assert_eq!(run(unrandomized(&program).arg("in turn")).success().stderr, "");
    let raced = run(&mut unrandomized(&program));
    assert!(raced.stderr.contains("data race") && raced.stderr.contains("'counter'"), "{raced}");
}
