//! The cache of stacks and thread areas stays bounded.

use std::hint::black_box;
use std::sync::{Arc, Barrier};

use rawthread::{Builder, stack};

use crate::probe::{
    KIB, MIB, bytes, exactly_resident, mappings, on_thread, readable, small, until_alone, use_stack,
};
use crate::support::{Case, cases, program, run, scaled};

pub const TESTS: &[Case] =
    cases![detached_threads_level_off, the_limit_can_be_set, deep_stacks_give_their_memory_back,];

/// Runs `count` threads of 2 MiB at once, and leaves them detached.
fn burst(count: usize, body: fn()) {
    let all_here = Arc::new(Barrier::new(count + 1));
    for _ in 0..count {
        let all_here = Arc::clone(&all_here);
        rawthread::spawn(move || {
            body();
            all_here.wait();
        });
    }
    all_here.wait();
    until_alone();
}

fn detached_threads_level_off() {
    // With more, their number depends on how many threads happen to allocate at once.
    run(program(churn_detached_threads).env("MALLOC_ARENA_MAX", "1")).success();
}

fn churn_detached_threads() {
    const AT_ONCE: usize = 48;
    let allocate = || drop(black_box(vec![1u8; 500]));
    let churn = |threads: usize| {
        for _ in 0..threads.div_ceil(AT_ONCE) {
            // A third each are detached at once, as they exit, and when they are gone.
            let spawn = |_| small().spawn(allocate).unwrap();
            (0..AT_ONCE / 3).map(spawn).for_each(drop);
            let mut exiting: Vec<_> = (0..AT_ONCE / 3).map(spawn).collect();
            let _gone: Vec<_> = (0..AT_ONCE / 3).map(spawn).collect();
            while !exiting.is_empty() {
                exiting.retain(|handle| !handle.is_finished());
                rawthread::yield_now();
            }
            until_alone();
        }
        (mappings(), bytes("RssAnon"))
    };
    // Brings the stacks to the most that the churn can need.
    drop((0..=AT_ONCE).map(|_| small().create(allocate).unwrap()).collect::<Vec<_>>());
    let before = churn(scaled(2000));
    let after = churn(scaled(50_000));
    // musl's malloc maps and unmaps small groups as it goes.
    let others = if cfg!(target_env = "musl") { 8 } else { 0 };
    assert!(after.0 <= before.0 + others && after.1 < before.1 + MIB, "{before:?}, then {after:?}");
}

fn the_limit_can_be_set() {
    assert_eq!(stack::cache_limit(), 40 * MIB);
    let top = || stack::bounds().unwrap().end - 1;
    let cached = on_thread(top);
    assert!(readable(cached));
    stack::set_cache_limit(0);
    assert!(!readable(cached));
    assert!(!readable(on_thread(top)));

    stack::set_cache_limit(10 * MIB);
    let waiting: Vec<_> = (0..20).map(|_| Builder::new().create(|| ()).unwrap()).collect();
    let tops: Vec<_> =
        waiting.iter().map(|it| it.thread().stack_layout().unwrap().usable().end - 1).collect();
    drop(waiting);
    assert_eq!(tops.into_iter().filter(|&top| readable(top)).count(), 4);
}

fn deep_stacks_give_their_memory_back() {
    burst(40, || ());
    let before = exactly_resident();
    burst(40, || use_stack(MIB));
    let after = exactly_resident();
    assert!(after < before + 40 * 64 * KIB, "{before}, then {after}");
}
