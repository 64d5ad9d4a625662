//! Detached threads that have finished, but may still stand on their stacks.
//!
//! No one waits for them. Each spawn and each exit frees those before it that are gone by now, so
//! memory goes back even if the program never spawns again.
//!
//! glibc keeps such stacks in its cache, and tests each with `__nptl_stack_in_use` (`nptl/nptl-stack.h`).

#![allow(unsafe_code)]

use std::io::{self, Write};
use std::iter;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::cache;
use super::list::List;
use super::record::{IdleRecord, OwnedRecord, Record};
use crate::host::Libc;
use crate::process::{ForkLocal, Generation};

/// In the child of a fork, no kernel will say that these threads are gone.
static RETIRED: ForkLocal<Retired> = ForkLocal::new(Retired::EMPTY, |_| Retired::EMPTY);
/// False while both lists are empty, so that a program that joins its threads takes no lock here.
static ANY: AtomicBool = AtomicBool::new(false);
/// Whether a thread has ever been detached with a supplied stack.
pub(super) static ANY_SUPPLIED: AtomicBool = AtomicBool::new(false);

/// How many stacks the last threads of a burst can leave behind.
const MOST_EXITING: usize = 16;

struct Retired {
    exiting: List,
    /// Idle, but with a supplied stack, which only a thread that may run the program's code can drop.
    with_supplied_stacks: List,
}

impl Retired {
    const EMPTY: Self = Self { exiting: List::EMPTY, with_supplied_stacks: List::EMPTY };
}

fn change<T>(f: impl FnOnce(&mut Retired) -> T) -> T {
    let mut retired = RETIRED.lock();
    let result = f(&mut retired);
    ANY.store(!(retired.exiting.is_empty() && retired.with_supplied_stacks.is_empty()), Relaxed);
    result
}

/// Takes the record of a detached thread that has finished, and may be the caller. Signals are then
/// blocked, as they are when a detached pthread frees stacks.
///
/// A whole burst can pass here before the first of them is gone, as when they queue for the lock that
/// musl's `pthread_exit` takes. No one would be left to free them. So once [`MOST_EXITING`] are on their
/// way, each newcomer sees the oldest out. It waits only for one that came before it, so never in a circle.
pub(super) fn retire(record: OwnedRecord) {
    let oldest = change(|Retired { exiting, .. }| {
        let oldest = if exiting.holds(MOST_EXITING) { exiting.take_oldest() } else { None };
        exiting.push(record);
        oldest
    });
    if let Some(oldest) = oldest.and_then(see_out) {
        change(|retired| retired.exiting.push(oldest));
    }
    free_gone();
}

/// Waits until the thread is gone, but not for ever. `None` if a signal handler has forked meanwhile, and
/// this is the child, where the record is no longer ours.
fn see_out(record: OwnedRecord) -> Option<OwnedRecord> {
    /// A signal ends a sleep early. They are counted, since a pthread reads no clock as it exits.
    const SLEEPS: u32 = 100;
    let generation = Generation::current();
    for _ in 0..SLEEPS {
        if record.is_gone() {
            break;
        }
        // SAFETY: the record has had a thread, and is ours while it is in no list.
        unsafe { record.host.wait(record.area, Some(Duration::from_millis(500))) };
        if !generation.is_current() {
            return None;
        }
    }
    Some(record)
}

/// Frees all that the threads that are gone have left. It may run the program's code.
pub(super) fn reap() {
    if ANY.load(Relaxed) {
        free_gone();
        while let Some(record) = change(|retired| retired.with_supplied_stacks.take_oldest()) {
            // SAFETY: only idle records are put in that list.
            let record = unsafe { IdleRecord::assume(record) };
            // The caller has nothing to do with that thread, so a panic must not become its own.
            if let Err(_payload) = catch_unwind(AssertUnwindSafe(|| drop(record))) {
                let _ =
                    writeln!(io::stderr(), "fatal: a thread's stack panicked when it was dropped");
                std::process::abort();
            }
        }
    }
}

/// For a thread whose function has returned: the last moment at which it may drop a supplied stack. Unless there
/// can be one, it takes no lock here, since a pthread takes none.
pub(super) fn reap_supplied_stacks() {
    if ANY_SUPPLIED.load(Relaxed) {
        reap();
    }
}

/// The part of [`reap`] that a thread may do after its destructors.
fn free_gone() {
    let gone = || change(|retired| retired.exiting.take_newest(Record::is_gone));
    // SAFETY: each of these threads took its last steps, and is gone.
    for record in iter::from_fn(gone).map(|record| unsafe { IdleRecord::release(record) }) {
        match record.supplied_stack.take() {
            None => cache::give_back(record),
            supplied_stack => {
                record.supplied_stack.set(supplied_stack);
                change(|retired| retired.with_supplied_stacks.push(record.keep()));
            }
        }
    }
}

/// Sets the [`cache_limit`](crate::stack::cache_limit), and unmaps the stacks that are over it. With 0,
/// every spawn maps a new stack.
pub fn set_cache_limit(bytes: usize) {
    reap();
    cache::set_limit(bytes);
}
