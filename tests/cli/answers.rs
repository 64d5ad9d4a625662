//! The questions that `trace` answers: who, why not, what then, how deep, how long, and what matters.

use std::process::Command;
use std::{fs, hint, thread};

use nix::sys::resource::{Resource, setrlimit};
use serde_json::Value;

use crate::report::{
    Report, Thread, assert_fits, assert_has, case, case_of, functions, rawthread, trace, tracing,
};
use crate::support::{Case, cases, fixture, inapplicable, program, run, scaled, until};
use crate::trace::named;

pub const CASES: &[Case] = cases![
    names_the_start_routine_and_the_place_of_creation,
    a_stripped_program_gets_module_and_offset,
    a_rust_threads_place_is_not_in_std,
    tells_what_became_of_each_thread,
    tells_fates_however_the_process_ends,
    tells_fates_on_stacks_of_the_programs_own,
    tells_the_fates_of_rust_threads,
    measures_stacks,
    tells_touched_zeroes_from_pages_that_were_only_brought_in,
    the_search_for_a_caller_deepens_no_stack,
    names_the_limit_that_refused_a_stack,
    names_the_limit_that_refused_a_clone,
    a_creation_that_fails_after_the_clone_is_no_thread,
    a_pinned_pthread_has_no_handshake,
    other_calls_that_fail_are_no_failures,
    tells_who_crashed_and_whether_by_overflow,
    sees_the_overflow_behind_rusts_abort,
    times_each_step,
    opens_with_what_went_wrong,
    shows_main_threads,
    groups_a_crowd_on_one_screen,
    says_the_same_on_a_page,
    follows_as_it_happens,
    writes_a_timeline_for_perfetto,
];

fn text(command: &Command, options: &[&str]) -> String {
    run(&mut tracing(command, options)).stderr
}

fn names_the_start_routine_and_the_place_of_creation() {
    let source = include_str!("../fixtures/cli_cases.c");
    let line = source.lines().position(|line| line.contains("the place of creation")).unwrap() + 1;
    let (report, _) = trace(&case("crowd 1"));
    let routines: Vec<_> = report.threads.iter().map(|it| it.start_routine.as_deref()).collect();
    assert_eq!(routines, ["waits", "quick", "uses", "uses", "uses"].map(Some));

    let frames = &report.threads[0].created_at;
    let start = frames.iter().position(|it| it.function.as_deref() == Some("start"));
    let start = start.unwrap_or_else(|| panic!("{frames:#x?}"));
    assert_eq!(
        functions(&frames[start - 1..start + 3]),
        ["pthread_create", "start", "pool", "main"]
    );
    assert_eq!(frames[start].line, Some(line));
    assert!(frames[start].file.as_ref().unwrap().ends_with("cli_cases.c"));
    assert!(frames[start].module.as_ref().unwrap().ends_with("/cli_cases"));
    let place = format!("created at start (cli_cases.c:{line}) < pool (cli_cases.c:");
    assert_has(&text(&case("crowd 1"), &[]), &["waits (cli_cases.c:", &place]);
}

fn a_stripped_program_gets_module_and_offset() {
    let command = case_of(fixture("cli_cases_stripped"), "crowd 2");
    let (report, _) = trace(&command);
    let thread = &report.threads[0];
    assert_eq!(thread.start_routine, None);
    assert!(thread.created_at.len() >= 5, "{thread:#x?}");
    for frame in thread.created_at.iter().chain(&thread.start_frame) {
        assert!(frame.function.is_none() && frame.address != 0);
        assert!(frame.module.as_ref().unwrap().ends_with("/cli_cases_stripped"));
    }
    let routine = format!("cli_cases_stripped+{:#x}", thread.start_frame.as_ref().unwrap().address);
    let joined = if detach_joins(thread) { " joined" } else { "4 joined" };
    assert_has(&text(&command, &[]), &[&routine, "#3", &format!("{joined}, 0 detached, 3 leaked")]);
}

