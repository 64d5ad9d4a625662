//! What becomes of a thread's result, at the edges.

use std::hint::black_box;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rawthread::overflow::StackOverflow;
use rawthread::{Builder, checkpoint};

use crate::kinds::{on_both, spawn};
use crate::probe::{KIB, MIB, OnDrop};
use crate::support::{Case, cases, program};

pub const TESTS: &[Case] = cases![
    a_large_result_that_fits_std_fits_us,
    a_large_closure_that_fits_std_fits_us,
    our_messages_do_not_need_a_working_stderr,
];

/// Runs `body` with room for the copies that an unoptimised spawn and join make.
fn with_room(body: fn()) {
    std::thread::Builder::new().stack_size(64 * MIB).spawn(body).unwrap().join().unwrap();
}

fn a_large_result_that_fits_std_fits_us() {
    fn work() -> [u8; 800 * KIB] {
        [black_box(1); 800 * KIB]
    }
    with_room(|| {
        let thread = Builder::new().stack_size(2 * MIB).spawn(work).unwrap();
        assert_eq!(thread.join().unwrap().last(), Some(&1));
    });
}

fn a_large_closure_that_fits_std_fits_us() {
    let workload = || {
        with_room(|| {
            let captured = black_box([1u8; 150 * KIB]);
            assert_eq!(spawn(2 * MIB, move || black_box(&captured)[100])(), 1);
        });
    };
    on_both(workload, &[]).into_iter().for_each(|outcome| drop(outcome.success()));
}

fn our_messages_do_not_need_a_working_stderr() {
    fn recurse() -> u64 {
        checkpoint();
        black_box(if black_box(true) { recurse() } else { 0 }) + 1
    }
    let overflow = || {
        let thread = Builder::new().stack_size(64 * KIB).spawn(recurse).unwrap();
        assert!(thread.join().unwrap_err().is::<StackOverflow>());
    };
    let result_panics = || {
        rawthread::scope(|scope| {
            scope.spawn(|| OnDrop(|| panic!()));
        });
    };
    let closed_pipe: fn() -> Stdio = || io::pipe().unwrap().1.into();
    let full_disk = || std::fs::File::create("/dev/full").unwrap().into();
    for stderr in [closed_pipe, full_disk] {
        let status = |body| program(body).stderr(stderr()).status().unwrap();
        assert!(status(overflow).success());
        assert_eq!(status(result_panics).signal(), Some(libc::SIGABRT));
    }
}
