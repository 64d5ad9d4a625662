//! System calls that fail, or are not allowed.

use std::ffi::c_long;
use std::str::FromStr;

use rawthread::{Builder, SpawnError, stack};

use crate::probe::{MIB, Token, bytes, on_thread, readable, small, tasks};
use crate::seccomp;
use crate::support::{Case, cases, mark, program, strace};

pub const TESTS: &[Case] = cases![
    each_call_of_a_first_spawn_is_failed_in_turn,
    the_documented_calls_are_enough,
    optional_calls_may_be_refused,
];

/// Prints the step that failed, or "ok".
fn spawn_once() {
    rawthread::spawn_method().unwrap();
    let (token, before) = (Token::new(), bytes("VmSize"));
    let closure = token.closure();
    mark("before");
    let spawned = Builder::new().stack_size(8 * MIB).create(closure);
    mark("after");
    match spawned {
        Ok(waiting) => {
            let stack = waiting.thread().stack_layout().unwrap();
            let guarded = [
                stack.red_zone().start,
                stack.yellow_zone().end - 1,
                stack.signal_stack().start - 1,
            ];
            assert_eq!(guarded.map(readable), [false; 3]);
            waiting.start().join().unwrap();
            println!("ok");
        }
        Err(error) => {
            token.assert_dropped_unrun();
            // The heap may have grown, but no stack stays.
            assert!(bytes("VmSize") < before + MIB);
            assert!(tasks().len() == 1 && rawthread::threads().is_empty());
            println!("{}", error.downcast::<SpawnError>().unwrap().step());
        }
    }
    assert_eq!(on_thread(|| 1), 1);
}

fn each_call_of_a_first_spawn_is_failed_in_turn() {
    let clean = strace(&program(spawn_once), &[]);
    let (before, after) = (clean.position("before"), clean.position("after"));
    let creator = clean.calls[before].tid;
    let mut outcomes = Vec::new();
    for (index, call) in clean.calls.iter().enumerate().take(after).skip(before) {
        // musl's malloc maps as it goes, and any Rust program aborts if that fails.
        let is_mallocs = cfg!(target_env = "musl")
            && match &*call.name {
                "mmap" => !call.args.contains("MAP_STACK"),
                name => name == "mprotect" && call.args.contains("PROT_READ"),
            };
        let may_fail = ["mmap", "mprotect", "madvise", "clone"].contains(&&*call.name);
        if call.tid == creator && may_fail && !is_mallocs {
            let ordinal = clean.calls[..=index]
                .iter()
                .filter(|it| it.tid == creator && it.name == call.name)
                .count();
            let inject = format!("inject={}:error=ENOMEM:when={ordinal}", call.name);
            let outcome = strace(&program(spawn_once), &["-e", &inject]).outcome.success();
            outcomes.push(format!("{}: {}", call.name, outcome.stdout.trim()));
        }
    }
    // A failed `madvise` has a fallback; nothing else does.
    outcomes.retain(|outcome| outcome != "madvise: ok");
    outcomes.dedup();
    assert_eq!(outcomes, ["mmap: map stack", "mprotect: guard stack", "clone: clone"]);
}

/// The calls in the first table under that heading.
fn documented_calls() -> Vec<c_long> {
    let (_, section) =
        include_str!("../../docs/safety.md").split_once("\n## System calls\n").unwrap();
    let table = section
        .lines()
        .skip_while(|line| !line.starts_with('|'))
        .take_while(|line| line.starts_with('|'));
    let names = table.flat_map(|row| row.split('|').nth(2).unwrap().split('`').skip(1).step_by(2));
    names.map(|name| syscalls::Sysno::from_str(name).expect(name).id().into()).collect()
}

fn the_documented_calls_are_enough() {
    let mut calls = documented_calls();
    assert!(calls.contains(&libc::SYS_clone) && !calls.contains(&libc::SYS_clone3));
    // The test's own.
    calls.push(libc::SYS_exit_group);
    seccomp::allow_only(&calls);

    let named = || small().name("named".to_owned());
    assert_eq!(named().spawn(|| on_thread(|| vec![1; 1000].len())).unwrap().join().unwrap(), 1000);
    assert!(named().spawn(|| std::panic::resume_unwind(Box::new(()))).unwrap().join().is_err());
    named().create(|| ()).unwrap().start().join().unwrap();
    drop(named().create(|| ()));
    drop(named().spawn(|| ()));
    assert!(on_thread(|| rawthread::overflow::catch(crate::overflow::recurse).is_err()));
    rawthread::wait_for_non_daemons();
    stack::set_cache_limit(0);
}

fn optional_calls_may_be_refused() {
    use libc::{SYS_madvise, SYS_prctl, SYS_rseq, SYS_set_robust_list, SYS_sigaltstack};
    for call in [SYS_rseq, SYS_set_robust_list, SYS_sigaltstack, SYS_madvise, SYS_prctl] {
        seccomp::answer(call, libc::ENOSYS);
    }
    for _ in 0..3 {
        crate::probe::on(small().name("named".to_owned()), nix::sched::sched_getcpu).unwrap();
    }
}