fn a_rust_threads_place_is_not_in_std() {
    assert_has(
        &text(&program(|| named("one", || ())), &[]),
        &["created at cli::trace::named (trace.rs:"],
    );
}

/// In the `fates` programs, each thread's name begins with its fate.
#[track_caller]
pub fn assert_fates_are_as_named(report: &Report) {
    assert!(!report.threads.is_empty());
    report.threads.iter().for_each(assert_fate_is_as_named);
}

#[track_caller]
pub fn assert_fate_is_as_named(thread: &Thread) {
    let (name, fate) = (thread.name.as_deref().unwrap(), thread.fate.as_deref());
    // There a detach that comes after the end is done by a join, which nothing tells from it.
    let may_be_late = name.starts_with("joined") || name.starts_with("detached la");
    let is_hidden = || thread.released && may_be_late && detach_joins(thread);
    assert!(fate.map_or_else(is_hidden, |fate| name.starts_with(fate)), "{name}: {fate:?}");
}

fn detach_joins(thread: &Thread) -> bool {
    let clone = &thread.step("clone").unwrap().calls.last().unwrap().text;
    let has_one_word = clone.contains("parent_tid=tid word");
    !has_one_word && (thread.made_by.as_deref() == Some("glibc") || thread.start_routine.is_none())
}

fn tells_what_became_of_each_thread() {
    for program in ["cli_cases", "cli_cases_stripped"] {
        let (report, outcome) = trace(&case_of(fixture(program), "fates"));
        outcome.success();
        assert_eq!(report.threads.len(), 19);
        assert_fates_are_as_named(&report);
    }
    assert_has(&text(&case("fates"), &[]), &["detached, 4 leaked, 1 still running"]);
}

fn tells_fates_however_the_process_ends() {
    for how in ["fates exec", "fates kill", "fates fork"] {
        let (report, _) = trace(&case(how));
        assert_eq!(report.threads.len(), 19);
        assert_fates_are_as_named(&report);
        assert!(report.crash.is_none());
    }
}

fn tells_fates_on_stacks_of_the_programs_own() {
    let (report, _) = trace(&case("own-stacks"));
    if report.threads[0].made_by.as_deref() == Some("musl") {
        inapplicable("musl's join leaves no sign on a stack that it did not map");
    }
    assert_fates_are_as_named(&report);
}

fn tells_the_fates_of_rust_threads() {
    let (report, _) = trace(&program(|| {
        let spawn = |name: &str| {
            let thread = thread::Builder::new().name(name.to_owned()).spawn(thread::park).unwrap();
            thread.thread().clone()
        };
        let forgotten = thread::Builder::new().name("leaked".to_owned()).spawn(|| ()).unwrap();
        std::mem::forget(forgotten);
        spawn("detached").unpark();
        named("joined", || ());
        until(|| fs::read_dir("/proc/self/task").unwrap().count() == 1);
    }));
    assert_fates_are_as_named(&report);
}

fn measures_stacks() {
    let (report, _) = trace(&case("depths"));
    assert_eq!(report.threads.len(), 7);
    let slack = (32 << 10) + 2 * rawthread::raw::page_size() as u64;
    for thread in &report.threads {
        let touched = thread.name.as_ref().unwrap().parse::<u64>().unwrap() << 10;
        // There glibc leaves 128 KiB of the first thread's frames on the stack that the second gets.
        if cfg!(target_arch = "aarch64") && touched == 1 << 10 && thread.stack_used.is_none() {
            continue;
        }
        let used = thread.stack_used.unwrap_or_else(|| panic!("{thread:#x?}"));
        assert!((touched..touched + slack).contains(&used), "{used} for {touched}");
    }
    assert_has(&text(&case("depths"), &[]), &["MiB of 8.0 MiB", "deepest stack"]);
}

