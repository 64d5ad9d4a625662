//! Two ways for a join to sleep for ever.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;

use anyhow::Result;
use linux_raw_sys::general::{__NR_futex, __NR_sched_yield, FUTEX_REQUEUE};
use rawthread::raw::futex::{self, Kind};
use rawthread::raw::{CloneArgs, CloneFlags, syscall};

use super::task;
use super::trial::Experiment;
use super::trial::Trial::{With, Without};

const CLEARTID: CloneFlags = CloneFlags::CHILD_CLEARTID;

pub const NO_CLEARTID: Experiment = Experiment {
    name: "no-cleartid",
    setup: "A joiner sleeps on the tid word, and the thread exits.",
    trials: &[
        With("CLONE_CHILD_CLEARTID", || join(CLEARTID, Kind::Shared)),
        Without("CLONE_CHILD_CLEARTID", || join(CloneFlags::empty(), Kind::Shared)),
    ],
};

pub const PRIVATE_FUTEX: Experiment = Experiment {
    name: "private-futex",
    setup: "A joiner sleeps on the tid word, with FUTEX_WAIT or FUTEX_WAIT_PRIVATE.",
    trials: &[
        With("a shared futex", || join(CLEARTID, Kind::Shared)),
        Without("a shared futex", || join(CLEARTID, Kind::Private)),
    ],
};

fn join(flag: CloneFlags, kind: Kind) -> Result<String> {
    static WORD: AtomicU32 = AtomicU32::new(0);
    let may_exit = AtomicBool::new(false);
    let arguments = |stack| {
        let mut arguments =
            CloneArgs::new(CloneFlags::MINIMAL | CloneFlags::PARENT_SETTID | flag, stack);
        (arguments.parent_tid, arguments.child_tid) = (WORD.as_ptr(), WORD.as_ptr());
        arguments
    };
    let body = || {
        while !may_exit.load(Acquire) {
            // SAFETY: the call touches no memory.
            let _ = unsafe { syscall(__NR_sched_yield, []) };
        }
    };
    let start_joiner = |tid| {
        let joiner = thread::Builder::new().spawn(move || futex::wait(&WORD, tid, kind, None));
        task::until(|| joiner.is_err() || has_sleeper(&WORD, kind));
        may_exit.store(true, Release);
        joiner
    };
    // SAFETY: the body uses only an atomic and a raw call, and the word is static.
    unsafe { task::beside(arguments, body, start_joiner) }??;

    let joiner = if has_sleeper(&WORD, kind) { "still sleeps" } else { "was woken" };
    Ok(format!("the thread is gone, the word holds {}, the joiner {joiner}", WORD.load(Acquire)))
}

/// Asks the kernel, by moving the sleepers from `word` to `word`: it says how many it moved.
fn has_sleeper(word: &AtomicU32, kind: Kind) -> bool {
    let (word, operation) = (word.as_ptr() as usize, (FUTEX_REQUEUE | kind as u32) as usize);
    // SAFETY: the kernel uses the address only as a key.
    unsafe { syscall(__NR_futex, [word, operation, 0, 1, word]) }.is_ok_and(|moved| moved > 0)
}
