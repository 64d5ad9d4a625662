//! Clocks, medians and interleaving.

use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::time::ClockId;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

/// `RAWTHREAD_BENCH_ROUNDS` sets another number, for a quick look.
const ROUNDS: usize = 101;
const TURN: Duration = Duration::from_millis(20);

/// Microseconds for each thread.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cost {
    pub wall: f64,
    /// Of the whole process.
    pub cpu: f64,
}

/// Gives each of `works` a turn in every round, and returns their median costs. The order is
/// shuffled, since the kernel frees one turn's threads during the next. One call of a work makes
/// `threads` threads.
pub fn interleave(threads: usize, works: &[fn()]) -> Vec<Cost> {
    let mut costs = vec![Vec::new(); works.len()];
    works.iter().for_each(|work| work());
    let (mut order, mut rng) = (Vec::from_iter(0..works.len()), fastrand::Rng::with_seed(0));
    for _ in 0..std::env::var("RAWTHREAD_BENCH_ROUNDS").map_or(ROUNDS, |it| it.parse().unwrap()) {
        rng.shuffle(&mut order);
        for &index in &order {
            costs[index].push(one_turn(threads, works[index]));
        }
    }
    let medians = |costs: &Vec<Cost>| Cost {
        wall: percentile(costs.iter().map(|cost| cost.wall), 50.0),
        cpu: percentile(costs.iter().map(|cost| cost.cpu), 50.0),
    };
    costs.iter().map(medians).collect()
}

fn one_turn(threads: usize, work: fn()) -> Cost {
    let cpu = || cpu_microseconds(ClockId::CLOCK_PROCESS_CPUTIME_ID);
    let (cpu_before, start, mut made) = (cpu(), Instant::now(), 0.0);
    while start.elapsed() < TURN {
        work();
        made += threads as f64;
    }
    Cost { wall: microseconds(start.elapsed()) / made, cpu: (cpu() - cpu_before) / made }
}

pub fn microseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

pub fn cpu_microseconds(clock: ClockId) -> f64 {
    microseconds(clock.now().unwrap().into())
}

pub fn percentile(values: impl IntoIterator<Item = f64>, percent: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * percent / 100.0).round() as usize]
}

/// Keeps the calling thread, and those it makes, to `count` of its CPUs. Returns them.
pub fn use_cpus(count: usize) -> Vec<usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cpus: Vec<_> =
        (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).take(count).collect();
    assert_eq!(cpus.len(), count, "this benchmark needs {count} CPUs");
    pin(0, &cpus);
    cpus
}

pub fn pin(pid: u32, cpus: &[usize]) {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu).unwrap());
    sched_setaffinity(Pid::from_raw(pid as i32), &set).unwrap();
}
