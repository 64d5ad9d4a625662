//! Interrupts, and the states of a waiting thread.

use std::time::{Duration, Instant};

use rawthread::{State, current, interrupted, park, sleep_interruptibly, spawn};

use super::until_state;
use crate::probe::on_thread;
use crate::support::{Case, cases, scaled};

pub const TESTS: &[Case] = cases![
    an_interrupt_wakes_park_and_stays_set,
    an_interrupt_ends_an_interruptible_sleep,
    a_plain_sleep_runs_its_course,
    no_interrupt_is_lost,
    a_joiner_is_blocked,
];

fn an_interrupt_wakes_park_and_stays_set() {
    let handle = spawn(|| {
        while !current().is_interrupted() {
            park();
        }
        park();
        rawthread::park_timeout(Duration::MAX);
        (interrupted(), interrupted())
    });
    until_state(handle.thread(), State::Parked);
    handle.thread().interrupt();
    assert_eq!(handle.join().unwrap(), (true, false));
}

fn an_interrupt_ends_an_interruptible_sleep() {
    let handle = spawn(|| (sleep_interruptibly(Duration::MAX).is_err(), interrupted()));
    until_state(handle.thread(), State::Sleeping);
    handle.thread().interrupt();
    assert_eq!(handle.join().unwrap(), (true, false));

    // On a thread that we did not make, with the flag set ahead, and with none.
    current().interrupt();
    assert!(sleep_interruptibly(Duration::ZERO).is_err());
    let start = Instant::now();
    assert!(
        sleep_interruptibly(Duration::from_millis(10)).is_ok()
            && start.elapsed() >= Duration::from_millis(10)
    );
}

fn a_plain_sleep_runs_its_course() {
    on_thread(|| {
        let start = Instant::now();
        current().interrupt();
        rawthread::sleep(Duration::from_millis(10));
        assert!(start.elapsed() >= Duration::from_millis(10) && interrupted());
    });
}

fn no_interrupt_is_lost() {
    for round in 0..scaled(3000) {
        let handle = spawn(move || match round % 2 {
            0 => sleep_interruptibly(Duration::MAX).is_err(),
            _ => (park(), interrupted()).1,
        });
        handle.thread().interrupt();
        assert!(handle.join().unwrap());
    }
}

fn a_joiner_is_blocked() {
    let main = current();
    spawn(move || until_state(&main, State::Blocked)).join().unwrap();
    assert_eq!(current().state(), State::Runnable);
}
