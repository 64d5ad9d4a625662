//! Threads that pile up, and the gate for CI.

pub mod host_tools;

use std::path::Path;
use std::process::Command;

use crate::report::{
    Group, Report, assert_fits, assert_has, case_of, functions, rawthread, trace, trace_with,
    tracing,
};
use crate::support::{Case, cases, fixture, run, until};

pub const CASES: &[Case] = cases![
    the_caller_that_leaks_comes_first,
    the_gate_fails_only_for_a_broken_rule,
    the_gate_counts_each_run_of_a_program_apart,
    a_duration_ends_a_command,
];

fn service(arguments: &str) -> Command {
    case_of(fixture("cli_leaks"), arguments)
}

pub fn made_in<'a>(report: &'a Report, function: &str) -> &'a Group {
    let is_it = |it: &&Group| functions(&it.created_at).iter().any(|it| it.ends_with(function));
    let found: Vec<_> = report.groups.iter().filter(is_it).collect();
    assert_eq!(found.len(), 1, "{function} in {:#?}", report.groups);
    found[0]
}

fn the_caller_that_leaks_comes_first() {
    let saved = tempfile::NamedTempFile::new().unwrap();
    let path = saved.path().to_str().unwrap();
    run(&mut tracing(&service("leaks"), &["--json", "-o", path])).success();
    let report = Report::parse(&std::fs::read_to_string(path).unwrap());
    // The depth of the recursion in `retry` makes no group of its own.
    let [upload, ok, pool] =
        ["handle_upload", "handle_ok", "fill_pool"].map(|it| made_in(&report, it));
    assert_eq!(upload.tids, report.groups[0].tids);
    let rounds = ok.tids.len();
    let summary = |it: &Group| (it.alive, it.peak_alive, it.trend.clone());
    assert_eq!(summary(upload), (rounds, rounds, Some("growing".into())));
    assert_eq!(summary(ok), (0, 1, None));
    assert_eq!(summary(pool), (8, 8, Some("level".into())));
    assert_eq!([&upload.name, &pool.name], ["upload", "pool-*"]);
    assert_eq!(functions(&upload.created_at)[0], "spawn");
    assert!(report.named("upload").iter().all(|it| it.fate.as_deref() == Some("running")));

    let first = report.named("upload")[0];
    let size = upload.stack_advice["size"].as_u64().unwrap();
    assert!(first.stack_used.unwrap() * 2 <= size && size < first.stack_size.unwrap());
    let each = upload.stack_advice["saves"].as_u64().unwrap() / rounds as u64;
    assert!((each + size).abs_diff(first.stack_size.unwrap()) < 128 << 10, "{each} and {size}");

    let text = rawthread(&["show", path]).success().stdout;
    assert_fits(&text);
    let (finding, summary) = text.split_once("Summary").unwrap();
    assert_has(finding, &["Threads pile up in group #1, upload", "< handle_upload (cli_leaks.c:"]);
    assert_eq!(finding.matches("pile up").count(), 1, "{text}");
    assert_has(summary, &[&format!("{rounds}, growing"), "8, level", "< handle_ok (cli_leaks.c:"]);
    assert_has(&rawthread(&["show", path, "--html"]).success().stdout, &["Threads pile up"]);
}

fn the_gate_fails_only_for_a_broken_rule() {
    let cases: [(_, &[_], _, _); 6] = [
        ("leaks", &["--fail-on-leak"], 3, "piled up in group #1, upload"),
        ("leaks 5", &["--fail-on-leak"], 5, "piled up"),
        (
            "leaks",
            &["--fail-on-leak", "--max-alive=7", "--ignore=HANDLE_up", "--ignore=p*l-?"],
            0,
            "",
        ),
        ("leaks", &["--max-alive=8", "--ignore=handle_ok"], 3, "--max-alive 8:"),
        ("fine", &["--fail-on-leak", "--max-alive=8"], 0, ""),
        ("fine", &["--max-alive=7"], 3, "8 threads stayed alive in group #2, pool-*"),
    ];
    for (arguments, options, status, words) in cases {
        let (_, outcome) = trace_with(&service(arguments), options);
        assert_eq!(outcome.status.code(), Some(status), "{arguments} {options:?}: {outcome}");
        assert_has(&outcome.stderr, &[words]);
        assert_eq!(outcome.stderr.is_empty(), words.is_empty(), "{outcome}");
    }
}

fn the_gate_counts_each_run_of_a_program_apart() {
    let mut script = Command::new("sh");
    script
        .args(["-c", "for n in 1 2 3 4 5; do \"$0\" fine & sleep 0.1; done; wait"])
        .arg(fixture("cli_leaks"));
    let (report, outcome) = trace_with(&script, &["--fail-on-leak", "--max-alive", "8"]);
    outcome.success();
    assert_eq!(made_in(&report, "fill_pool").alive, 40);
    assert!(
        trace(&service("fine")).0.groups.iter().all(|it| it.trend.as_deref() != Some("growing"))
    );
}

/// This one ignores `SIGTERM`.
fn a_duration_ends_a_command() {
    let (report, outcome) = trace_with(&service("for-ever"), &["--duration", "1s"]);
    outcome.success();
    assert_eq!((report.exit_code, report.signal), (None, None));
    let main = &report.main_threads[0];
    assert!(main.state.is_some() && main.cpu_ns.is_some(), "{main:#?}");
    until(|| !Path::new(&format!("/proc/{}", main.pid)).exists());
}
