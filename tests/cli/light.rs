//! A busy program is left to run, and the answers about it stay.

use std::io::{BufReader, Write};
use std::process::{Command, Stdio};
use std::{fs, thread};

use nix::unistd::getppid;

use crate::answers::assert_fates_are_as_named;
use crate::report::{Report, assert_has, case_of, functions, trace, trace_with, tracing};
use crate::signals::line;
use crate::support::{
    Case, cases, command_line, fixture, in_guest, inapplicable, program, run, until,
};

pub const CASES: &[Case] = cases![
    few_calls_stop_a_program_unless_all_are_asked_for,
    an_attached_program_is_as_free_and_outlives_a_killed_tracer,
    the_answers_stay,
    a_fate_that_was_not_seen_is_not_guessed,
    sees_the_join_of_a_rawthread,
    watches_only_some_of_a_flood,
    sees_a_crash,
    sees_a_refusal_near_a_limit,
    warns_of_a_limit_that_came_too_suddenly,
    follows_a_fork,
    lists_main_threads,
];

fn busy(arguments: &str) -> Command {
    case_of(fixture("cli_busy"), arguments)
}

fn few_calls_stop_a_program_unless_all_are_asked_for() {
    let (report, outcome) = trace(&busy("calls 100000"));
    assert!(outcome.stdout.parse::<u32>().unwrap() < 2500, "{outcome}");
    assert_has(&report.warnings.concat(), &["not every call was followed", "--calls"]);

    let (report, outcome) = trace_with(&busy("calls 2000"), &["--calls"]);
    assert!(outcome.stdout.parse::<u32>().unwrap() >= 4000, "{outcome}");
    assert!(report.warnings.is_empty() && report.main_threads[0].watched);
}

fn an_attached_program_is_as_free_and_outlives_a_killed_tracer() {
    let mut server = busy("waits").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(server.stdout.take().unwrap());
    let pid = line(&mut output);
    let mut tracer = command_line();
    let mut tracer =
        tracer.args(["trace", "-p", &pid, "-f"]).stderr(Stdio::piped()).spawn().unwrap();
    let status = format!("/proc/{pid}/status");
    until(|| !fs::read_to_string(&status).unwrap().contains("TracerPid:\t0"));
    let mut order = |letter| {
        server.stdin.as_ref().unwrap().write_all(&[letter]).unwrap();
        line(&mut output).parse::<u32>().unwrap()
    };
    assert!(order(b' ') < 2500 && order(b't') < 2500);
    assert_has(&line(&mut BufReader::new(tracer.stderr.take().unwrap())), &["start", "in busy"]);
    tracer.kill().unwrap();
    tracer.wait().unwrap();
    assert_eq!(order(b't'), 0);
    assert!(server.wait().unwrap().success());
}

fn the_answers_stay() {
    let (report, _) = trace(&busy("fates"));
    assert_eq!(report.threads.len(), 7);
    assert_fates_are_as_named(&report);
    for thread in &report.threads {
        assert!(!thread.watched && functions(&thread.created_at).contains(&"start"));
        assert!(thread.guard_size == Some(64 << 10) && thread.stack_size > Some(900 << 10));
        let (used, bound) = (thread.stack_used, thread.stack_used_bound.as_deref());
        let is_about = |kib: u64| (kib << 10..(kib + 160) << 10).contains(&used.unwrap());
        match thread.start_routine.as_deref().unwrap() {
            // It is exact only because the thread never gave its pages back.
            "stays" => assert!(is_about(600) && bound.is_none(), "{thread:#?}"),
            "busy" if thread.made_by.as_deref() == Some("glibc") => {
                assert!(used.unwrap() < 460 << 10 && bound == Some("at least"), "{thread:#?}");
            }
            "busy" => assert!(is_about(300), "{thread:#?}"),
            other => assert!(other == "quick" && bound != Some("at least"), "{thread:#?}"),
        }
    }
    if report.threads[0].made_by.as_deref() == Some("glibc") {
        assert_has(&run(&mut tracing(&busy("fates"), &[])).stderr, &["at least"]);
    }
}

