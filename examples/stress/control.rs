//! What a runtime does to its threads while they start, run and end.

use std::hint::black_box;
use std::io::ErrorKind;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use rawthread::{Builder, Policy, interrupted, try_checkpoint};

use crate::ledger::Count::{Ours, Reschedules, Scans, Stillborn};
use crate::ledger::job;

pub fn one(builder: Builder, rng: &mut Rng) {
    match rng.u8(..8) {
        0 => interrupt_and_suspend(builder),
        1 => find_a_root(builder),
        2..5 => reschedule_as_it_ends(builder),
        _ => create_in_a_scope(builder, rng.bool()),
    }
}

fn interrupt_and_suspend(builder: Builder) {
    let wait = || {
        while !interrupted() {
            rawthread::park();
        }
    };
    let handle = builder.spawn(job(Ours, wait)).unwrap();
    handle.thread().suspend();
    assert!(handle.thread().wait_until_suspended(Duration::MAX));
    handle.thread().interrupt();
    handle.thread().resume();
    handle.join().unwrap();
}

/// A stop of one thread finds the object that only that thread points to.
fn find_a_root(builder: Builder) {
    let (address, finder) = (&AtomicUsize::new(0), &rawthread::current());
    let hold = move || {
        let object = black_box(Box::new(7));
        address.store(&raw const *object as usize, SeqCst);
        finder.unpark();
        while !interrupted() {
            try_checkpoint().unwrap();
            rawthread::yield_now();
        }
        assert_eq!(*black_box(object), 7);
    };
    rawthread::scope(|scope| {
        let holder = builder.spawn_scoped(scope, job(Ours, hold)).unwrap();
        while address.load(SeqCst) == 0 {
            rawthread::park();
        }
        let scan = || {
            let roots = holder.thread().roots().unwrap();
            // SAFETY: the thread is held until this closure ends.
            unsafe { roots.words() }.any(|word| word == address.load(SeqCst))
        };
        let is_found = rawthread::stop_threads([holder.thread()], Duration::MAX, scan).unwrap();
        assert!(is_found, "a root was missed");
        holder.thread().interrupt();
    });
    Scans.add();
}

/// The call reaches the thread or says that it has ended.
fn reschedule_as_it_ends(builder: Builder) {
    let handle = builder.spawn(job(Ours, || ())).unwrap();
    let thread = handle.thread().clone();
    match thread.set_policy(Policy::Batch) {
        Ok(()) => Reschedules.add(),
        Err(error) => assert_eq!(error.kind(), ErrorKind::NotFound),
    }
    handle.join().unwrap();
    assert_eq!(thread.set_nice(19).unwrap_err().kind(), ErrorKind::NotFound);
}

fn create_in_a_scope(builder: Builder, starts: bool) {
    let mut has_run = false;
    rawthread::scope(|scope| {
        let waiting = builder.create_scoped(scope, job(Ours, || has_run = true)).unwrap();
        if starts { drop(waiting.start()) } else { Stillborn.add() }
    });
    assert_eq!(has_run, starts);
}
