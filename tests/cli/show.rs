//! `show`: the JSON as a stored format.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::report::{assert_fits, assert_has, case, rawthread, tracing};
use crate::support::{Case, Outcome, cases, command_line, run};

pub const CASES: &[Case] = cases![
    a_saved_report_is_shown_whole,
    a_report_says_its_format_and_version,
    a_newer_report_is_refused,
    released_reports_open,
    what_a_release_did_not_record_is_not_guessed,
    a_summary_fits_beside_wide_figures,
    takes_a_report_as_editors_save_it,
    says_what_is_wrong_with_a_file,
    a_files_words_stay_text,
    no_number_in_a_file_is_trusted,
];

/// What each release wrote, oldest first. Add to them, and never replace one.
const RELEASED: [&str; 6] = [
    OLD_TRACE,
    OLD_EXPLANATION,
    include_str!("reports/trace-6b41bbf.json"),
    include_str!("reports/explain-6b41bbf.json"),
    include_str!("reports/trace-8a48b7c.json"),
    include_str!("reports/explain-8a48b7c.json"),
];
const OLD_TRACE: &str = include_str!("reports/trace-0.1.json");
const OLD_EXPLANATION: &str = include_str!("reports/explain-0.1.json");

const FORMATS: [&[&str]; 5] = [&[], &["-v"], &["--html", "-v"], &["--json"], &["--perfetto"]];

fn show(report: impl AsRef<[u8]>, options: &[&str]) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, report).unwrap();
    run(command_line().arg("show").arg(file.path()).args(options))
}

fn saved(command: &Command) -> String {
    run(&mut tracing(command, &["--json"])).stderr
}

fn new_reports() -> [String; 6] {
    let [failed, crashed, stillborn] =
        ["address-space", "crash overflow", "badly-pinned"].map(|it| saved(&case(it)));
    let [explained, inside, compared] =
        [&["explain", "rawthread"][..], &["show", "x86_64"], &["compare", "musl", "aarch64"]]
            .map(|command| rawthread(&[command, &["--json"]].concat()).success().stdout);
    [failed, crashed, stillborn, explained, inside, compared]
}

fn a_saved_report_is_shown_whole() {
    let words = [
        "RLIMIT_AS is 100 MiB",
        "It overflowed its stack.",
        "created",
        "yellow zone",
        "task_struct",
        "What differs",
    ];
    for (report, words) in new_reports().iter().zip(words) {
        assert_eq!(&show(report, &["--json"]).success().stdout, report);
        for options in &FORMATS[..3] {
            assert_has(&show(report, options).success().stdout, &[words]);
        }
    }
    let mut from_input = command_line();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, OLD_TRACE).unwrap();
    let output = from_input.args(["show", "-"]).stdin(file.reopen().unwrap()).output().unwrap();
    assert_eq!(output.stdout, show(OLD_TRACE, &[]).stdout.as_bytes());
}

/// Whether `new` has all that `old` has.
fn contains(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| contains(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| contains(new, old))
        }
        _ => new == old,
    }
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

fn a_report_says_its_format_and_version() {
    let explained = rawthread(&["explain", "bare", "--json"]).success().stdout;
    for (report, format) in [(saved(&case("address-space")), "trace"), (explained, "explain")] {
        let label = format!(r#"{{"format":"rawthread-{format}","version":2,"#);
        assert!(report.starts_with(&label), "{report}");
    }
    // The label decides, whatever other fields there are.
    let mut report = parse(OLD_EXPLANATION);
    report["format"] = json!("rawthread-explain");
    report["command"] = json!(["true"]);
    assert_eq!(show(report.to_string(), &[]).success().stdout, show(OLD_EXPLANATION, &[]).stdout);
}

fn a_newer_report_is_refused() {
    let mut known_shape = parse(OLD_TRACE);
    known_shape["version"] = json!(3);
    let new_shape = r#"{"format": "rawthread-other", "version": 3, "threads": {}}"#;
    for report in [&known_shape.to_string(), new_shape] {
        let outcome = show(report, &[]);
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(1), ""), "{outcome}");
        assert_has(&outcome.stderr, &["takes a newer rawthread", "found version 3"]);
        assert!(!outcome.stderr.contains("not a report"), "{outcome}");
    }
}

