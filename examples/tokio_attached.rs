//! tokio's own threads, attached: a task survives a stack overflow, and the world stops while the
//! runtime is idle.
//!
//! tokio has a hook before a worker sleeps and another after, and a blocking region lies between them.
//! Its threads for `spawn_blocking` have neither hook, so a thread attaches at its first sleep as a worker.

use std::cell::OnceCell;
use std::error::Error;
use std::hint::black_box;
use std::thread::yield_now;
use std::time::Duration;

use rawthread::{Attached, Builder, checkpoint, enter_blocking, leave_blocking, overflow};

const WORKERS: usize = 2;

thread_local! {
    static ATTACHED: OnceCell<Attached> = const { OnceCell::new() };
}

fn go_idle() {
    let attach = || Builder::new().nice(19).attach().expect("cannot attach a worker");
    ATTACHED.with(|attached| _ = attached.get_or_init(attach));
    enter_blocking();
}

fn recurse() -> u64 {
    checkpoint();
    black_box(recurse as fn() -> u64)() + 1
}

fn main() -> Result<(), Box<dyn Error>> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKERS)
        .on_thread_park(go_idle)
        .on_thread_unpark(|| _ = leave_blocking())
        .build()?;
    while rawthread::threads().len() < WORKERS {
        yield_now();
    }

    let task = runtime.spawn(async { overflow::catch(recurse).is_err() });
    println!("overflowed, and lived: {}", runtime.block_on(task)?);

    let stopped =
        rawthread::stop_the_world(Duration::from_secs(60), || rawthread::threads().len())?;
    println!("stopped {stopped} idle workers");
    Ok(())
}
