//! Snapshots beside eu-stack and jstack, and of Python. `.ci/runtimes` runs these on other releases.

use std::collections::BTreeSet;

use super::{Hung, hangs};
use crate::report::functions;
use crate::runtimes::host_tools::java;
use crate::support::{Case, cases, run, tool, until};

pub const CASES: &[Case] = cases![
    frames_are_those_of_eu_stack,
    java_deadlocks_are_those_of_jstack,
    python_joins_are_followed,
];

fn frames_are_those_of_eu_stack() {
    let hung = Hung::fixture(&mut hangs());
    let report = hung.snapshot();
    let theirs = run(tool("eu-stack").args(["-q", "-p", &hung.pid])).success().stdout;
    let mut compared = 0;
    for thread in theirs.split("TID ").skip(1) {
        let (tid, frames) = thread.split_once(":\n").unwrap();
        let address =
            |line: &str| u64::from_str_radix(&line.split_whitespace().nth(1).unwrap()[2..], 16);
        let theirs: Vec<_> = frames.lines().map(|line| address(line).unwrap() % 4096).collect();
        let mut threads = report.main_threads.iter().chain(&report.threads);
        let ours = threads.find(|thread| thread.tid.to_string() == tid).unwrap();
        // Theirs are return addresses in the process, and ours lie inside the calls in each file.
        let mut addresses: Vec<_> =
            ours.frames.iter().map(|frame| (frame.address + 1) % 4096).collect();
        addresses.dedup();
        assert_eq!(addresses[1..], theirs[1..], "{ours:#x?}");
        compared += 1;
    }
    assert_eq!(compared, report.threads.len() + 1);
}

fn java_deadlocks_are_those_of_jstack() {
    let (mut java, _folder) = java("Locks");
    let hung = Hung::start(&mut java);
    let report = hung.snapshot();
    let dump = run(tool("jstack").arg(&hung.pid)).success().stdout;
    // Each cycle is a list of `"waiter": ... which is held by "owner"`.
    let cycles = dump.split("Found one Java-level deadlock").skip(1);
    let pairs = cycles.flat_map(|cycle| {
        let names: Vec<_> =
            cycle.split("Java stack").next().unwrap().split('"').skip(1).step_by(2).collect();
        names.chunks(2).map(|pair| (pair[0], pair[1])).collect::<Vec<_>>()
    });
    let theirs: BTreeSet<_> = pairs.collect();
    assert_eq!(theirs.len(), 7, "{dump}");
    let thread = |tid| report.threads.iter().find(|it| it.tid == tid).unwrap();
    let name = |tid| thread(tid).name.as_deref().unwrap();
    let ours = report
        .deadlocks
        .iter()
        .flatten()
        .map(|&tid| (name(tid), name(thread(tid).waits_for.unwrap())));
    assert_eq!(ours.collect::<BTreeSet<_>>(), theirs);
    assert_eq!(report.deadlocks.len(), 3);

    assert_eq!(report.named("joiner")[0].waits_for.map(name), Some("mixed-0"));
    let spinning = functions(&report.named("spinner")[0].frames);
    assert!(spinning.contains(&"Locks.spin"), "{spinning:?}");
    hung.assert_unharmed();
}

fn python_joins_are_followed() {
    const SOURCE: &str = "import os, sys, threading
def join(name): threads[name].join()
def begin(name): go.wait(); join(name)
go = threading.Event()
threads = {a: threading.Thread(target=begin, args=(b,), name=a) for a, b in ['xy', 'yx']}
for thread in threads.values(): thread.start()
go.set(); print('ready', flush=True); sys.stdin.read(); os._exit(0)";
    let hung = Hung::start(tool("python3").args(["-c", SOURCE]));
    until(|| !hung.snapshot().deadlocks.is_empty());
    let report = hung.snapshot();
    assert_eq!(report.deadlocked(), [["x", "y"]]);
    let own =
        report.named("x")[0].frames.iter().filter(|it| it.file.as_deref() == Some("<string>"));
    assert_eq!(own.map(|it| it.line.unwrap()).collect::<Vec<_>>(), [2, 3]);
    hung.assert_unharmed();
}
