//! When things happen within one spawn.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use rawthread::raw::futex::{self, Kind};

use crate::contenders::{Contender, Full, Ours, Pthread, Std};
use crate::measure::{cpu_microseconds, percentile};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static CLOSURE_BEGAN: AtomicU64 = AtomicU64::new(0);

fn now() -> u64 {
    EPOCH.elapsed().as_nanos() as u64
}

fn note_the_time() {
    CLOSURE_BEGAN.store(now(), SeqCst);
}

/// Microseconds from the call until the closure begins.
fn time<H>(call: impl FnOnce() -> H, join: impl FnOnce(H)) -> f64 {
    let called = now();
    join(call());
    (CLOSURE_BEGAN.load(SeqCst) - called) as f64 / 1000.0
}

fn spawn<C: Full>() -> f64 {
    time(|| C::spawn(note_the_time), C::join)
}

fn start() -> f64 {
    let waiting = rawthread::Builder::new().create(note_the_time).unwrap();
    // A thread that was made ahead is fast asleep.
    let made = Instant::now();
    while made.elapsed() < Duration::from_micros(100) {}
    time(|| waiting.start(), Ours::join)
}

/// The control for `start`: the same sleep and wake, with none of our threads.
fn wake_pthread() -> f64 {
    static WORD: AtomicU32 = AtomicU32::new(0);
    WORD.store(0, SeqCst);
    let thread = Pthread::spawn(|| {
        WORD.store(1, SeqCst);
        while WORD.load(SeqCst) == 1 {
            futex::wait(&WORD, 1, Kind::Private, None);
        }
        note_the_time();
    });
    while WORD.load(SeqCst) == 0 {
        std::thread::yield_now();
    }
    let made = Instant::now();
    while made.elapsed() < Duration::from_micros(100) {}
    let wake = || {
        WORD.store(2, SeqCst);
        futex::wake_all(&WORD, Kind::Private);
        thread
    };
    time(wake, Pthread::join)
}

/// 20,000 samples of each, in alternating blocks.
fn sample<const N: usize>(kinds: [fn() -> f64; N]) -> [Vec<f64>; N] {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..40 {
        for (kind, samples) in kinds.iter().zip(&mut samples) {
            samples.extend((0..500).map(|_| kind()));
        }
    }
    samples
}

pub fn to_first_instruction(_: &str) {
    let names = [Ours::NAME, "start(), made ahead", "a pthread, woken", Pthread::NAME, Std::NAME];
    println!("  {:<20} {:>7} {:>7} {:>7}", "µs", "p50", "p99", "p99.9");
    for (name, samples) in names.iter().zip(sample([
        spawn::<Ours>,
        start,
        wake_pthread,
        spawn::<Pthread>,
        spawn::<Std>,
    ])) {
        let [p50, p99, p999] =
            [50.0, 99.0, 99.9].map(|percent| percentile(samples.iter().copied(), percent));
        println!("  {name:<20} {p50:>7.1} {p99:>7.1} {p999:>7.1}");
    }
}

pub fn long_join(_: &str) {
    fn burned<C: Full>() -> f64 {
        // The worst case: after short threads, our join is most likely to spin.
        (0..600).for_each(|_| C::spawn_and_join());
        let handle = C::spawn(|| std::thread::sleep(Duration::from_millis(5)));
        let before = cpu_microseconds(ClockId::CLOCK_THREAD_CPUTIME_ID);
        C::join(handle);
        cpu_microseconds(ClockId::CLOCK_THREAD_CPUTIME_ID) - before
    }
    let samples: Vec<_> = (0..100).map(|_| [burned::<Ours>(), burned::<Pthread>()]).collect();
    for (index, name) in [Ours::NAME, Pthread::NAME].into_iter().enumerate() {
        let [p50, p99] =
            [50.0, 99.0].map(|percent| percentile(samples.iter().map(|both| both[index]), percent));
        println!("  {name:<10} p50 {p50:.0} µs, p99 {p99:.0} µs");
    }
}
