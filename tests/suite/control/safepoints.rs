//! Suspending one thread, and stopping all.

use std::panic::catch_unwind;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc;
use std::time::Duration;

use rawthread::{
    Builder, JoinHandle, State, blocking, checkpoint, enter_blocking, interrupted, leave_blocking,
    sleep, spawn, stop_the_world,
};

use super::until_state;
use crate::probe::{Token, during, on_thread, small};
use crate::support::{Case, cases, mark, program, scaled, strace, until};

pub const TESTS: &[Case] = cases![
    a_suspended_thread_waits_at_its_checkpoint,
    a_stop_sees_no_thread_between_checkpoints,
    a_blocked_thread_is_not_waited_for_but_waits,
    a_region_may_begin_and_end_in_two_calls,
    a_region_that_is_left_open_ends_before_the_destructors,
    a_time_out_names_the_stragglers,
    a_new_thread_waits_for_the_world,
    a_panic_lets_the_world_go,
    a_stop_and_a_suspend_are_lifted_apart,
    an_attached_thread_takes_part,
    a_thread_that_detaches_is_no_straggler,
    a_stop_wakes_no_thread_that_does_not_wait_for_it,
    the_stopper_is_suspended_only_afterwards,
    a_stopper_that_detaches_is_not_taken_for_stopped,
];

const FOREVER: Duration = Duration::MAX;
const A_MOMENT: Duration = Duration::from_millis(20);
static COUNT: AtomicUsize = AtomicUsize::new(0);

fn count_until_interrupted() {
    while !interrupted() {
        COUNT.fetch_add(1, SeqCst);
        checkpoint();
    }
}

fn stands_still() -> bool {
    let before = COUNT.load(SeqCst);
    sleep(A_MOMENT);
    COUNT.load(SeqCst) == before
}

fn moves() {
    let before = COUNT.load(SeqCst);
    until(|| COUNT.load(SeqCst) != before);
}

fn end(handle: JoinHandle<()>) {
    handle.thread().interrupt();
    handle.join().unwrap();
}

fn a_suspended_thread_waits_at_its_checkpoint() {
    let handle = spawn(count_until_interrupted);
    let thread = handle.thread();
    for _ in 0..2 {
        moves();
        thread.suspend();
        assert!(thread.wait_until_suspended(FOREVER) && stands_still());
        assert_eq!(thread.state(), State::Suspended);
        thread.resume();
    }
    end(handle);
}

fn a_stop_sees_no_thread_between_checkpoints() {
    static BETWEEN: AtomicUsize = AtomicUsize::new(0);
    static STOPPERS: AtomicUsize = AtomicUsize::new(0);
    let mutate = || {
        BETWEEN.fetch_add(1, Relaxed);
        rawthread::yield_now();
        BETWEEN.fetch_sub(1, Relaxed);
        checkpoint();
    };
    let collect = || {
        let check = || {
            assert_eq!((STOPPERS.fetch_add(1, Relaxed), BETWEEN.load(Relaxed)), (0, 0));
            rawthread::yield_now();
            // A stop inside a stop is already in force.
            assert_eq!(stop_the_world(Duration::ZERO, || BETWEEN.load(Relaxed)).unwrap(), 0);
            STOPPERS.fetch_sub(1, Relaxed);
        };
        stop_the_world(FOREVER, check).unwrap();
    };
    // Threads come and go meanwhile, and each both mutates and collects.
    during(
        || on_thread(mutate),
        || {
            rawthread::scope(|scope| {
                for _ in 0..3 {
                    scope
                        .spawn(|| (0..scaled(400)).for_each(|_| (mutate(), collect(), mutate()).0));
                }
            })
        },
    );
}

fn a_blocked_thread_is_not_waited_for_but_waits() {
    let (go, wait) = mpsc::channel();
    let handle = spawn(move || {
        blocking(|| {
            wait.recv().unwrap();
            // Neither of these ends the region.
            blocking(checkpoint);
            checkpoint();
        });
        COUNT.fetch_add(1, SeqCst);
    });
    let (parked, at_the_gate) = (spawn(rawthread::park), small().create(|| ()).unwrap());
    until_state(handle.thread(), State::Blocked);
    stop_the_world(FOREVER, || {
        go.send(()).unwrap();
        until_state(handle.thread(), State::Suspended);
        drop(at_the_gate);
        assert!(stands_still() && COUNT.load(SeqCst) == 0);
    })
    .unwrap();
    handle.join().unwrap();
    end(parked);
}

fn a_region_may_begin_and_end_in_two_calls() {
    let (go, wait) = mpsc::channel();
    let handle = spawn(move || {
        // Inside another region neither call does anything.
        blocking(enter_blocking);
        assert!(!blocking(leave_blocking) && rawthread::current().state() == State::Runnable);
        enter_blocking();
        enter_blocking();
        assert!(!stop_the_world(FOREVER, leave_blocking).unwrap());
        COUNT.store(1, SeqCst);
        wait.recv().unwrap();
        assert!(leave_blocking() && !leave_blocking());
        count_until_interrupted();
    });
    until(|| COUNT.load(SeqCst) == 1);
    assert_eq!(handle.thread().state(), State::Blocked);
    let while_stopped = || {
        assert!(handle.thread().roots().unwrap().stack().is_empty());
        go.send(()).unwrap();
        until_state(handle.thread(), State::Suspended);
        assert!(stands_still() && COUNT.load(SeqCst) == 1);
    };
    stop_the_world(FOREVER, while_stopped).unwrap();
    moves();
    end(handle);
}