fn released_reports_open() {
    for old in RELEASED {
        let before = parse(old);
        assert!(contains(&parse(&show(old, &["--json"]).success().stdout), &before));
        let failures = before["failures"].as_array().map_or(&[][..], Vec::as_slice);
        let threads = before["threads"].as_array().unwrap().len();
        let [text, page, timeline] =
            [1, 2, 4].map(|index| show(old, FORMATS[index]).success().stdout);
        assert_fits(&text);
        assert_eq!(text.matches("First instruction").count(), threads);
        assert_eq!(page.matches(r#"<div class="sequence">"#).count(), threads);
        assert_eq!(parse(&timeline).to_string().matches(r#""cat":"thread""#).count(), threads);
        for shown in [text, page] {
            failures.iter().for_each(|it| assert_has(&shown, &[it["limit"].as_str().unwrap()]));
            assert_eq!(shown.contains("It overflowed its stack."), before["crash"].is_object());
        }
    }
}

fn what_a_release_did_not_record_is_not_guessed() {
    let text = show(OLD_TRACE, &[]).stdout;
    assert_has(
        &text,
        &["./cli_threads created 4 threads", "4 of unknown fate.", "outer unknown unknown"],
    );
    assert!(!text.contains("0 leaked"));
    assert_has(&show(OLD_EXPLANATION, &[]).stdout, &["glibc 2.36", "made by clone3 clone3 clone"]);
}

fn a_summary_fits_beside_wide_figures() {
    let mut report = parse(OLD_TRACE);
    let first = report["threads"][0].clone();
    // Titles of many lengths, and more groups than a brief report lists.
    let threads = (1..=24).map(|number| {
        let mut thread = first.clone();
        thread["tid"] = json!(1000 + number);
        thread["program"] = json!("p".repeat(2 * number));
        thread["stack_size"] = json!(8 << 20);
        thread["stack_used"] = json!(6500);
        thread["stack_used_bound"] = json!("at least");
        thread
    });
    report["threads"] = threads.collect();
    for (options, last) in [(FORMATS[0], "in 13 more groups"), (FORMATS[1], "#24")] {
        let text = show(report.to_string(), options).success().stdout;
        assert_has(&text, &["at least 6.3 KiB of 8 MiB", last]);
        assert_fits(&text);
    }
}

fn takes_a_report_as_editors_save_it() {
    // This also sorts the fields, which puts the version last.
    let report = show(OLD_TRACE, &["--json"]).success().stdout;
    let value = parse(&report);
    let indented = format!("\u{feff}{value:#}\n\n").replace('\n', "\r\n");
    let utf16 = indented.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in [indented.into_bytes(), utf16] {
        assert_eq!(show(variant, &[]).success().stdout, show(OLD_TRACE, &[]).stdout);
    }
}

fn says_what_is_wrong_with_a_file() {
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len((4 << 30) + 1).unwrap();
    let by_path = |path: &str| rawthread(&["show", path]);
    for (outcome, complaint) in [
        (show(&OLD_TRACE[..OLD_TRACE.len() / 2], &[]), "it is cut short"),
        (show("", &[]), "it is empty"),
        (show("<!doctype html>", &[]), "not a report"),
        (show("[1, 2]", &[]), "not a report"),
        (show(r#"{"traceEvents": []}"#, &[]), "not a report"),
        (show(r#"{"threads": [], "command": []}"#, &[]), "not a report"),
        (show(r#"{"format": "other", "threads": []}"#, &[]), r#"its `format` is "other""#),
        (show(r#"{"format": "rawthread-trace", "threads": []}"#, &[]), "no `command`"),
        (show(OLD_TRACE.repeat(2), &[]), "trailing characters"),
        (show(OLD_TRACE.replace(r#""lane":"child""#, r#""lane":7"#), &[]), "at line 1 column"),
        (show(format!(r#"{{"threads": {}"#, "[".repeat(1 << 20)), &[]), "not a report"),
        (by_path(huge.path().to_str().unwrap()), "larger than 4 GiB"),
        (by_path("/dev/zero"), "not a report"),
        (by_path("/no/such"), "No such file"),
        (by_path("/"), "Is a directory"),
    ] {
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(1), ""), "{outcome}");
        assert_has(&outcome.stderr, &["error: cannot read", complaint]);
    }
}

/// Calls `change` on every string and number, with the name of its field.
fn visit(value: &mut Value, name: &str, change: &impl Fn(&str, &mut Value)) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(name, it)| visit(it, name, change)),
        Value::Array(items) => items.iter_mut().for_each(|it| visit(it, name, change)),
        _ => change(name, value),
    }
}

fn show_changed(change: impl Fn(&str, &mut Value), check: impl Fn(&[&str], &str)) {
    for report in new_reports() {
        let mut report = serde_json::from_str(&report).unwrap();
        visit(&mut report, "", &change);
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, report.to_string()).unwrap();
        for options in FORMATS {
            // With colour forced, nothing is stripped on the way out.
            let mut show = command_line();
            show.arg("show").arg(file.path()).args(options).env_remove("NO_COLOR");
            check(options, &run(show.env("CLICOLOR_FORCE", "1")).success().stdout);
        }
    }
}

fn a_files_words_stay_text() {
    let change = |name: &str, value: &mut Value| {
        let keywords = [
            "format",
            "kind",
            "spawn",
            "lane",
            "fate",
            "made_by",
            "stack_used_bound",
            "aside",
            "state",
            "on",
        ];
        let is_keyword = keywords.contains(&name);
        if value.is_string() && !is_keyword {
            *value = json!("\"><script>\x1b[2J\u{202e}");
        }
    };
    show_changed(change, |options, shown| {
        assert!(!shown.contains("\x1b[2J") && !shown.contains('\u{202e}'), "{options:?}");
        assert_eq!(shown.contains("<script"), !options.contains(&"--html"), "{options:?}");
    });
}

fn no_number_in_a_file_is_trusted() {
    for extreme in [0, u64::MAX] {
        let change = |name: &str, value: &mut Value| {
            let is_wide = name.ends_with("_ns")
                || name.contains("size")
                || ["start", "instructions", "lazy_binding", "malloc_set_up", "bytes", "count"]
                    .contains(&name);
            if ["depth", "cpu_percent"].contains(&name) {
                *value = json!(extreme as u8);
            } else if value.is_number() && name != "version" {
                *value = if is_wide { json!(extreme) } else { json!(extreme as i32 & i32::MAX) };
            }
        };
        show_changed(change, |_, shown| assert!(!shown.is_empty() && !shown.contains("NaN")));
    }
}
