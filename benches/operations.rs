//! Single operations, one contender after another. `versus` has the interleaved ratios.

mod contenders;

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput};

use contenders::{Bare, Contender, Ours, Pthread, Std};

fn threads<C: Contender>(criterion: &mut Criterion) {
    criterion
        .benchmark_group("spawn + join")
        .bench_function(C::NAME, |b| b.iter(C::spawn_and_join));
    let mut bursts = criterion.benchmark_group("256 spawns, then 256 joins");
    bursts.throughput(Throughput::Elements(256)).bench_function(C::NAME, |b| b.iter(C::burst));
}

fn polls(criterion: &mut Criterion) {
    let _attached = rawthread::attach().unwrap();
    let mut polls = criterion.benchmark_group("poll");
    polls.bench_function("checkpoint", |b| b.iter(rawthread::checkpoint));
    polls.bench_function("overflow::check", |b| b.iter(|| rawthread::overflow::check().is_ok()));
    polls.bench_function("stack::remaining", |b| {
        b.iter(|| black_box(rawthread::stack::remaining()))
    });
    polls.bench_function("stacker::remaining_stack", |b| {
        b.iter(|| black_box(stacker::remaining_stack()))
    });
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
