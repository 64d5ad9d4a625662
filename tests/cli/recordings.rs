//! The recordings that the command carries, and `compare`.

use std::fs;

use serde_json::{Value, json};

use crate::inside::{inside, list};
use crate::report::{assert_fits, assert_has, rawthread};
use crate::support::{Case, cases, command_line, inapplicable, run};

pub const CASES: &[Case] = cases![
    this_libcs_recording_has_the_steps_of_a_fresh_run,
    show_plays_each_recording,
    show_prefers_a_file_of_that_name,
    compare_leads_with_what_differs,
    compare_takes_this_machine_and_files,
];

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

/// Those of `explain --inside`, with their names.
fn recordings() -> Vec<(String, Value)> {
    let listed = rawthread(&["show", "--list"]).success().stdout;
    let names =
        listed.lines().filter_map(|line| line.split(' ').next().filter(|it| !it.is_empty()));
    let all = names.map(|name| {
        (name.to_owned(), parse(&rawthread(&["show", name, "--json"]).success().stdout))
    });
    all.filter(|(_, report)| report["threads"][0]["inside"].is_object()).collect()
}

/// Each lane's steps, with their reasons and the named fields that were built in them. How the lanes
/// interleave is left to chance, as are the steps that only one of the two has to take.
fn steps(report: &Value) -> Vec<Value> {
    let is_chance =
        |step: &&Value| ["lock", "list thread", "wake joiner"].iter().any(|&it| step["name"] == it);
    let lanes = list(&report["threads"]).iter().flat_map(|it| [(it, "creator"), (it, "child")]);
    let steps = lanes.flat_map(|(thread, lane)| {
        list(&thread["steps"])
            .iter()
            .filter(move |step| step["lane"] == lane)
            .filter(move |it| !is_chance(it))
    });
    let outline = |step: &Value| {
        let built = list(&step["inside"]["fields"])
            .iter()
            .filter(|_| step["name"] == "build control block");
        let named: Vec<_> = built.map(|it| &it["name"]).filter(|it| it.is_string()).collect();
        json!([step["lane"], step["name"], step["why"], named])
    };
    steps.map(outline).collect()
}

/// If this fails, run `.ci/record`.
fn this_libcs_recording_has_the_steps_of_a_fresh_run() {
    let fresh = inside(&["pthread"]);
    let is_like = |report: &Value| {
        ["architecture", "libc"].iter().all(|it| report["machine"][it] == fresh["machine"][it])
    };
    let Some((name, recorded)) = recordings().into_iter().find(|(_, report)| is_like(report))
    else {
        inapplicable("no recording is of this libc");
    };
    assert_eq!(steps(&recorded), steps(&fresh), "{name}");
    let convention = |report: &Value| report["threads"][0]["inside"]["convention"].clone();
    assert_eq!(convention(&recorded), convention(&fresh), "{name}");
}

fn show_plays_each_recording() {
    let all = recordings();
    let names: Vec<_> = all.iter().map(|(name, _)| name.as_str()).collect();
    assert_eq!(names, ["x86_64", "x86_64-glibc-2.44", "aarch64", "aarch64-glibc-2.44", "musl"]);
    for (name, report) in &all {
        let is_emulated = report["recorded"]["emulated"].as_bool().unwrap();
        assert_eq!(is_emulated, name.starts_with("aarch64"));
        assert!(report.get("notes").is_none() && !report.to_string().contains("\"/"), "{name}");
        for format in [&[][..], &["-v"], &["--html"]] {
            let shown =
                rawthread(&[&["show", &name.to_uppercase()], format].concat()).success().stdout;
            assert_has(&shown, &["Recorded on", "pthread_create", "task_struct", "kernel stack"]);
            assert_eq!(shown.contains(" µs"), !is_emulated, "{shown}");
            if format != ["--html"] {
                assert_fits(&shown);
            }
        }
    }
}

fn show_prefers_a_file_of_that_name() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("musl"), include_str!("reports/trace-0.1.json")).unwrap();
    fs::create_dir(folder.path().join("aarch64")).unwrap();
    let show = |name| run(command_line().args(["show", name]).current_dir(&folder));
    assert_has(&show("musl").success().stdout, &["created 4 threads"]);
    assert_has(&show("aarch64").success().stdout, &["Recorded on"]);
    assert_has(&show("sparc").stderr, &["No such file", "The recordings are x86_64, "]);
}

fn compare_leads_with_what_differs() {
    let text = rawthread(&["compare", "aarch64", "x86_64"]).success().stdout;
    assert_fits(&text);
    let differs =
        text.split_once("What differs").unwrap().1.split_once("What is the same").unwrap().0;
    assert_has(
        differs,
        &["the call clone clone3", "x3: tls x4: child_tid", "tpidr_el0", "fs_base"],
    );
    assert_has(
        differs,
        &["above the thread pointer below the thread pointer", "page size 16 KiB 4 KiB"],
    );
    assert_has(&text, &["≠ clone", "emulated by QEMU"]);
    assert!(!differs.contains("flags CLONE") && !text.contains("≠ exit"), "{text}");

    let page = rawthread(&["compare", "musl", "x86_64", "--html"]).success().stdout;
    assert_has(&page, &["What differs", "no such step", "register rseq", "pthread_create"]);
    assert!(!rawthread(&["compare", "musl", "musl"]).success().stdout.contains("What differs"));
}

fn compare_takes_this_machine_and_files() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    rawthread(&["compare", "aarch64", "--json", "-o", path]).success();
    let saved = fs::read_to_string(path).unwrap();
    let here = &parse(&saved)["sides"][1];
    assert!(
        here["recorded"].is_null() && here["machine"]["architecture"] == std::env::consts::ARCH
    );
    assert_eq!(rawthread(&["show", path, "--json"]).success().stdout, saved);
    assert_has(&rawthread(&["compare", path]).stderr, &["not a report of `explain`"]);

    fs::write(path, include_str!("reports/explain-0.1.json")).unwrap();
    let old = rawthread(&["compare", path, "aarch64"]).success().stdout;
    assert_has(&old, &["the call clone3 clone", "Known of one only its arguments - x0: flags"]);
    rawthread(&["explain", "bare", "--json", "-o", path]).success();
    assert_has(&rawthread(&["compare", path, "musl"]).stderr, &["no kind of thread in common"]);
}
