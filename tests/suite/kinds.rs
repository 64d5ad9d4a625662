//! Runs the same code on our threads and on std's, in a process for each.

use std::env;
use std::sync::{Arc, Barrier};

use nix::unistd::{getpid, gettid};

use crate::probe::status;
use crate::support::{Outcome, program, run, until};

/// Set in the process that uses std's threads.
const ON_STD: &str = "RAWTHREAD_TEST_ON_STD";

/// How `workload` ends with our threads, and with std's.
pub fn on_both(workload: fn(), environment: &[(&str, &str)]) -> [Outcome; 2] {
    let run_with = |kind| run(program(workload).envs(environment.iter().copied().chain(kind)));
    [None, Some((ON_STD, "1"))].map(run_with)
}

/// Starts a thread of the kind that this process is for. Returns its join; dropping that detaches.
pub fn spawn<T: Send + 'static>(
    stack: usize,
    body: impl FnOnce() -> T + Send + 'static,
) -> Box<dyn FnOnce() -> T> {
    if env::var_os(ON_STD).is_some() {
        let thread = std::thread::Builder::new().stack_size(stack).spawn(body).unwrap();
        Box::new(|| thread.join().unwrap())
    } else {
        let thread = rawthread::Builder::new().stack_size(stack).spawn(body).unwrap();
        Box::new(|| thread.join().unwrap())
    }
}

#[derive(Clone, Copy)]
pub enum End {
    Joined,
    Detached,
}

/// Has `count` threads alive at once, each after a call of `body`, and waits until all are gone.
/// The caller and the main thread must be the only others.
pub fn burst(count: usize, stack: usize, end: End, body: impl Fn() + Copy + Send + 'static) {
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
    // Not a count taken before, which could still include a thread that was just joined.
    let lasting = if gettid() == getpid() { "1" } else { "2" };
    until(|| status("Threads") == lasting);
}