fn a_region_that_is_left_open_ends_before_the_destructors() {
    struct NotesState;
    impl Drop for NotesState {
        fn drop(&mut self) {
            COUNT.store(usize::from(rawthread::current().state() == State::Runnable), SeqCst);
        }
    }
    thread_local!(static LOCAL: NotesState = const { NotesState });
    on_thread(|| LOCAL.with(|_| enter_blocking()));
    assert_eq!(COUNT.load(SeqCst), 1);
}

fn a_time_out_names_the_stragglers() {
    let never_polls = || {
        COUNT.fetch_add(1, SeqCst);
        while !interrupted() {
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    let straggler = Builder::new().name("deaf".to_owned()).spawn(never_polls).unwrap();
    let outsider = Builder::new().safepoints(false).spawn(never_polls).unwrap();
    until(|| COUNT.load(SeqCst) == 2);
    let parked = spawn(rawthread::park);
    until_state(parked.thread(), State::Parked);

    let token = Token::new();
    let error = stop_the_world(A_MOMENT, token.closure()).unwrap_err();
    token.assert_dropped_unrun();
    assert_eq!(
        error.threads().iter().map(|it| it.id()).collect::<Vec<_>>(),
        [straggler.thread().id()]
    );
    assert!(
        error.to_string().ends_with(&format!("\"deaf\" (tid {})", straggler.thread().tid())),
        "{error}"
    );
    [parked, straggler].into_iter().for_each(end);
    stop_the_world(A_MOMENT, || ()).unwrap();
    end(outsider);
}

fn a_new_thread_waits_for_the_world() {
    let handle = stop_the_world(FOREVER, || {
        let handle = spawn(count_until_interrupted);
        assert!(stands_still() && COUNT.load(SeqCst) == 0);
        handle
    });
    moves();
    end(handle.unwrap());
}

fn a_panic_lets_the_world_go() {
    let handle = spawn(count_until_interrupted);
    catch_unwind(|| stop_the_world(FOREVER, || std::panic::resume_unwind(Box::new(()))))
        .unwrap_err();
    moves();
    end(handle);
}

fn a_stop_and_a_suspend_are_lifted_apart() {
    let handle = spawn(count_until_interrupted);
    stop_the_world(FOREVER, || handle.thread().suspend()).unwrap();
    assert!(stands_still());
    stop_the_world(FOREVER, || (handle.thread().resume(), assert!(stands_still()))).unwrap();
    moves();
    end(handle);
}

fn an_attached_thread_takes_part() {
    static DONE: AtomicBool = AtomicBool::new(false);
    let (attached, main) = (rawthread::attach().unwrap(), rawthread::current());
    let stopper = spawn(move || {
        moves();
        stop_the_world(FOREVER, || assert!(stands_still() && main.state() == State::Suspended))
            .unwrap();
        main.interrupt();
        until(|| DONE.load(SeqCst));
        stop_the_world(Duration::ZERO, || ()).unwrap();
    });
    count_until_interrupted();
    drop(attached);
    DONE.store(true, SeqCst);
    until(|| stopper.is_finished());
    stopper.join().unwrap();
}

fn a_thread_that_detaches_is_no_straggler() {
    let witness = spawn(count_until_interrupted);
    moves();
    let (attached, stopper) = (rawthread::attach().unwrap(), || stop_the_world(FOREVER, || ()));
    let stopper = std::thread::spawn(stopper);
    // The stop has asked every thread, and cannot end while this one neither polls nor detaches.
    until_state(witness.thread(), State::Suspended);
    assert!(!stopper.is_finished());
    drop(attached);
    stopper.join().unwrap().unwrap();
    end(witness);
}

fn a_stop_wakes_no_thread_that_does_not_wait_for_it() {
    let body = || {
        let parked: Vec<_> = (0..20).map(|_| small().spawn(rawthread::park).unwrap()).collect();
        parked.iter().for_each(|it| until_state(it.thread(), State::Parked));
        // A thread shows its state just before it is safe. The first stop waits that out.
        stop_the_world(FOREVER, || ()).unwrap();
        mark("before");
        stop_the_world(FOREVER, || ()).unwrap();
        mark("after");
    };
    let trace = strace(&program(body), &[]);
    let stopper = trace.calls[trace.position("before")].tid;
    let mut calls = trace.between("before", "after").iter();
    assert!(!calls.any(|call| call.tid == stopper && call.name == "futex"), "{trace}");
}

fn the_stopper_is_suspended_only_afterwards() {
    let handle = spawn(|| {
        let suspend_self = || {
            rawthread::current().suspend();
            checkpoint();
            sleep(Duration::ZERO);
            COUNT.fetch_add(1, SeqCst);
        };
        stop_the_world(FOREVER, suspend_self).unwrap();
        checkpoint();
        COUNT.fetch_add(1, SeqCst);
    });
    until_state(handle.thread(), State::Suspended);
    assert_eq!(COUNT.load(SeqCst), 1);
    handle.thread().resume();
    handle.join().unwrap();
}

fn a_stopper_that_detaches_is_not_taken_for_stopped() {
    stop_the_world(FOREVER, || drop(rawthread::attach().unwrap())).unwrap();
    let _attached = rawthread::attach().unwrap();
    let stopper = std::thread::spawn(|| stop_the_world(A_MOMENT, || ()));
    assert_eq!(stopper.join().unwrap().unwrap_err().threads()[0].id(), rawthread::current().id());
}
