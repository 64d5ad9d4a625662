//! The other ways to join.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::probe::{small, status, tasks};
use crate::support::{Case, cases, scaled};

pub const TESTS: &[Case] = cases![
    a_timeout_hands_the_handle_back,
    scoped_handles_can_do_the_same,
    a_reaped_thread_has_left_no_trace,
];

fn a_timeout_hands_the_handle_back() {
    let (go, wait) = mpsc::channel();
    let handle = rawthread::spawn(move || wait.recv().unwrap()).try_join().unwrap_err();
    let start = Instant::now();
    let handle = handle.join_timeout(Duration::from_millis(30)).unwrap_err();
    assert!(start.elapsed() >= Duration::from_millis(30));
    go.send(5).unwrap();
    assert_eq!(handle.join_timeout(Duration::MAX).unwrap().unwrap(), 5);

    let mut handle = rawthread::spawn(|| std::panic::resume_unwind(Box::new(6)));
    let result: rawthread::Result<()> = loop {
        match handle.try_join() {
            Ok(result) => break result,
            Err(same) => handle = same,
        }
    };
    assert_eq!(result.unwrap_err().downcast_ref(), Some(&6));
}

fn scoped_handles_can_do_the_same() {
    rawthread::scope(|scope| {
        let (go, wait) = mpsc::channel();
        let handle = scope.spawn(move || wait.recv().unwrap()).try_join().unwrap_err();
        let handle = handle.join_timeout(Duration::from_millis(1)).unwrap_err();
        go.send(5).unwrap();
        assert_eq!(handle.join_reaped().unwrap(), 5);
    });
}

fn a_reaped_thread_has_left_no_trace() {
    for round in 0..scaled(10_000) {
        small().spawn(|| ()).unwrap().join_reaped().unwrap();
        // Whichever is asked first has the best chance to see it.
        if round % 2 == 0 {
            assert_eq!(status("Threads"), "1");
        }
        assert_eq!(tasks(), [std::process::id()]);
    }
}
