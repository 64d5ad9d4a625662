//! What the real strace sees.

use std::time::Duration;

use rawthread::Builder;

use crate::probe::{is_asleep, on_thread, small};
use crate::support::{Call, Case, cases, mark, program, strace};

pub const TESTS: &[Case] = cases![
    each_thread_is_one_plain_clone,
    the_stack_is_mapped_then_guarded_then_used,
    the_handshake_comes_before_the_closure,
    a_warm_spawn_makes_only_the_calls_it_needs,
    detached_threads_warm_the_cache_too,
];

const MUSL: bool = cfg!(target_env = "musl");

const FLAGS: &str = "flags=CLONE_VM|CLONE_FS|CLONE_FILES|CLONE_SIGHAND|CLONE_THREAD|CLONE_SYSVSEM\
    |CLONE_SETTLS|CLONE_PARENT_SETTID|CLONE_CHILD_CLEARTID,";

fn each_thread_is_one_plain_clone() {
    let three_threads = || {
        println!("{}", on_thread(|| rawthread::current().tid()));
        println!("{}", on_thread(|| rawthread::current().tid()));
        println!("{}", Builder::new().create(|| ()).unwrap().thread().tid());
    };
    let trace = strace(&program(three_threads), &[]);
    let clones = trace.named("clone");
    assert!(trace.named("clone3").is_empty(), "{trace}");
    assert!(clones.iter().all(|call| call.args.contains(FLAGS)), "{trace}");
    assert_eq!(clones.len(), 3, "{trace}");
    assert!(clones.iter().map(|call| &call.result).eq(trace.outcome.stdout.lines()), "{trace}");
}

fn the_stack_is_mapped_then_guarded_then_used() {
    let print_layout = || {
        let stack = on_thread(rawthread::stack::layout).unwrap();
        let zones = stack.red_zone().len() + stack.yellow_zone().len();
        println!(
            "{:#x} {} {zones} {:#x}",
            stack.whole().start,
            stack.whole().len(),
            stack.usable().end
        );
    };
    let trace = strace(&program(print_layout), &[]);
    let words: Vec<_> = trace.outcome.stdout.split_whitespace().collect();
    let [start, length, zones, top] = words[..] else { panic!("{trace}") };
    let position = |name: &str, args: String| {
        let found =
            trace.calls.iter().position(|call| call.name == name && call.args.starts_with(&args));
        found.unwrap_or_else(|| panic!("no {name}({args} in\n{trace}"))
    };
    let mapped = position("mmap", format!("NULL, {length}, PROT_READ|PROT_WRITE"));
    let guarded = position("mprotect", format!("{start}, {zones}, PROT_NONE"));
    assert_eq!(trace.calls[mapped].result, start);
    assert!(
        mapped < guarded && guarded < position("clone", format!("child_stack={top},")),
        "{trace}"
    );
}

fn the_handshake_comes_before_the_closure() {
    let create_then_start = || {
        let waiting = Builder::new().create(|| mark("closure")).unwrap();
        crate::support::until(|| is_asleep(waiting.thread().tid()));
        mark("start");
        waiting.start().join().unwrap();
    };
    let trace = strace(&program(create_then_start), &[]);
    let (start, closure) = (trace.position("start"), trace.position("closure"));
    let (creator, child) = (trace.calls[start].tid, trace.calls[closure].tid);
    let futex = |calls: &[Call], tid, operation: &str| {
        // The last, since a wait begins again if the creator changes the word just before it.
        let call = calls.iter().rfind(|call| call.tid == tid && call.args.contains(operation));
        call.unwrap_or_else(|| panic!("no {operation} in\n{trace}")).clone()
    };
    let wait = futex(&trace.calls[..start], child, "FUTEX_WAIT_PRIVATE");
    let wake = futex(&trace.calls[start..closure], creator, "FUTEX_WAKE_PRIVATE");
    assert_eq!(wait.args.split(',').next(), wake.args.split(',').next());
    assert_eq!((&*wait.result, &*wake.result), ("0", "1"));
}

fn a_warm_spawn_makes_only_the_calls_it_needs() {
    const SPAWNS: usize = 20;
    let warm_spawns = || {
        let spawn = || (0..SPAWNS).for_each(|_| rawthread::spawn(|| ()).join().unwrap());
        spawn();
        mark("warm");
        spawn();
        mark("end");
    };
    let trace = strace(&program(warm_spawns), &[]);
    let calls = trace.between("warm", "end");
    // The join may sleep, on the kernel's shared futex. The gate's futex is a private one.
    let is_join = |call: &&Call| call.name == "futex" && call.args.contains("FUTEX_WAIT,");
    // On musl the list's lock and the join are futexes too, and malloc maps and unmaps as it goes.
    let is_musls = |call: &&Call| {
        let is_malloc = call.name.ends_with("map") && !call.args.contains("MAP_STACK");
        MUSL && (call.name == "futex" || is_malloc)
    };
    let names_of = |tid| -> Vec<_> {
        let is_ours = |call: &&Call| call.tid == tid && !is_join(call) && !is_musls(call);
        calls.iter().filter(is_ours).map(|it| &*it.name).collect()
    };
    // With musl's loader, signals are let in once more while the creator waits out any `dlopen`.
    let blocks = if MUSL && cfg!(not(target_feature = "crt-static")) { 3 } else { 1 };
    let creator = [vec!["rt_sigprocmask"; blocks], vec!["clone", "rt_sigprocmask"]].concat();
    let names = names_of(trace.calls[0].tid);
    let masks: Vec<_> = names.split(|&name| name == "clone").map(<[_]>::len).collect();
    assert!(names.iter().all(|name| creator.contains(name)), "{trace}");
    assert_eq!((masks.len(), masks[0]), (SPAWNS + 1, blocks), "{trace}");
    for (index, &count) in masks.iter().enumerate().skip(1) {
        let least = if index == SPAWNS { 1 } else { 1 + blocks };
        // On musl, a join that has to wait for the list's lock blocks signals meanwhile.
        assert!(count == least || MUSL && count == least + 2, "{trace}");
    }

    let regions: &[&str] = if rawthread::raw::guard_regions_work() { &["madvise"] } else { &[] };
    let begin = ["set_robust_list", "sigaltstack", "rt_sigprocmask"];
    let child =
        [&begin[..], &["rt_sigprocmask"], regions, &["mprotect", "madvise", "exit"]].concat();
    for clone in calls.iter().filter(|call| call.name == "clone") {
        let mut names = names_of(clone.result.parse().unwrap());
        if MUSL {
            // Its threads register no robust list, and its `pthread_exit` blocks signals again.
            assert_eq!(names.remove(names.len() - 2), "rt_sigprocmask", "{trace}");
            names.insert(0, "set_robust_list");
        }
        // Before glibc 2.35, and on old kernels, there is no rseq.
        assert_eq!(names.strip_prefix(&["rseq"]).unwrap_or(&names), child);
    }
}

fn detached_threads_warm_the_cache_too() {
    let one_at_a_time = || {
        for round in 0..10 {
            mark(&round.to_string());
            drop(small().spawn(|| rawthread::sleep(Duration::from_millis(1))));
            crate::probe::until_alone();
        }
    };
    let trace = strace(&program(one_at_a_time), &[]);
    let maps = |call: &Call| match MUSL {
        true => call.args.contains("MAP_STACK"),
        false => ["mmap", "munmap"].contains(&&*call.name),
    };
    assert!(trace.between("0", "1").iter().any(maps));
    assert!(!trace.between("1", "9").iter().any(maps), "{trace}");
}
