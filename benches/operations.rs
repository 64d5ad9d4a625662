//! Single operations, one contender after another. `versus` has the interleaved ratios.

mod contenders;

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};

use contenders::{Bare, Contender, Ours, Pthread, Std};

fn threads<C: Contender>(criterion: &mut Criterion) {
    criterion
        .benchmark_group("spawn + join")
        .bench_function(C::NAME, |b| b.iter(C::spawn_and_join));
    let mut bursts = criterion.benchmark_group("256 spawns, then 256 joins");
    bursts.throughput(Throughput::Elements(256)).bench_function(C::NAME, |b| b.iter(C::burst));
}

/// Times eight calls in a row, or the loop around them would cost more than they do.
fn poll<T>(criterion: &mut Criterion, name: &str, call: impl Fn() -> T) {
    let once = || _ = black_box(call());
    criterion.benchmark_group("poll").bench_function(name, |bencher| {
        bencher.iter_custom(|rounds| {
            let start = Instant::now();
            (0..rounds).for_each(|_| (0..8).for_each(|_| once()));
            start.elapsed() / 8
        })
    });
}

fn polls(criterion: &mut Criterion) {
    let _attached = rawthread::attach().unwrap();
    poll(criterion, "checkpoint", rawthread::checkpoint);
    poll(criterion, "overflow::check", || rawthread::overflow::check().is_ok());
    poll(criterion, "stack::remaining", rawthread::stack::remaining);
    poll(criterion, "stacker::remaining_stack", stacker::remaining_stack);
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .sample_size(20)
        .configure_from_args();
    for run in [threads::<Ours>, threads::<Bare>, threads::<Std>, threads::<Pthread>, polls] {
        run(&mut criterion);
    }
    criterion.final_summary();
}
