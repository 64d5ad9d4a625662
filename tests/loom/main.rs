//! loom explores the interleavings and weak-memory outcomes of the library's own protocol files.
//!
//! They are compiled here a second time, against a model of the futex. loom fails a test if a thread
//! sleeps for ever, or if two accesses to a `Plain` are not ordered.

#![cfg(not(cross_tests))]
#![allow(dead_code, reason = "the included files have more than the models use")]

mod futex;
#[path = "../../src/raw/handshake.rs"]
mod handshake;
#[path = "../../src/native/lending.rs"]
mod lending;
#[path = "../../src/runtime/safepoint.rs"]
mod safepoint;
#[path = "../../src/runtime/tid.rs"]
mod tid;

mod raw {
    pub(crate) use crate::futex;
    pub(crate) use crate::handshake::Handshake;
}

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use loom::cell::Cell;
use loom::sync::atomic::AtomicBool;
use loom::thread;

use handshake::{Handshake, Phase, Verdict};
use lending::{Duty, Lending};
use safepoint::{Hold, Safepoint};

/// Memory that only the protocol protects.
#[derive(Default)]
struct Plain(Cell<u32>);

// SAFETY: loom runs one thread at a time, and reports the accesses that would race.
unsafe impl Sync for Plain {}

impl Plain {
    fn add(&self) -> u32 {
        self.0.set(self.0.get() + 1);
        self.0.get()
    }
}

/// Runs the two sides of a handshake, and returns what each returned.
fn handshake<A: 'static, B>(
    child: fn(&Handshake, &Plain) -> A,
    creator: impl FnOnce(&Handshake, &Plain) -> B,
) -> (A, B) {
    let shared = Arc::new((Handshake::new(), Plain::default()));
    assert_eq!(shared.0.phase(), Phase::Allocated);
    let theirs = Arc::clone(&shared);
    let child = thread::spawn(move || child(&theirs.0, &theirs.1));
    let creator = creator(&shared.0, &shared.1);
    (child.join().unwrap(), creator)
}

#[test]
fn create_sees_the_childs_set_up_and_the_child_sees_the_options() {
    loom::model(|| {
        let steps = handshake(
            |gate, data| (data.add(), gate.arrive(), gate.phase(), data.add()),
            |gate, data| {
                gate.wait_until_initialized();
                let seen = (gate.phase(), data.add());
                gate.start();
                seen
            },
        );
        assert_eq!(steps, ((1, Verdict::Run, Phase::Runnable, 3), (Phase::Initialized, 2)));
    });
}

#[test]
fn a_start_at_any_time_lets_the_child_through() {
    loom::model(|| {
        let steps = handshake(
            |gate, data| (gate.arrive(), data.add()),
            |gate, data| (data.add(), gate.start()).0,
        );
        assert_eq!(steps, ((Verdict::Run, 2), 1));
    });
}

#[test]
fn a_cancel_at_any_time_makes_it_stillborn() {
    loom::model(|| {
        assert_eq!(
            handshake(|gate, _| gate.arrive(), |gate, _| gate.cancel()).0,
            Verdict::Stillborn
        )
    });
}

#[test]
fn of_exit_and_detach_exactly_one_cleans_up_and_sees_all() {
    loom::model(|| {
        let shared = Arc::new((Handshake::new(), Plain::default(), Plain::default()));
        assert_eq!(shared.0.phase(), Phase::Allocated);
        let theirs = Arc::clone(&shared);
        let clean_up = |(_, result, slot): &(Handshake, Plain, Plain)| (result.add(), slot.add());
        let child = thread::spawn(move || {
            assert_eq!(theirs.0.arrive(), Verdict::Run);
            theirs.1.add();
            theirs.0.finish().then(|| clean_up(&theirs))
        });
        shared.0.start();
        shared.2.add();
        let ours = shared.0.detach().then(|| clean_up(&shared));
        assert_eq!(ours.xor(child.join().unwrap()), Some((2, 2)));
    });
}

