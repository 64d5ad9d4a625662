//! rawthread against pthread and `std::thread`, as ratios within one run.
//!
//! Each scenario has a process of its own. An argument runs only those whose names contain it.

#[path = "../contenders/mod.rs"]
mod contenders;

mod counts;
mod floor;
mod kept;
mod latency;
mod measure;
mod report;
mod scale;
mod throughput;

use std::process::{Command, Stdio};
use std::{env, fs};

use report::Row;

/// Which stacks are kept for reuse, by glibc and by us alike.
#[derive(Clone, Copy)]
enum Cache {
    /// 40 MiB.
    Default,
    /// 1 GiB.
    Large,
    Off,
}

impl Cache {
    fn size(self) -> Option<usize> {
        match self {
            Self::Default => None,
            Self::Large => Some(1 << 30),
            Self::Off => Some(0),
        }
    }
}

struct Scenario {
    name: &'static str,
    cache: Cache,
    /// Prints its figures, or its row of the table.
    run: fn(name: &str),
}

const fn scenario(name: &'static str, cache: Cache, run: fn(&str)) -> Scenario {
    Scenario { name, cache, run }
}

const SCENARIOS: &[Scenario] = {
    use Cache::{Default, Large, Off};
    &[
        scenario("latency to the closure", Large, latency::to_first_instruction),
        scenario("where the time of a spawn + join goes", Large, throughput::breakdown),
        scenario("instructions for each thread", Default, counts::instructions),
        scenario("a process's first spawn", Default, counts::first_spawn),
        scenario("CPU for joining a long thread", Large, latency::long_join),
        scenario("25,000 idle threads, guard regions", Large, scale::with_regions),
        scenario("5,000 idle threads, mprotect", Large, scale::with_mprotect),
        scenario("memory after 256 deep stacks", Large, scale::after_deep_stacks),
        scenario("memory kept after a burst", Default, kept::after_a_burst),
        scenario("spawn + join, 2 CPUs", Large, throughput::two_cpus),
        scenario("spawn + join, 1 CPU", Large, throughput::one_cpu),
        scenario("256 spawns, then 256 joins", Default, throughput::burst),
        scenario("the same, both caches large", Large, throughput::burst_with_large_cache),
        scenario("spawn + join, both CPUs busy", Large, throughput::busy),
        scenario("2 creators at once", Large, throughput::creators::<2>),
        scenario("8 creators at once", Large, throughput::creators::<8>),
        scenario("detached churn", Large, throughput::detached),
        scenario("first use of a stack", Off, throughput::cold),
    ]
};

const SCENARIO: &str = "RAWTHREAD_BENCH_SCENARIO";

fn main() {
    if let Ok(contender) = env::var(counts::FIRST_SPAWN) {
        return counts::time_first_spawn(&contender);
    }
    if let Ok(name) = env::var(SCENARIO) {
        measure::use_cpus(2);
        let scenario = SCENARIOS.iter().find(|scenario| scenario.name == name).unwrap();
        if let Some(bytes) = scenario.cache.size() {
            rawthread::stack::set_cache_limit(bytes);
        }
        return (scenario.run)(&name);
    }
    // `cargo test --benches` runs this too, unoptimised.
    if !env::args().any(|argument| argument == "--bench") {
        return;
    }
    let filter =
        env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let mut rows = Vec::new();
    for scenario in SCENARIOS.iter().filter(|scenario| scenario.name.contains(&filter)) {
        let output = run_apart(scenario);
        match serde_json::from_str::<Row>(&output) {
            Ok(row) => rows.push(row),
            Err(_) => println!("{}\n{output}", scenario.name),
        }
    }
    let chart = concat!(env!("CARGO_TARGET_TMPDIR"), "/performance.svg");
    fs::write(chart, report::chart(&rows)).unwrap();
    println!("chart: {chart}\n");
    report::print_table(&rows);
}

fn run_apart(scenario: &Scenario) -> String {
    let mut command = Command::new(env::current_exe().unwrap());
    match scenario.cache.size() {
        None => command.env_remove("GLIBC_TUNABLES"),
        Some(bytes) => {
            command.env("GLIBC_TUNABLES", format!("glibc.pthread.stack_cache_size={bytes}"))
        }
    };
    let output = command.env(SCENARIO, scenario.name).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{}: {}", scenario.name, output.status);
    String::from_utf8(output.stdout).unwrap()
}