fn tells_touched_zeroes_from_pages_that_were_only_brought_in() {
    let (report, outcome) = trace(&case("blank-pages"));
    outcome.success();
    let slack = (32 << 10) + 2 * rawthread::raw::page_size() as u64;
    let [to_boundary, from_malloc, locked, zeroed, guarded, huge] = &report.threads[..] else {
        panic!("{report:#?}")
    };
    let is_about = |thread: &Thread| {
        let touched = thread.name.as_ref().unwrap().parse::<u64>().unwrap() << 10;
        thread.stack_used.unwrap().abs_diff(touched) < slack
    };
    let is_bound = |thread: &Thread| thread.stack_used_bound.as_deref() == Some("at least");
    for thread in [to_boundary, from_malloc, guarded] {
        assert!(is_about(thread) && thread.stack_used_bound.is_none(), "{thread:#x?}");
    }
    assert!(is_about(locked) && is_bound(locked), "{locked:#x?}");
    assert!(zeroed.stack_used < Some(500 << 10) && is_bound(zeroed), "{zeroed:#x?}");
    // It is a bound only if the kernel had a huge page to give.
    assert!(is_about(huge), "{huge:#x?}");
}

fn the_search_for_a_caller_deepens_no_stack() {
    let (report, outcome) = trace(&case("pointed-at"));
    outcome.success();
    let shallow = &report.threads[0];
    assert!(shallow.stack_used.unwrap() < 256 << 10, "{shallow:#x?}");
    assert_eq!(shallow.stack_used_bound, None);
}

fn names_the_limit_that_refused_a_stack() {
    for program in ["cli_cases", "cli_cases_stripped"] {
        for (what, limit) in
            [("address-space", "RLIMIT_AS is 100 MiB"), ("data", "RLIMIT_DATA is 60 MiB")]
        {
            let (report, outcome) = trace(&case_of(fixture(program), what));
            assert_eq!(report.threads.len().to_string(), outcome.stdout);
            if report.threads[0].made_by.as_deref() == Some("musl") && program != "cli_cases" {
                continue;
            }
            let [failure] = &report.failures[..] else { panic!("{:#?}", report.failures) };
            assert_eq!((failure.creator, &*failure.errno), (report.threads[0].pid, "ENOMEM"));
            assert!(["mmap", "mprotect"].contains(&&*failure.call));
            assert_has(failure.limit.as_deref().unwrap(), &[limit]);
            assert_eq!(functions(&failure.created_at).contains(&"exhaust"), program == "cli_cases");
        }
    }
    let text = text(&case("address-space"), &[]);
    assert_has(&text, &["ENOMEM from mmap", "RLIMIT_AS is 100 MiB", "1 creation failed."]);
}

fn names_the_limit_that_refused_a_clone() {
    let (report, _) = trace(&case("user-threads"));
    let [failure] = &report.failures[..] else { panic!("{:#?}", report.failures) };
    assert!(failure.call.starts_with("clone") && failure.errno == "EAGAIN");
    assert_has(failure.limit.as_deref().unwrap(), &["RLIMIT_NPROC is 3"]);
    assert!(functions(&failure.created_at).contains(&"exhaust"));
}

fn pinned(what: &str) -> Report {
    let (report, _) = trace(&case(what));
    if report.threads.first().is_some_and(|it| it.made_by.as_deref() == Some("musl")) {
        inapplicable("musl has no attribute for affinity");
    }
    report
}

fn a_creation_that_fails_after_the_clone_is_no_thread() {
    let report = pinned("badly-pinned");
    let ([], [failure]) = (&report.threads[..], &report.failures[..]) else {
        panic!("{report:#?}")
    };
    assert_eq!((&*failure.call, &*failure.errno), ("sched_setaffinity", "EINVAL"));
    assert_has(failure.limit.as_deref().unwrap(), &["None of the CPUs"]);
    assert!(failure.thread.as_ref().unwrap().step("run").is_none());
    let text = text(&case("badly-pinned"), &["--follow"]);
    assert_has(&text, &["failed EINVAL from sched_setaffinity", "exited without running"]);
    assert!(!text.contains("  start  "), "{text}");
}

