//! Single operations, one contender after another. `versus` has the interleaved ratios.

mod contenders;

use std::cell::LazyCell;
use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use rawthread::{Builder, JoinHandle, State};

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
    poll(criterion, "try_checkpoint", || rawthread::try_checkpoint().is_ok());
    poll(criterion, "overflow::check", || rawthread::overflow::check().is_ok());
    poll(criterion, "stack::remaining", rawthread::stack::remaining);
    poll(criterion, "stacker::remaining_stack", stacker::remaining_stack);
}

/// Parked threads, which end when this is dropped.
struct Crowd(Vec<JoinHandle<()>>);

impl Crowd {
    fn new(count: u64, blocked_signals: &[i32]) -> Self {
        let spawn = |_| {
            let builder = Builder::new().stack_size(64 << 10);
            builder.signal_mask(blocked_signals.iter().copied()).spawn(|| {
                while !rawthread::interrupted() {
                    rawthread::park();
                }
            })
        };
        let crowd = Self((0..count).map(spawn).collect::<Result<_, _>>().unwrap());
        while crowd.0.iter().any(|it| it.thread().state() != State::Parked) {
            rawthread::yield_now();
        }
        crowd
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.0.iter().for_each(|it| it.thread().interrupt());
        self.0.drain(..).for_each(|it| it.join().unwrap());
    }
}

/// Ten times the threads should take ten times as long.
fn crowds(criterion: &mut Criterion) {
    let stop = || rawthread::stop_the_world(Duration::MAX, || ()).unwrap();
    let dump = || _ = black_box(rawthread::dump().to_string());
    let operations: [(_, fn(), &[_]); 3] = [
        ("stop_the_world", stop, &[]),
        ("dump", dump, &[]),
        ("dump, SIGURG blocked", dump, &[libc::SIGURG]),
    ];
    let mut group = criterion.benchmark_group("parked threads");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for (name, operation, blocked_signals) in operations {
        for count in [1_000, 10_000] {
            // Made only if the filter lets this benchmark run.
            let crowd = LazyCell::new(|| Crowd::new(count, blocked_signals));
            group.throughput(Throughput::Elements(count));
            group.bench_function(BenchmarkId::new(name, count), |bencher| {
                LazyCell::force(&crowd);
                bencher.iter(operation);
            });
        }
    }
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .sample_size(20)
        .configure_from_args();
    for run in [threads::<Ours>, threads::<Bare>, threads::<Std>, threads::<Pthread>, polls, crowds]
    {
        run(&mut criterion);
    }
    criterion.final_summary();
}
