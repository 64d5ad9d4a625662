//! Many threads at once, and what they leave behind.

use std::fs;
use std::hint::black_box;
use std::sync::Barrier;
use std::time::Instant;

use rawthread::{Builder, Guard, State};

use crate::contenders::STACK;
use crate::measure::microseconds;

/// Resident KiB that are not of files, and mappings.
pub fn footprint() -> [f64; 2] {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let resident = rollup.split("Anonymous:").nth(1).unwrap().split_whitespace().next().unwrap();
    [
        resident.parse().unwrap(),
        fs::read_to_string("/proc/self/maps").unwrap().lines().count() as f64,
    ]
}

fn idle_threads(count: usize, guard: Guard) {
    const STEP: usize = 2500;
    // A virtual machine is slow to supply memory that it has not used lately, and that would show
    // as a step in the cost.
    drop(black_box(vec![1u8; count * (64 << 10)]));
    let before = footprint();
    let mut handles = Vec::with_capacity(count);
    print!("  µs a spawn, for each {STEP} more:");
    while handles.len() < count {
        let start = Instant::now();
        handles.extend((0..STEP).map(|_| {
            Builder::new().stack_size(STACK).guard(guard).spawn(rawthread::park).unwrap()
        }));
        print!(" {:.0}", microseconds(start.elapsed()) / STEP as f64);
    }
    while handles.iter().any(|handle| handle.thread().state() != State::Parked) {
        rawthread::yield_now();
    }
    let after = footprint();
    let [resident, mappings] = [0, 1].map(|index| (after[index] - before[index]) / count as f64);
    let used = handles[0].thread().stack_layout().unwrap().guard();
    println!("\n  each: {resident:.2} KiB resident, {mappings:.3} mappings (zones by {used:?})");
    handles.iter().for_each(|handle| handle.thread().unpark());
    handles.into_iter().for_each(|handle| handle.join().unwrap());
}

pub fn with_regions(_: &str) {
    if rawthread::raw::guard_regions_work() {
        idle_threads(25_000, Guard::Region);
    } else {
        println!("  not run: this kernel has no guard regions");
    }
}

pub fn with_mprotect(_: &str) {
    idle_threads(5000, Guard::Mprotect);
}

pub fn after_deep_stacks(_: &str) {
    const THREADS: usize = 256;
    let (all_deep, before) = (Barrier::new(THREADS + 1), footprint()[0]);
    let during = rawthread::scope(|scope| {
        let go_deep = || {
            black_box(&mut [1u8; 1 << 20]);
            all_deep.wait();
            all_deep.wait();
        };
        let threads = Vec::from_iter((0..THREADS).map(|_| scope.spawn(go_deep)));
        all_deep.wait();
        let during = footprint()[0];
        all_deep.wait();
        // The scope itself would not wait for them to trim their stacks.
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        during
    });
    let [during, after] =
        [during, footprint()[0]].map(|resident| (resident - before) / THREADS as f64);
    println!("  each: {during:.0} KiB resident while it runs, {after:.0} KiB afterwards");
}
