//! What the options do, given as flags and given in the environment.

use std::process::Command;

use rawthread::raw::guard_regions_work;

use crate::programs::{case, library, under};
use crate::support::{Case, cases, inapplicable, run};

pub const CASES: &[Case] = cases![
    the_default_stack_size_can_be_set,
    guard_regions_save_mappings,
    the_cache_can_be_turned_off,
    bad_values_are_named,
    the_summary_counts_and_measures,
    only_the_command_itself_reports_no_threads,
    a_failed_creation_names_its_limit,
];

fn preloaded(mut command: Command, variable: &str, value: &str) -> Command {
    command.env("LD_PRELOAD", library()).env(variable, value);
    command
}

fn numbers(mut command: Command) -> Vec<i64> {
    let outcome = run(&mut command).success();
    assert_eq!(outcome.stderr, "");
    outcome.stdout.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

fn the_default_stack_size_can_be_set() {
    let subject = || case("subject", "stack_sizes");
    let expected = [3 << 20, 3 << 20, 5 << 20];
    assert_eq!(numbers(under("--stack-size 3m", &subject())), expected);
    assert_eq!(numbers(preloaded(subject(), "RAWTHREAD_STACK_SIZE", "3072 KiB")), expected);
    assert_eq!(numbers(under("", subject().env("RAWTHREAD_STACK_SIZE", "3M"))), expected);
    let overridden = under("--stack-size 3M", subject().env("RAWTHREAD_STACK_SIZE", "9M"));
    assert_eq!(numbers(overridden), expected);
}

fn guard_regions_save_mappings() {
    let subject = || case("subject", "mappings");
    let [ours, glibcs] = [under("", &subject()), subject()].map(|it| numbers(it)[0]);
    assert!(ours.abs_diff(glibcs) < 20, "{ours} mappings, where glibc has {glibcs}");
    if !guard_regions_work() {
        let outcome = run(&mut under("--guard-regions", &subject())).success();
        assert!(outcome.stderr.contains("no guard regions"), "{outcome}");
        inapplicable("this kernel has no guard regions");
    }
    assert!(numbers(under("--guard-regions", &subject()))[0] < 20);
    assert!(numbers(preloaded(subject(), "RAWTHREAD_GUARD_REGIONS", "Yes"))[0] < 20);

    let mut guarded = case("attributes", "large_guard");
    assert_eq!(run(&mut under("--guard-regions", &guarded)).stdout, run(&mut guarded).stdout);
}

fn the_cache_can_be_turned_off() {
    let subject = || case("subject", "mappings");
    // Where glibc guards with regions, so do we, and the stacks merge into few mappings.
    let [alive, cached] = numbers(under("--cache-size 1G", &subject()))[..] else { panic!() };
    assert!(cached + 10 >= alive, "{alive}, then {cached}");
    assert!(numbers(under("--stack-size 8M", &subject()))[1] < 20);
    let tunable = "glibc.malloc.mxfast=0:glibc.pthread.stack_cache_size=0x40000000";
    assert!(numbers(preloaded(subject(), "GLIBC_TUNABLES", tunable))[1] + 10 >= alive);
    assert!(numbers(under("--cache-size 0", &subject()))[1] < 20);
    assert!(numbers(preloaded(subject(), "RAWTHREAD_CACHE_SIZE", "0"))[1] < 20);
}

fn bad_values_are_named() {
    let subject = || case("subject", "stack_sizes");
    for (options, cause) in [("--stack-size 1k", "at least"), ("--cache-size lots", "such as")] {
        let outcome = run(&mut under(options, &subject()));
        assert!(outcome.status.code() == Some(2) && outcome.stderr.contains(cause), "{outcome}");
    }
    for (variable, value) in [("RAWTHREAD_STACK_SIZE", "1k"), ("RAWTHREAD_SUMMARY", "\x1b[2J")] {
        let outcome = run(&mut preloaded(subject(), variable, value)).success();
        assert!(outcome.stderr.contains(&format!("ignores {variable}")), "{outcome}");
        assert!(!outcome.stderr.contains('\x1b'));
        assert_eq!(outcome.stdout, run(&mut under("", &subject())).stdout);
    }
}

fn the_summary_counts_and_measures() {
    // The program forks, and closes standard error before it exits.
    let text = run(&mut under("--summary --stack-size 4M", &case("subject", "depths"))).stderr;
    let [_, child, parent] = text.split("rawthread: ").collect::<Vec<_>>()[..] else {
        panic!("{text}");
    };
    assert!(child.contains("made 1 thread\n") && child.lines().count() == 3, "{text}");
    assert!(parent.contains("made 9 threads, at most 4 alive at once"), "{text}");

    let rows: Vec<Vec<_>> =
        parent.lines().skip(2).map(|it| it.split_whitespace().collect()).collect();
    let expected = [("2", 500, "deep"), ("4", 200, "never_ends"), ("3", 0, "shallow")];
    assert_eq!(rows.len(), expected.len(), "{text}");
    for (row, (threads, kibibytes, routine)) in rows.iter().zip(expected) {
        assert_eq!([row[0], row[2], row[3], row[4], row[5]], [threads, "KiB", "4", "MiB", routine]);
        assert!((kibibytes..kibibytes + 16).contains(&row[1].parse().unwrap()), "{text}");
    }
}

fn only_the_command_itself_reports_no_threads() {
    let outcome = run(&mut under("--summary", &case("subject", "no_such_case")));
    assert!(outcome.stderr.ends_with("made no threads\n"), "{outcome}");
    let descendant = run(&mut preloaded(case("subject", "no_such_case"), "RAWTHREAD_SUMMARY", "1"));
    assert_eq!(descendant.stderr, "");
}

fn a_failed_creation_names_its_limit() {
    for (name, limit, count) in
        [("out_of_address_space", "RLIMIT_AS", 2), ("out_of_threads", "RLIMIT_NPROC", 1)]
    {
        let mut subject = case("subject", name);
        let (plain, silent) = (run(&mut subject).success(), run(&mut under("", &subject)));
        assert_eq!((&silent.stdout, &*silent.stderr), (&plain.stdout, ""));

        let outcome = run(&mut under("--summary", &subject)).success();
        assert_eq!(
            outcome.stderr.matches(&format!("likely limit: {limit}")).count(),
            1,
            "{outcome}"
        );
        assert!(outcome.stderr.contains(&format!("{count} could not be made")), "{outcome}");
    }
}
