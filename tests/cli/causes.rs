//! A failed creation names its cause and a remedy, and nothing that only happens to be there.

use std::process::Command;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use perf_event::events::Breakpoint;

use crate::report::{assert_fits, assert_has, case_of, functions, trace, tracing};
use crate::support::{Case, cases, fixture, inapplicable, program, run, seccomp};

pub const CASES: &[Case] = cases![
    names_a_filter_that_refuses_the_clone,
    blames_no_filter_for_a_limit,
    names_mallocs_arenas,
    names_a_large_stack_limit,
    names_the_leaks_that_filled_a_limit,
    sees_each_stack_that_thread_locals_would_fill,
    sees_the_first_such_stack_without_breakpoints,
    names_the_thread_locals_behind_an_overflow,
];

fn refused(how: &str) -> Command {
    case_of(fixture("cli_refusals"), how)
}

/// The cause and the remedy of the one creation that fails.
#[track_caller]
fn advice(command: &Command) -> String {
    let (report, outcome) = trace(command);
    let [failure] = &report.failures[..] else { panic!("{:#?}\n{outcome}", report.failures) };
    format!("{} {}", failure.limit.as_ref().unwrap(), failure.remedy.as_ref().unwrap())
}

fn only_on_glibc() {
    if cfg!(target_env = "musl") {
        inapplicable("musl does not do this");
    }
}

fn names_a_filter_that_refuses_the_clone() {
    let sandboxed = program(|| {
        seccomp::answer(libc::SYS_clone3, libc::EPERM);
        seccomp::answer(libc::SYS_clone, libc::EPERM);
        std::thread::Builder::new().spawn(|| ()).unwrap_err();
    });
    assert_has(&advice(&sandboxed), &["A seccomp filter answers clone", "with EPERM"]);
    let text = run(&mut tracing(&sandboxed, &[])).success().stderr;
    assert_fits(&text);
    assert_has(&text, &["cause A seccomp filter", "remedy Allow the call"]);
}

fn blames_no_filter_for_a_limit() {
    let command = refused("sized-stacks");
    seccomp::answer(libc::SYS_acct, libc::EPERM);
    let advice = advice(&command);
    assert_has(&advice, &["RLIMIT_AS is 600 MiB", "Raise `ulimit -v`"]);
    assert!(!advice.contains("seccomp"), "{advice}");
}

fn names_mallocs_arenas() {
    only_on_glibc();
    let with_most = |how, arenas| advice(refused(how).env("MALLOC_ARENA_MAX", arenas));
    assert_has(&with_most("arenas", "16"), &["RLIMIT_AS", "by malloc's", "MALLOC_ARENA_MAX=2"]);
    for advice in [with_most("arenas", "2"), with_most("no-arenas", "16")] {
        assert!(advice.contains("RLIMIT_AS") && !advice.contains("arena"), "{advice}");
    }
}

fn names_a_large_stack_limit() {
    only_on_glibc();
    let hard = getrlimit(Resource::RLIMIT_STACK).unwrap().1;
    setrlimit(Resource::RLIMIT_STACK, 200 << 20, hard).unwrap();
    let words = ["`ulimit -s` (RLIMIT_STACK) is 200 MiB", "under `ulimit -s 8192`"];
    assert_has(&advice(&refused("default-stacks")), &words);
    let advice = advice(&refused("sized-stacks"));
    assert!(!advice.contains("ulimit -s"), "{advice}");
}

fn names_the_leaks_that_filled_a_limit() {
    let text = |how| run(&mut tracing(&refused(how), &[])).success().stderr;
    assert_has(
        &text("leaks"),
        &["RLIMIT_AS is 600 MiB", "5 threads that had ended", "held 500 MiB"],
    );
    assert!(!text("sized-stacks").contains("that had ended"));
}

fn with_large_thread_locals(how: &str) -> Command {
    only_on_glibc();
    if cfg!(target_feature = "crt-static") {
        inapplicable("a static program preloads nothing");
    }
    let mut command = refused(how);
    command.env("LD_PRELOAD", fixture("libfat_tls.so"));
    command
}

fn sees_each_stack_that_thread_locals_would_fill() {
    let breakpoint = Breakpoint::execute(refused as *const () as u64);
    if perf_event::Builder::new(breakpoint).build().is_err() {
        inapplicable("this machine gives us no hardware breakpoints");
    }
    let (report, _) = trace(&with_large_thread_locals("small-stacks"));
    assert_eq!((report.exit_code, report.failures.len()), (Some(4), 4), "{:#?}", report.failures);
    assert_eq!(report.failures[2].creator, report.threads[2].tid);
    for failure in &report.failures {
        assert_eq!((&*failure.call, &*failure.errno), ("pthread_create", "EINVAL"));
        assert!(functions(&failure.created_at).contains(&"start_small"), "{failure:#?}");
        assert_has(failure.limit.as_ref().unwrap(), &["300 KiB of them in libfat_tls.so"]);
    }

    let (report, _) = trace(&with_large_thread_locals("growing-stacks"));
    assert!(!report.failures.is_empty() && report.threads.len() > 1);
    assert_eq!(Some(report.failures.len() as i32), report.exit_code);
    assert!(trace(&refused("small-stacks")).0.failures.is_empty());
}

fn sees_the_first_such_stack_without_breakpoints() {
    let [first, later] = ["one-small-stack", "small-stacks"].map(with_large_thread_locals);
    seccomp::answer(libc::SYS_perf_event_open, libc::EACCES);
    let text = |command| run(&mut tracing(command, &[])).stderr;
    assert_has(&text(&first), &["EINVAL from pthread_create", "Thread-locals take", "start_small"]);
    let text = text(&later);
    assert_has(&text, &["may have refused it a small stack unseen"]);
    assert!(!text.contains("failed"), "{text}");
}

fn names_the_thread_locals_behind_an_overflow() {
    let [crowded, plain] = [with_large_thread_locals("overflow"), refused("overflow")]
        .map(|command| run(&mut tracing(&command, &[])).stderr);
    assert_has(&crowded, &["It overflowed its stack.", "cause Thread-locals take 30"]);
    assert!(
        plain.contains("It overflowed its stack.") && !plain.contains("Thread-locals"),
        "{plain}"
    );
}
