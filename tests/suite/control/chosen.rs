//! Stopping a chosen set of threads.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc;
use std::time::Duration;

use rawthread::{
    Builder, JoinHandle, State, Thread, attach, checkpoint, current, spawn, stop_the_world,
    stop_threads, try_checkpoint,
};

use super::until_state;
use crate::probe::{Token, in_fork_child, on_thread};
use crate::support::{Case, cases, scaled, until};

pub const TESTS: &[Case] = cases![
    only_the_chosen_are_held_or_waited_for,
    a_thread_that_cannot_be_held_is_an_error,
    an_inner_stop_adds_threads_for_its_own_length,
    a_chosen_thread_that_attaches_again_waits,
    stops_of_both_kinds_take_turns,
    the_child_of_a_fork_inside_a_stop_can_make_another,
];

const FOREVER: Duration = Duration::MAX;

fn poller(builder: Builder) -> JoinHandle<()> {
    let poll = || {
        while try_checkpoint().is_ok() {
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    builder.spawn(poll).unwrap()
}

fn held<const N: usize>(threads: [&Thread; N]) -> [bool; N] {
    threads.map(|thread| thread.roots().is_some())
}

fn only_the_chosen_are_held_or_waited_for() {
    let (_send, receive) = mpsc::channel::<()>();
    let (running, has_begun) = mpsc::channel();
    let deaf = spawn(move || (running.send(()), receive.recv()));
    has_begun.recv().unwrap();
    let handles = [Builder::new(), Builder::new().safepoints(false), Builder::new()].map(poller);
    let [first, outsider, other] = handles.each_ref().map(JoinHandle::thread);
    let ended = on_thread(current);

    stop_threads([first, outsider, first, &ended, &current()], FOREVER, || {
        assert_eq!(held([first, outsider, other]), [true, true, false]);
        assert_eq!(on_thread(|| 7), 7, "a new thread runs");
    })
    .unwrap();
    assert_eq!(held([first, outsider]), [false; 2]);

    let late = stop_threads([deaf.thread()], Duration::from_millis(10), || ()).unwrap_err();
    assert_eq!(late.threads()[0].id(), deaf.thread().id());
    stop_threads([], Duration::ZERO, || ()).unwrap();
}

fn a_thread_that_cannot_be_held_is_an_error() {
    let (main, token) = (current(), Token::new());
    let error = on_thread(|| stop_threads([&main], FOREVER, token.closure())).unwrap_err();
    token.assert_dropped_unrun();
    assert!(error.to_string().contains("\"main\"") && error.to_string().ends_with("not attached"));
    stop_the_world(Duration::ZERO, || ()).unwrap();
}

fn an_inner_stop_adds_threads_for_its_own_length() {
    let handles = [Builder::new(), Builder::new(), Builder::new().safepoints(false)].map(poller);
    let all @ [first, second, outsider] = handles.each_ref().map(JoinHandle::thread);
    stop_threads([first], FOREVER, || {
        stop_threads([first, second], FOREVER, || assert_eq!(held(all), [true, true, false]))
            .unwrap();
        assert_eq!(held(all), [true, false, false]);
        let newcomer = stop_the_world(FOREVER, || {
            let newcomer = spawn(|| 7);
            stop_threads([second, outsider], FOREVER, || assert_eq!(held(all), [true; 3])).unwrap();
            assert!(held(all) == [true, true, false] && held([newcomer.thread()]) == [true]);
            newcomer
        });
        assert_eq!(newcomer.unwrap().join().unwrap(), 7);
        assert_eq!(held(all), [true, false, false]);
    })
    .unwrap();
    assert_eq!(held(all), [false; 3]);
}

fn a_chosen_thread_that_attaches_again_waits() {
    static IS_BACK: AtomicBool = AtomicBool::new(false);
    let witness = poller(Builder::new());
    let (witness, (send, receive)) = (witness.thread().clone(), mpsc::channel());
    let theirs = std::thread::spawn(move || {
        let attached = attach().unwrap();
        send.send([current(), witness.clone()]).unwrap();
        until(|| witness.roots().is_some());
        drop(attached);
        let _attached = attach().unwrap();
        IS_BACK.store(true, SeqCst);
    });
    let chosen = receive.recv().unwrap();
    stop_threads(&chosen, FOREVER, || {
        until_state(&chosen[0], State::Suspended);
        assert!(!IS_BACK.load(SeqCst));
    })
    .unwrap();
    theirs.join().unwrap();
}

fn stops_of_both_kinds_take_turns() {
    static BETWEEN: AtomicUsize = AtomicUsize::new(0);
    static GROUP: std::sync::OnceLock<Vec<Thread>> = std::sync::OnceLock::new();
    let work = |of_world: bool| {
        for _ in 0..scaled(200) {
            BETWEEN.fetch_add(1, Relaxed);
            rawthread::yield_now();
            BETWEEN.fetch_sub(1, Relaxed);
            checkpoint();
            let alone = || assert_eq!(BETWEEN.swap(0, Relaxed), 0);
            match of_world {
                true => stop_the_world(FOREVER, alone).unwrap(),
                false => stop_threads(GROUP.get().unwrap(), FOREVER, alone).unwrap(),
            }
        }
    };
    let waiting = [true, false, false].map(|it| Builder::new().create(move || work(it)).unwrap());
    GROUP.set(waiting.iter().map(|it| it.thread().clone()).collect()).unwrap();
    waiting.map(|it| it.start()).into_iter().for_each(|it| it.join().unwrap());
}

fn the_child_of_a_fork_inside_a_stop_can_make_another() {
    let handle = poller(Builder::new());
    let in_child = || {
        let new = poller(Builder::new());
        let is_held = || held([new.thread(), handle.thread()]);
        assert_eq!(is_held(), [false; 2]);
        let both = [new.thread(), handle.thread()];
        assert_eq!(stop_threads(both, FOREVER, is_held).unwrap(), [true, false]);
    };
    stop_threads([handle.thread()], FOREVER, || in_fork_child(in_child)).unwrap();
}
