//! rayon on our threads: a job survives a stack overflow, and the world stops while the pool is idle.
//!
//! rayon has no hook for an idle worker. So a worker is in a blocking region all its life, and steps
//! out of it for each job that touches what a stop protects.

use std::error::Error;
use std::hint::black_box;
use std::time::Duration;

use rawthread::{Builder, checkpoint, enter_blocking, leave_blocking, overflow, stop_the_world};
use rayon::prelude::*;

/// A job may run inside another, which has stepped out already.
fn job<T>(work: impl FnOnce() -> T) -> Result<T, overflow::StackOverflow> {
    let was_idle = leave_blocking();
    let result = overflow::catch(work);
    if was_idle {
        enter_blocking();
    }
    result
}

fn count_down(from: u64) -> u64 {
    checkpoint();
    if from == 0 { 0 } else { black_box(count_down(from - 1)) + 1 }
}

fn main() -> Result<(), Box<dyn Error>> {
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(4)
        .spawn_handler(|worker| {
            let builder = Builder::new().name(format!("rayon-{}", worker.index()));
            builder.spawn(|| worker.run()).map(drop)
        })
        .start_handler(|_| enter_blocking())
        .build()?;

    let depths = [10, u64::MAX, 1000];
    let results: Vec<_> =
        pool.install(|| depths.par_iter().map(|&it| job(|| count_down(it))).collect());
    for result in results {
        println!(
            "{}",
            result.map_or("overflowed, and lived".to_owned(), |depth| format!("depth {depth}"))
        );
    }

    let stopped = stop_the_world(Duration::from_secs(60), || rawthread::threads().len())?;
    println!("stopped {stopped} idle workers");
    Ok(())
}
