//! Threads with no libc at all: four of them count primes, and the main thread checks their sum.
//!
//! Build it in this folder with `cargo build --release`.

#![no_std]
#![no_main]

mod memory;
mod primes;
mod runtime;

use core::ffi::c_void;
use core::ptr::without_provenance_mut;

use rawthread::raw::{CloneFlags, Error, Guard, Stack, StackSizes, bare};

use runtime::println;

const THREADS: usize = 4;
const LIMIT: usize = 200_000;

fn count_share(index: *mut c_void) -> usize {
    let share = LIMIT / THREADS;
    primes::count_by_division(index.addr() * share..(index.addr() + 1) * share)
}

fn create(index: usize) -> Result<bare::Initialized, Error> {
    let stack = Stack::map(StackSizes::new(64 << 10), Guard::Mprotect)?;
    // SAFETY: the body only computes.
    unsafe { bare::create(stack, CloneFlags::USABLE, count_share, without_provenance_mut(index)) }
}

/// Returns whether the threads' answer is right.
fn main() -> Result<bool, Error> {
    // All the threads or none: on an error, those at the gate are dropped, and never run.
    let mut waiting = [const { None }; THREADS];
    for (index, place) in waiting.iter_mut().enumerate() {
        let thread = place.insert(create(index)?).thread();
        println!("thread {} is {:?}", thread.tid(), thread.phase());
    }

    let running = waiting.map(|thread| thread.map(bare::Initialized::start));
    let expected = primes::count_by_sieve(&mut [false; LIMIT]);

    let mut total = 0;
    for thread in running.into_iter().flatten() {
        let tid = thread.tid();
        let (count, _stack) = thread.join();
        println!("thread {tid} found {count}");
        total += count;
    }
    println!("{total} primes below {LIMIT}; a sieve finds {expected}");
    Ok(total == expected)
}