fn a_fate_that_was_not_seen_is_not_guessed() {
    let (mut report, _) = trace(&case_of(fixture("cli_busy_detaching"), "fates"));
    let unknown = report.threads.extract_if(.., |it| it.fate.is_none()).collect::<Vec<_>>();
    assert!(unknown.iter().all(|it| it.released && it.name != some("leaked")), "{unknown:#?}");
    assert_eq!(report.warnings.concat().contains("did not leak"), !unknown.is_empty());
    assert_fates_are_as_named(&report);
}

fn some(text: &str) -> Option<String> {
    Some(text.to_owned())
}

fn sees_the_join_of_a_rawthread() {
    if cfg!(target_env = "musl") {
        inapplicable("musl wakes a joiner before the exit, at which we look for one");
    }
    let (report, _) = trace(&program(|| {
        let be_busy = || (0..3000).for_each(|_| _ = getppid());
        let main = format!("/proc/self/task/{}/syscall", std::process::id());
        let thread = rawthread::spawn(move || {
            let in_futex = format!("{} ", libc::SYS_futex);
            until(|| fs::read_to_string(&main).unwrap().starts_with(&in_futex));
        });
        be_busy();
        thread.join().unwrap();
        thread::spawn(be_busy).join().unwrap();
    }));
    assert_eq!(
        (&report.threads[0].made_by, &report.threads[0].fate),
        (&some("rawthread"), &some("joined"))
    );
}

fn watches_only_some_of_a_flood() {
    if in_guest() {
        inapplicable("it takes too long under emulation");
    }
    let (report, outcome) = trace(&busy("flood"));
    outcome.success();
    assert_fates_are_as_named(&report);
    let (flood, last) = report.threads.split_at(1100);
    assert!(flood[..1000].iter().all(|it| it.watched && it.step("run").is_some()));
    assert!((1..20).contains(&flood[1030..].iter().filter(|it| it.watched).count()));
    assert!(last[0].watched && last[0].stack_used > Some(300 << 10));
}

fn sees_a_crash() {
    let (report, _) = trace(&busy("crash"));
    let crash = report.crash.unwrap();
    assert_eq!((crash.tid, functions(&crash.frames)[0]), (report.threads[0].tid, "crashes"));
}

fn sees_a_refusal_near_a_limit() {
    let (Report { failures, .. }, _) = trace(&busy("limit"));
    let [failure] = &failures[..] else { panic!("{failures:#?}") };
    assert_has(failure.limit.as_deref().unwrap(), &["RLIMIT_AS"]);
    assert!(functions(&failure.created_at).contains(&"start"));
}

fn warns_of_a_limit_that_came_too_suddenly() {
    let (report, _) = trace(&busy("sudden-limit"));
    let is_seen = !report.failures.is_empty();
    assert!(is_seen || report.warnings.concat().contains("near a limit"), "{report:#?}");
}

fn follows_a_fork() {
    let (report, _) = trace(&busy("fork"));
    assert_eq!(report.names(), ["forked"]);
    let [parent, child] = &report.main_threads[..] else { panic!("{report:#?}") };
    assert_eq!((child.creator, child.pid), (Some(parent.tid), report.threads[0].pid));
}

fn lists_main_threads() {
    let (report, _) = trace(&busy("calls 1"));
    let ([], [main]) = (&report.threads[..], &report.main_threads[..]) else { panic!() };
    assert_eq!((main.tid, main.creator, main.name.as_deref()), (main.pid, None, Some("cli_busy")));
    assert!(main.stack_used.is_some() == main.stack_size.is_some() && main.lifetime_ns.is_some());
    assert!(main.stack_used <= main.stack_size && main.guard_size.is_none());
}
