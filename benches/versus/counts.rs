//! What does not move with the machine, and what a process pays only once.

use std::env;
use std::process::Command;
use std::time::Instant;

use crate::contenders::{Contender, Ours, Pthread, Std};
use crate::measure::{microseconds, percentile};

/// Names the contender whose first thread a process is to time.
pub const FIRST_SPAWN: &str = "RAWTHREAD_BENCH_FIRST_SPAWN";

const CONTENDERS: [(&str, fn()); 3] = [
    (Ours::NAME, Ours::spawn_and_join),
    (Pthread::NAME, Pthread::spawn_and_join),
    (Std::NAME, Std::spawn_and_join),
];

pub fn time_first_spawn(name: &str) {
    let (_, work) = CONTENDERS.into_iter().find(|contender| contender.0 == name).unwrap();
    let start = Instant::now();
    work();
    println!("{}", microseconds(start.elapsed()));
}

/// Each sample is a process of its own.
pub fn first_spawn(_: &str) {
    let sample = |(name, _)| -> f64 {
        let output =
            Command::new(env::current_exe().unwrap()).env(FIRST_SPAWN, name).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
    };
    let rounds: Vec<_> = (0..301).map(|_| CONTENDERS.map(sample)).collect();
    let medians = [0, 1, 2].map(|index| percentile(rounds.iter().map(|round| round[index]), 50.0));
    for ((name, _), median) in CONTENDERS.into_iter().zip(medians) {
        println!("  {name:<12} {median:>5.0} µs, {:.2} of std's", median / medians[2]);
    }
}

/// `explain` counts them by single steps, in both threads.
pub fn instructions(_: &str) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_rawthread")).args(["explain", "--json"]).output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    for thread in report["threads"].as_array().unwrap() {
        if let Some(count) = thread["instructions"].as_u64() {
            println!("  {:<12} {count:>5}", thread["kind"].as_str().unwrap());
        }
    }
}
