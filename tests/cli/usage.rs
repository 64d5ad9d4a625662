//! Help, colour, pipes and bad input.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::Command;
use std::ptr::null_mut;

use crate::report::{assert_fits, assert_has, rawthread, tracing};
use crate::support::{Case, cases, command_line, inapplicable, program, run, strace, tool};

pub const CASES: &[Case] = cases![
    help_has_examples,
    colour_is_for_terminals,
    a_closed_pipe_is_no_error,
    streams_that_cannot_be_written_cause_no_panic,
    completions_and_the_man_page_know_every_command,
    a_files_name_gets_a_hint_and_chooses_no_format,
    writes_to_a_file,
    an_unwritable_file_is_refused_before_anything_runs,
    a_full_disk_is_an_error,
    bad_arguments_are_named,
    a_command_that_cannot_run_gives_the_shells_status,
    a_denied_ptrace_is_explained,
];

fn talker() -> Command {
    program(|| println!("ran"))
}

fn help_has_examples() {
    for command in
        [&[][..], &["explain"], &["trace"], &["show"], &["compare"], &["experiment"], &["doctor"]]
    {
        let help = rawthread(&[command, &["--help"]].concat()).success().stdout;
        assert_fits(&help);
        assert_has(&help, &["Examples: rawthread"]);
        assert!(!help.contains("internal"));
    }
}

fn colour_is_for_terminals() {
    for (no_color, is_coloured) in [("", true), ("1", false)] {
        let (mut screen, mut terminal) = (0, 0);
        // SAFETY: the call stores two new descriptors, which are then ours.
        let (mut screen, terminal) = unsafe {
            if libc::openpty(&mut screen, &mut terminal, null_mut(), null_mut(), null_mut()) != 0 {
                inapplicable("this machine has no pseudo-terminals");
            }
            (File::from_raw_fd(screen), OwnedFd::from_raw_fd(terminal))
        };
        let mut command = command_line();
        command.args(["explain", "bare"]).env("TERM", "xterm").env("NO_COLOR", no_color);
        let mut child = command.stdout(terminal).spawn().unwrap();
        drop(command);
        let mut shown = Vec::new();
        // A terminal ends with an error in place of an end of file.
        screen.read_to_end(&mut shown).unwrap_err();
        assert!(child.wait().unwrap().success());
        assert_eq!(shown.contains(&0x1b), is_coloured);
    }
}

fn a_closed_pipe_is_no_error() {
    let commands = [
        &["explain", "bare"][..],
        &["--json"],
        &["doctor"],
        &["experiment"],
        &["--help"],
        &["man"],
        &["completions", "bash"],
        &["doctor", "--json"],
    ];
    for arguments in commands {
        let (_, writer) = io::pipe().unwrap();
        let output = command_line().args(arguments).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments:?}: {output:?}");
    }
    let (_, writer) = io::pipe().unwrap();
    let mut tracer = tracing(&program(|| std::process::exit(9)), &[]);
    assert_eq!(tracer.stderr(writer).status().unwrap().code(), Some(9));
}

fn streams_that_cannot_be_written_cause_no_panic() {
    const PANIC: i32 = 101;
    let rawthread = command_line().get_program().to_owned();
    let lines = [
        "explain bare -o -",
        "doctor",
        "experiment no-fs",
        "man",
        "completions zsh",
        "--no-such",
        "show /no/such",
        "trace --follow -- \"$0\" doctor",
        "explain bare -o /dev/null/a.html",
    ];
    for (line, streams) in lines.iter().flat_map(|it| [(it, ">&- 2>&-"), (it, ">/dev/full 2>&1")]) {
        let script = format!("exec \"$0\" {line} {streams}");
        let status = run(tool("sh").args(["-c", &script]).arg(&rawthread)).status;
        assert!(status.code().is_some_and(|code| code != PANIC), "{script}: {status}");
    }
}

