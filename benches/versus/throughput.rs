//! The time that each thread takes: the rows of the table, and its breakdown.

use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::contenders::{Contender, Full, Ours, Pthread, Std};
use crate::floor::{AllCalls, Floor, Kernel, MASKS, REGISTRATIONS, SIGNAL_STACK};
use crate::measure::{Cost, interleave, pin, use_cpus};
use crate::report::Row;

/// The same generic work for each contender, in the order of [`Row::costs`].
macro_rules! works {
    ($work:expr) => { works!($work; Ours, Pthread, Std) };
    ($work:expr, and the kernel alone) => { works!($work; Ours, Pthread, Std, AllCalls) };
    ($work:expr; $($contender:ty),*) => { [$({ type C = $contender; $work as fn() }),*] };
}

fn row(name: &str, threads: usize, works: &[fn()]) {
    let row = Row { work: name.to_owned(), costs: interleave(threads, works) };
    println!("{}", serde_json::to_string(&row).unwrap());
}

pub fn two_cpus(name: &str) {
    row(name, 1, &works!(C::spawn_and_join, and the kernel alone));
}

pub fn one_cpu(name: &str) {
    use_cpus(1);
    row(name, 1, &works!(C::spawn_and_join, and the kernel alone));
}

/// From `clone` alone to a whole thread, a group of system calls at a time.
pub fn breakdown(_: &str) {
    fn of<C: Contender>() -> (&'static str, fn()) {
        (C::NAME, C::spawn_and_join)
    }
    let steps = [
        of::<Floor>(),
        of::<Kernel<MASKS>>(),
        of::<Kernel<REGISTRATIONS>>(),
        of::<Kernel<SIGNAL_STACK>>(),
        of::<AllCalls>(),
        of::<Ours>(),
        of::<Pthread>(),
    ];
    let [two, one] = [2, 1].map(|cpus| {
        use_cpus(cpus);
        interleave(1, &steps.map(|(_, work)| work))
    });
    println!("  {:<20} {:>14} {:>14}", "µs (÷ pthread)", "2 CPUs", "1 CPU");
    for (index, (name, _)) in steps.iter().enumerate() {
        let cell = |costs: &[Cost]| {
            let (wall, pthread) = (costs[index].wall, costs[steps.len() - 1].wall);
            format!("{wall:.1} ({:.2})", wall / pthread)
        };
        println!("  {name:<20} {:>14} {:>14}", cell(&two), cell(&one));
    }
}

pub fn burst(name: &str) {
    row(name, 256, &works!(C::burst, and the kernel alone));
}

pub fn burst_with_large_cache(name: &str) {
    row(name, 256, &works!(C::burst, and the kernel alone));
}

/// The load is in other processes, so that it adds no TLB flushes to anyone's `munmap`.
pub fn busy(name: &str) {
    let spin_on = |cpu| {
        let spinner = Command::new("sh")
            .args([
                "-c",
                "while kill -0 $PPID; do i=0; while [ $i -lt 99999 ]; do i=$((i+1)); done; done",
            ])
            .spawn()
            .unwrap();
        pin(spinner.id(), &[cpu]);
        spinner
    };
    let spinners: Vec<_> = use_cpus(2).into_iter().map(spin_on).collect();
    row(name, 1, &works!(C::spawn_and_join));
    for mut spinner in spinners {
        spinner.kill().and_then(|()| spinner.wait()).unwrap();
    }
}

const EACH: usize = 200;

pub fn creators<const N: usize>(name: &str) {
    fn work<C: Contender, const N: usize>() {
        std::thread::scope(|scope| {
            for _ in 0..N {
                scope.spawn(|| (0..EACH).for_each(|_| C::spawn_and_join()));
            }
        });
    }
    row(name, N * EACH, &works!(work::<C, N>, and the kernel alone));
}

/// Batches of detached threads, each until all have run.
pub fn detached(name: &str) {
    static LEFT: AtomicUsize = AtomicUsize::new(0);
    fn work<C: Full>() {
        LEFT.store(EACH, SeqCst);
        (0..EACH).for_each(|_| C::spawn_detached(|| _ = LEFT.fetch_sub(1, SeqCst)));
        while LEFT.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
    }
    row(name, EACH, &works!(work::<C>));
}

pub fn cold(name: &str) {
    row(name, 1, &works!(C::spawn_and_join));
}