fn a_pinned_pthread_has_no_handshake() {
    let report = pinned("pinned");
    let steps: Vec<_> = report.threads[0].steps.iter().map(|step| &*step.name).collect();
    assert!(steps.contains(&"set affinity") && steps.contains(&"run"));
    assert!(!steps.iter().any(|step| step.contains("initialized") || step.ends_with("start")));
}

fn other_calls_that_fail_are_no_failures() {
    let (report, _) = trace(&case("innocent"));
    assert!(report.failures.is_empty(), "{:#?}", report.failures);
    assert!(report.threads[0].step("set affinity").is_none());
}

fn tells_who_crashed_and_whether_by_overflow() {
    use libc::{SIGABRT, SIGSEGV};
    for (how, signal, overflow, function) in [
        ("overflow", SIGSEGV, true, "recurse"),
        ("leap", SIGSEGV, true, "touch"),
        ("main", SIGSEGV, true, "recurse"),
        ("null", SIGSEGV, false, "crashes"),
        ("recovered", SIGABRT, false, "abort"),
    ] {
        let (report, _) = trace(&case(&format!("crash {how}")));
        let crash = report.crash.as_ref().unwrap_or_else(|| panic!("{how}: {report:#?}"));
        assert_eq!((crash.signal, crash.overflow), (signal, overflow), "{how}");
        assert_eq!(crash.tid, report.threads.get(1).map_or(crash.pid, |culprit| culprit.tid));
        assert!(functions(&crash.frames).contains(&function), "{how}: {crash:#x?}");
        match how {
            "overflow" => {
                assert!(report.threads[1].part("guard").contains(&crash.address.unwrap()))
            }
            "null" => assert_eq!(crash.address, Some(16)),
            _ => assert_eq!(crash.address.is_none(), signal == SIGABRT),
        }
    }
    let text = text(&case("crash overflow"), &[]);
    assert_has(
        &text,
        &["\"culprit\" of cli_cases crashed. It overflowed its stack.", "SIGSEGV at 0x"],
    );
}

fn sees_the_overflow_behind_rusts_abort() {
    fn recurse(depth: u64) -> u64 {
        if hint::black_box(true) { recurse(depth + 1) + hint::black_box([depth; 64])[0] } else { 0 }
    }
    setrlimit(Resource::RLIMIT_CORE, 0, 0).unwrap();
    let on_std = program(|| drop(thread::spawn(|| recurse(0)).join()));
    let on_ours = program(|| drop(rawthread::spawn(|| recurse(0)).join()));
    for command in [on_std, on_ours] {
        let (report, _) = trace(&command);
        let crash = report.crash.as_ref().unwrap();
        assert_eq!((crash.tid, Some(crash.signal)), (report.threads[0].tid, report.signal));
        assert!(crash.overflow, "{crash:#x?}");
    }
}

fn times_each_step() {
    let command =
        program(|| named("sleeper", || thread::sleep(std::time::Duration::from_millis(30))));
    let (report, _) = trace(&command);
    let thread = &report.threads[0];
    let took = |step| thread.step(step).unwrap().duration_ns.unwrap();
    assert!(
        (30_000_000..thread.lifetime_ns.unwrap()).contains(&took("run")),
        "{:#?}",
        thread.steps
    );
    for step in ["map stack", "guard stack", "build control block", "clone", "set name"] {
        assert!(took(step) > 0);
    }
    assert_has(&text(&command, &["-v"]), &["time, with the tracer's delay", "Median of each step"]);
}

