//! Once its threads have ended, a process keeps no more than with `std::thread`, plus the cache.

pub mod heap;

use std::env;
use std::sync::{Arc, Barrier};

use crate::probe::status;
use crate::support::{program, run, until};

/// Set in the process that runs a workload on std's threads.
const ON_STD: &str = "RAWTHREAD_TEST_ON_STD";

/// What a workload printed on each kind of thread.
#[derive(Debug)]
struct Kept {
    ours: usize,
    std: usize,
}

impl Kept {
    /// Runs `workload`, which prints one number, in two new processes.
    fn by(workload: fn(), environment: &[(&str, &str)]) -> Self {
        let [ours, std] = [None, Some((ON_STD, "1"))].map(|kind| {
            let outcome = run(program(workload).envs(environment.iter().copied().chain(kind)));
            outcome.success().stdout.trim().parse().unwrap()
        });
        Self { ours, std }
    }

    #[track_caller]
    fn assert_within(&self, allowance: usize) {
        assert!(self.ours <= self.std + allowance, "{self:?}, with {allowance} allowed");
    }
}

/// Starts a thread of the kind that this process is for. Returns its join; dropping that detaches.
fn spawn(stack: usize, body: impl FnOnce() + Send + 'static) -> Box<dyn FnOnce()> {
    if env::var_os(ON_STD).is_some() {
        let thread = std::thread::Builder::new().stack_size(stack).spawn(body).unwrap();
        Box::new(|| thread.join().unwrap())
    } else {
        let thread = rawthread::Builder::new().stack_size(stack).spawn(body).unwrap();
        Box::new(|| thread.join().unwrap())
    }
}

#[derive(Clone, Copy)]
enum End {
    Joined,
    Detached,
}

/// Has `count` threads alive at once, each after a call of `body`, and waits until all are gone.
fn burst(count: usize, stack: usize, end: End, body: impl Fn() + Copy + Send + 'static) {
    let threads_before: u32 = status("Threads").parse().unwrap();
    let all_here = Arc::new(Barrier::new(count + 1));
    let start = |_| {
        let all_here = Arc::clone(&all_here);
        spawn(stack, move || {
            body();
            all_here.wait();
        })
    };
    let mut joins: Vec<_> = (0..count).map(start).collect();
    if let End::Detached = end {
        joins.clear();
    }
    all_here.wait();
    joins.into_iter().for_each(|join| join());
    until(|| status("Threads").parse::<u32>().unwrap() <= threads_before);
}