/// A thread of the stand-in's ends, while two others each try to join or detach it.
#[test]
fn of_a_lent_threads_exit_joins_and_detaches_exactly_one_frees_it() {
    for (joins, is_detached_in_libc) in
        [([true, false], false), ([true; 2], false), ([false; 2], false), ([false; 2], true)]
    {
        loom::model(move || {
            let shared = Arc::new((Handshake::new(), Lending::new(), Plain::default()));
            assert_eq!(shared.0.phase(), Phase::Allocated);
            shared.1.lend();
            let callers = joins.map(|joins| {
                let theirs = Arc::clone(&shared);
                thread::spawn(move || {
                    let (handshake, lending, stack) = &*theirs;
                    // A join takes the thread back only once it has ended.
                    let may_take = !joins || handshake.phase() == Phase::Zombie;
                    let frees = may_take && lending.take_back() && (joins || handshake.detach());
                    frees.then(|| stack.add())
                })
            });
            let (handshake, lending, stack) = &*shared;
            stack.add();
            let duty = lending.finish(handshake, is_detached_in_libc);
            assert_ne!(duty, Duty::UnmapTheRest);
            let by_itself = (duty == Duty::FreeItself).then(|| stack.add());
            let frees = callers.map(|caller| caller.join().unwrap());
            let frees: Vec<_> = frees.into_iter().chain([by_itself]).flatten().collect();
            assert_eq!(frees, if lending.is_lent() { vec![] } else { vec![2] });
        });
    }
}

/// A thread that takes part in stops, with its poll word and the heap that it shares.
struct Mutator {
    safepoint: Safepoint,
    poll: AtomicBool,
    heap: Plain,
}

impl Mutator {
    /// Starts a thread that runs `body` between its first safepoint and its last.
    fn start(body: fn(&Self)) -> (Arc<Self>, thread::JoinHandle<()>) {
        let ours = Arc::new(Self {
            safepoint: Safepoint::new(),
            poll: false.into(),
            heap: Plain::default(),
        });
        assert!(ours.safepoint.is_safe());
        let theirs = Arc::clone(&ours);
        let thread = thread::spawn(move || {
            theirs.safepoint.leave();
            body(&theirs);
            theirs.safepoint.enter();
        });
        (ours, thread)
    }

    fn checkpoint(&self) {
        if self.poll.swap(false, Acquire) && self.safepoint.enter() {
            self.safepoint.leave();
        }
    }

    fn hold(&self, hold: Hold) {
        if self.safepoint.request(hold) {
            self.poll.store(true, Release);
        }
        while !self.safepoint.is_settled(hold) {
            self.safepoint.sleep_unless_settled(hold, Duration::MAX);
        }
    }
}

/// These models are too large to explore whole.
fn with_up_to_preemptions(preemptions: usize, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(model);
}

#[test]
fn a_stop_excludes_the_thread_at_its_start_a_checkpoint_a_blocking_region_or_its_end() {
    with_up_to_preemptions(3, || {
        let (mutator, thread) = Mutator::start(|own| {
            own.heap.add();
            own.checkpoint();
            own.heap.add();
            assert!(own.safepoint.enter());
            own.safepoint.leave();
            own.heap.add();
        });
        for _ in 0..2 {
            mutator.hold(Hold::Stop);
            mutator.heap.add();
            mutator.safepoint.release(Hold::Stop);
        }
        thread.join().unwrap();
        assert_eq!(mutator.heap.add(), 6);
    });
}

#[test]
fn a_resume_does_not_end_a_stop() {
    with_up_to_preemptions(2, || {
        let (mutator, thread) = Mutator::start(|own| {
            own.checkpoint();
            own.heap.add();
        });
        let suspender = Arc::clone(&mutator);
        let suspender = thread::spawn(move || {
            suspender.hold(Hold::Suspend);
            suspender.safepoint.release(Hold::Suspend);
        });
        mutator.hold(Hold::Stop);
        mutator.heap.add();
        mutator.safepoint.release(Hold::Stop);
        [thread, suspender].into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(mutator.heap.add(), 3);
    });
}

#[test]
fn a_holder_that_gives_up_takes_no_wake_from_another() {
    with_up_to_preemptions(3, || {
        let (mutator, thread) = Mutator::start(|own| {
            own.heap.add();
            own.checkpoint();
        });
        let quitter = Arc::clone(&mutator);
        let quitter = thread::spawn(move || {
            quitter.safepoint.request(Hold::Suspend);
            quitter.safepoint.release(Hold::Suspend);
        });
        mutator.hold(Hold::Stop);
        mutator.heap.add();
        mutator.safepoint.release(Hold::Stop);
        [thread, quitter].into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(mutator.heap.add(), 3);
    });
}

#[test]
fn a_thread_exits_only_after_all_who_use_its_tid() {
    with_up_to_preemptions(3, || {
        let shared = Arc::new((tid::Tid::new(), Plain::default()));
        assert_eq!(shared.0.while_alive(|tid| tid), Some(0));
        let users = [(); 2].map(|()| {
            let theirs = Arc::clone(&shared);
            thread::spawn(move || theirs.0.while_alive(|_| theirs.1.0.get()))
        });
        shared.0.end();
        shared.1.add();
        users.into_iter().for_each(|user| assert_ne!(user.join().unwrap(), Some(1)));
    });
}