fn opens_with_what_went_wrong() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, include_str!("reports/trace-8a48b7c.json")).unwrap();
    let report = file.path().to_str().unwrap();
    let [brief, full] = [&["show", report][..], &["show", report, "-v"]]
        .map(|arguments| rawthread(arguments).success().stdout);
    let order = ["sh created", "crashed.", "failed to create", "leaked, in group", "━━ Summary"];
    for text in [&brief, &full] {
        assert!(order.map(|words| text.find(words).expect(words)).is_sorted(), "{text}");
    }
    for detail in ["Median of each step", "guard stack", "control block"] {
        assert_eq!([&brief, &full].map(|text| text.contains(detail)), [false, true], "{detail}");
    }
}

fn shows_main_threads() {
    let [brief, full] = [&[][..], &["-v"]].map(|options| text(&case("crash main"), options));
    assert!(!brief.contains("Main threads"), "{brief}");
    assert_has(&brief, &["The main thread", "stack used"]);
    assert_has(full.split_once("Main threads").unwrap().1, &["stack used program", "cli_cases"]);
}

fn groups_a_crowd_on_one_screen() {
    let size = scaled(1000);
    let crowd = case(&format!("crowd {size}"));
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    run(&mut tracing(&crowd, &["--json", "-o", path])).success();
    let [brief, full] = [&["show", path][..], &["show", path, "-v"]]
        .map(|arguments| rawthread(arguments).success().stdout);
    assert_fits(&brief);
    assert!(brief.lines().count() <= 24, "{brief}");
    let rows = ["#1 3 1 3 0 5".to_owned(), format!("#2 {size} {size} 0"), format!("#3 {size} 1 0")];
    assert_has(&brief, &rows.each_ref().map(|row| &**row));
    assert_has(&brief, &["the threads of cli_cases", "< pool", "< in_turn", "3 leaked"]);
    assert_eq!(full.matches("━━ thread").count(), 2 * size + 3);
}

fn says_the_same_on_a_page() {
    let page = text(&case("fates"), &["--html"]);
    assert_has(&page, &["4 leaked", "<dt>start routine</dt><dd>waits (cli_cases.c:", "<small>"]);
    assert_eq!(page.matches(r#"<rect class="leaked""#).count(), 4);
    assert_has(&text(&case("address-space"), &["--html"]), &["RLIMIT_AS", "failed creations"]);
    assert_has(&text(&case("crash overflow"), &["--html"]), &["It overflowed its stack."]);
}

fn follows_as_it_happens() {
    let text = text(&case("crash overflow"), &["--follow", "-o", "/dev/null"]);
    let words: Vec<_> = text.lines().map(|line| line.split_whitespace().nth(1).unwrap()).collect();
    assert_eq!(words, ["start", "start", "crash", "end", "end"], "{text}");
    assert_has(&text, &["in stays (cli_cases.c:", "by SIGSEGV, a stack overflow at recurse"]);
}

fn writes_a_timeline_for_perfetto() {
    let json: Value = serde_json::from_str(&text(&case("address-space"), &["--perfetto"])).unwrap();
    let events = json["traceEvents"].as_array().unwrap();
    let with =
        |key: &'static str, value: &'static str| events.iter().filter(move |it| it[key] == value);
    let threads = with("cat", "thread").count();
    assert!(threads > 1 && with("cat", "thread").all(|it| it["name"] == "stays"));
    assert_eq!([with("ph", "s").count(), with("ph", "f").count()], [threads; 2]);
    assert!(
        with("name", "clone").filter(|it| it["ph"] == "X" && it["tid"] == it["pid"]).count()
            >= threads
    );
    assert_has(&with("ph", "i").next().unwrap()["args"].to_string(), &["RLIMIT_AS"]);

    // A viewer drops a slice that begins inside another of its track, and ends outside it.
    let span = |it: &Value| {
        let [start, length] =
            ["ts", "dur"].map(|key| (it[key].as_f64().unwrap() * 1e3).round() as u64);
        (it["tid"].as_u64(), start, start + length)
    };
    for (track, start, end) in with("ph", "X").map(span) {
        let cuts =
            |&(other, from, to): &_| other == track && start < from && from < end && end < to;
        assert_eq!(with("ph", "X").map(span).find(cuts), None);
    }
}