fn completions_and_the_man_page_know_every_command() {
    let words = ["explain", "trace", "show", "experiment", "doctor", "perfetto", "duration"];
    for arguments in
        [&["man"][..], &["completions", "bash"], &["completions", "Zsh"], &["completions", "fish"]]
    {
        let text = rawthread(arguments).success().stdout;
        assert_has(&text, &words);
        assert!(!text.contains("internal"), "{text}");
    }
    assert_has(&rawthread(&["man"]).stdout, &[".TH rawthread 1", ".SH \"RAWTHREAD TRACE\""]);
}

fn a_files_name_gets_a_hint_and_chooses_no_format() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("x.HTML");
    let arguments = ["explain", "bare", "-o", page.to_str().unwrap(), "--html"];
    assert_has(&rawthread(&arguments[..4]).success().stderr, &["hint:", "--html"]);
    assert!(fs::read_to_string(&page).unwrap().starts_with("What it takes"));
    assert_eq!(rawthread(&arguments).success().stderr, "");
}

fn writes_to_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let outcome = rawthread(&["explain", "bare", "--html", "-o", file.path().to_str().unwrap()]);
    assert_eq!(outcome.success().stdout, "");
    assert!(fs::read_to_string(file.path()).unwrap().starts_with("<!doctype html>"));
    assert_has(&run(&mut tracing(&talker(), &["-o", "-"])).stdout, &["ran", "created 0 threads"]);
}

fn an_unwritable_file_is_refused_before_anything_runs() {
    let options = ["-o", "/proc/no/such/report"];
    for (outcome, code) in [(rawthread(&options), 1), (run(&mut tracing(&talker(), &options)), 125)]
    {
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(code), ""));
        assert_has(&outcome.stderr, &["cannot write \"/proc/no/such/report\": No such file"]);
    }
}

fn a_full_disk_is_an_error() {
    let outcome = run(&mut tracing(&talker(), &["-o", "/dev/full"]));
    assert_eq!(outcome.status.code(), Some(125));
    assert_has(&outcome.stderr, &["cannot write the report: No space left"]);
}

fn bad_arguments_are_named() {
    for (arguments, complaint) in [
        (&["trace"][..], "<COMMAND>"),
        (&["explain", "green"], "possible values: pthread, std, rawthread, bare"),
        (&["experiment", "no-such"], "possible values: no-vm"),
        (&["--json", "--html"], "cannot be used with"),
        (&["trace", "--perfetto", "--json", "true"], "cannot be used with"),
        (&["trace", "-p", "1", "true"], "cannot be used with"),
        (&["trace", "-p", "0"], "not in 1.."),
        (&["trace", "-p", "1", "--duration", "soon"], "such as 500ms"),
        (&["explain", "--affinity", "3-1"], "such as 0 or 0,2-3"),
        (&["doctor", "--stack-size", "big"], "such as 64k"),
        (&["doctor", "--stack-size", "0"], "cannot be empty"),
    ] {
        let outcome = rawthread(arguments);
        assert_eq!(outcome.status.code(), Some(2));
        assert_has(&outcome.stderr, &[complaint]);
    }
}

fn a_command_that_cannot_run_gives_the_shells_status() {
    for (path, code, why) in
        [("/no/such", 127, "No such file"), ("/proc", 126, "Permission denied")]
    {
        let outcome = rawthread(&["trace", "--", path]);
        assert_eq!(outcome.status.code(), Some(code));
        assert_has(&outcome.stderr, &[&format!("error: cannot run \"{path}\": {why}")]);
    }
}

/// A process has only one tracer, and `strace -f` gets there first. It also waits for every
/// process, so one that was left stopped would hang the test.
fn a_denied_ptrace_is_explained() {
    for (command, code) in [(&command_line(), 1), (&tracing(&talker(), &[]), 125)] {
        let outcome = strace(command, &["-e", "trace=none"]).outcome;
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(code), ""));
        assert_has(&outcome.stderr, &["error: ptrace was denied", "ptrace_scope"]);
    }
}
