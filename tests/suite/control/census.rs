//! The list of threads, daemons and hooks.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rawthread::{Builder, add_hooks, current, sleep, spawn, threads, wait_for_non_daemons};

use crate::probe::{Token, on, small};
use crate::support::{Case, cases};

pub const TESTS: &[Case] = cases![
    threads_lists_the_living_in_order,
    the_wait_covers_all_but_daemons_and_the_unstarted,
    waiters_do_not_wait_for_each_other,
    hooks_nest_around_the_closure,
    a_panic_in_a_hook_comes_back_from_join,
];

fn threads_lists_the_living_in_order() {
    let mut waiting: Vec<_> = (0..6).map(|_| small().create(|| ()).unwrap()).collect();
    while !waiting.is_empty() {
        assert!(threads().iter().map(|it| it.tid()).eq(waiting.iter().map(|it| it.thread().tid())));
        waiting.remove(waiting.len() / 3).start().join().unwrap();
    }
    assert!(threads().is_empty());
}

static ENDED: AtomicUsize = AtomicUsize::new(0);

fn end_after_a_moment() {
    sleep(Duration::from_millis(20));
    ENDED.fetch_add(1, SeqCst);
}

fn the_wait_covers_all_but_daemons_and_the_unstarted() {
    let daemon = Builder::new().daemon(true).spawn(|| sleep(Duration::MAX)).unwrap();
    let _unstarted = small().create(|| ()).unwrap();
    spawn(|| (end_after_a_moment(), spawn(end_after_a_moment)));
    wait_for_non_daemons();
    assert_eq!((ENDED.load(SeqCst), threads().len(), daemon.thread().is_daemon()), (2, 2, true));
}

fn waiters_do_not_wait_for_each_other() {
    static BOTH: std::sync::Barrier = std::sync::Barrier::new(2);
    for _ in 0..2 {
        spawn(|| (BOTH.wait(), wait_for_non_daemons(), BOTH.wait(), end_after_a_moment()));
    }
    wait_for_non_daemons();
    assert_eq!(ENDED.load(SeqCst), 2);
}

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn log(what: &'static str) -> impl Fn() + Send + Sync {
    thread_local!(static STEPS: Cell<u32> = const { Cell::new(0) });
    move || {
        STEPS.set(STEPS.get() + 1);
        LOG.lock().unwrap().push(format!(
            "{}{} {what}",
            current().name().unwrap_or("?"),
            STEPS.get()
        ));
    }
}

fn hooks_nest_around_the_closure() {
    add_hooks(log("start a"), log("exit a"));
    add_hooks(log("start b"), log("exit b"));
    drop(small().create(|| ()));
    on(Builder::new().name("t".to_owned()), log("body"));
    assert_eq!(
        *LOG.lock().unwrap(),
        ["t1 start a", "t2 start b", "t3 body", "t4 exit b", "t5 exit a"]
    );
    assert!(spawn(|| resume_unwind(Box::new(()))).join().is_err());
    assert_eq!(LOG.lock().unwrap()[5..], ["?1 start a", "?2 start b", "?3 exit b", "?4 exit a"]);
}

fn a_panic_in_a_hook_comes_back_from_join() {
    add_hooks(|| (), || resume_unwind(Box::new("exit")));
    assert_eq!(spawn(|| ()).join().unwrap_err().downcast_ref(), Some(&"exit"));

    add_hooks(|| resume_unwind(Box::new("start")), log("not entered"));
    let token = Token::new();
    assert_eq!(spawn(token.closure()).join().unwrap_err().downcast_ref(), Some(&"start"));
    token.assert_dropped_unrun();
    assert!(LOG.lock().unwrap().is_empty());
}
