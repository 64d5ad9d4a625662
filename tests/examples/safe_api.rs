//! The examples of the safe API.

use std::process::Command;

use crate::reading::{NINE_FLAGS, number, span, traced};
use crate::support::{Call, Case, Trace, cases, example, run};

pub const CASES: &[Case] = cases![
    hello_runs_one_guarded_thread_that_glibc_did_not_make,
    deep_recursion_opens_the_yellow_zone_and_closes_it_again,
    mini_vm_recovers_once_in_each_worker,
    mini_vm_frees_garbage_and_keeps_what_only_a_register_holds,
    both_pools_survive_an_overflow_and_stop_while_idle,
    stress_makes_the_threads_that_it_counts,
];

fn hello_runs_one_guarded_thread_that_glibc_did_not_make() {
    let trace = traced("hello", &[], &["--string-limit=100"]);
    let (pid, clone) = (trace.pid(), trace.only_clone());
    let (tid, stack) = (clone.child(), trace.stack_of(clone));
    assert_eq!((&*clone.name, clone.field("flags")), ("clone", NINE_FLAGS));
    // The thread area lies above the stack, in the same mapping.
    assert!((number(clone.field("child_stack"))..stack.end).contains(&number(clone.field("tls"))));

    let zones = stack.start..stack.start + (192 << 10);
    let order = [
        trace.first(pid, "mprotect", &format!("{}, PROT_NONE", span(&zones))),
        trace.first(tid, "set_robust_list", ""),
        trace.first(tid, "sigaltstack", ""),
        trace.first(tid, "prctl", "PR_SET_NAME, \"hello\""),
        trace.first(pid, "write", &format!("created  tid {tid} is ")),
        trace.first(tid, "write", &format!("running  tid {tid} is ")),
        trace.first(tid, "exit", ""),
        trace.first(pid, "write", "returned 42"),
    ];
    assert!(order.is_sorted(), "{order:?}");
}

fn both_pools_survive_an_overflow_and_stop_while_idle() {
    let output = |name| run(&mut Command::new(example(name))).success().stdout;
    let rayon = "depth 10\noverflowed, and lived\ndepth 1000\nstopped 4 idle workers\n";
    assert_eq!(output("rayon_pool"), rayon);
    assert_eq!(output("tokio_attached"), "overflowed, and lived: true\nstopped 2 idle workers\n");
}

fn deep_recursion_opens_the_yellow_zone_and_closes_it_again() {
    let trace = traced("deep_recursion", &[], &[]);
    assert_recovers_once(&trace, trace.only_clone());
    let lines: Vec<_> = trace.outcome.stdout.lines().collect();
    assert_eq!(lines.len(), 3);
    for (line, outcome) in lines.iter().zip(["depth 3", "too deep", "depth 4"]) {
        assert!(line.contains(outcome), "{line}");
    }
}

fn mini_vm_recovers_once_in_each_worker() {
    let trace = traced("mini_vm", &[], &[]);
    let (clones, stdout) = (trace.clones(), &trace.outcome.stdout);
    let names = ["idler", "compiled", "worker-1", "worker-2", "worker-3"];
    assert_eq!(clones.len(), names.len());
    for (clone, name) in clones.into_iter().zip(names) {
        assert_eq!((&*clone.name, clone.field("flags")), ("clone", NINE_FLAGS));
        trace.first(clone.child(), "prctl", &format!("PR_SET_NAME, \"{name}\""));
        if !name.starts_with("worker") {
            // The idler is a daemon: the process ends under it.
            assert_eq!(trace.names(clone.child()).contains(&"exit"), name != "idler");
            continue;
        }
        assert_recovers_once(&trace, clone);
        assert!(stdout.contains(&format!("{name}: runaway() = Err(\"StackOverflowError\")")));
        assert!(stdout.contains(&format!("{name}: 100 times sum(countdown(100)) = Ok(505000)")));
    }
    assert!(stdout.contains("idler"));
}

fn mini_vm_frees_garbage_and_keeps_what_only_a_register_holds() {
    let stdout = run(&mut Command::new(example("mini_vm"))).success().stdout;
    let line = "100 pairs kept and 100 freed; the list in its register sums to 5050";
    assert!(stdout.contains(line), "{stdout}");
    // The workers take 30,000 pairs from a heap of 4,096, and a wrong sweep would spoil a sum.
    let collections = stdout.lines().find(|line| line.ends_with(" collections")).unwrap();
    assert!(number(collections) >= 8 && stdout.matches("Ok(505000)").count() == 3, "{stdout}");
}

/// The thread faults in its yellow zone, which the handler opens and the thread later closes.
fn assert_recovers_once(trace: &Trace, clone: &Call) {
    let (tid, start) = (clone.child(), trace.stack_of(clone).start);
    let yellow = start + (64 << 10)..start + (192 << 10);
    let faults: Vec<_> = trace.of(tid).into_iter().filter(|call| call.name == "SIGSEGV").collect();
    assert_eq!(faults.len(), 1);
    assert!(yellow.contains(&number(faults[0].field("si_addr"))));
    let order = [
        trace.first(tid, "SIGSEGV", ""),
        trace.first(tid, "mprotect", &format!("{}, PROT_READ|PROT_WRITE", span(&yellow))),
        trace.first(tid, "rt_sigreturn", ""),
        trace.first(tid, "mprotect", &format!("{}, PROT_NONE", span(&yellow))),
    ];
    assert!(order.is_sorted(), "{order:?}");
}

fn stress_makes_the_threads_that_it_counts() {
    let only = ["--trace=clone,clone3,setresgid", "--signal=none", "--seccomp-bpf"];
    let trace = traced("stress", &["250ms"], &only);
    let ledger = trace.outcome.stdout.lines().last().unwrap();
    assert!(ledger.ends_with("all invariants held"));
    let count = |name: &str| {
        let (_, rest) = ledger.split_once(&format!("{name}: ")).unwrap();
        number(rest.split([',', '}']).next().unwrap())
    };

    let (threads, forks): (Vec<&Call>, _) =
        trace.clones().into_iter().partition(|clone| clone.args.contains("CLONE_THREAD"));
    // Some have a working directory of their own.
    let flags = [NINE_FLAGS, &NINE_FLAGS.replace("CLONE_FS|", "")];
    assert!(threads.iter().all(|clone| flags.contains(&clone.field("flags"))));
    assert_eq!(forks.len(), count("Forks"));
    // Each fork's child makes one. The rest are the program's own staff: a few for each phase.
    let staff =
        threads.len().checked_sub(count("Ours") + count("Std") + count("Pthreads") + forks.len());
    assert!(staff.is_some_and(|staff| staff < 65), "{} threads", threads.len());
    // Each change is made by at least the thread that asks for it and the main thread.
    assert!(trace.named("setresgid").len() >= 2 * count("GroupChanges"));
}
