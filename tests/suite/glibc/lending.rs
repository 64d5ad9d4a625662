//! C code takes a thread over by its `pthread_t`, and the libc frees it.

use std::os::unix::thread::JoinHandleExt;
use std::ptr::null_mut;
use std::sync::mpsc;

use crate::probe::{MIB, bytes, mappings, on_thread, until_alone};
use crate::support::{Case, cases, program, run};

pub const TESTS: &[Case] = cases![a_lent_threads_stack_is_freed];

fn a_lent_threads_stack_is_freed() {
    /// Of three steps, the thread ends before the one with this number.
    fn one_life(ends_before: usize, is_joined: bool) {
        let (go, gate) = mpsc::channel::<()>();
        let mut go = Some(go);
        let mut step = |number| {
            if number == ends_before {
                go = None;
                until_alone();
            }
        };
        let handle = rawthread::spawn(move || gate.recv().unwrap_err());
        step(0);
        let thread = handle.into_pthread_t() as libc::pthread_t;
        step(1);
        // SAFETY: the thread is ours to give up, once.
        let answer = unsafe {
            if is_joined {
                libc::pthread_join(thread, null_mut())
            } else {
                libc::pthread_detach(thread)
            }
        };
        assert_eq!(answer, 0);
        step(2);
    }
    let many_lives = || {
        on_thread(|| ());
        let before = (bytes("VmSize"), mappings());
        for (ends_before, is_joined) in [(0, true), (1, true), (0, false), (1, false), (2, false)] {
            (0..40).for_each(|_| one_life(ends_before, is_joined));
            // The libc's threads now run on what were our stacks.
            std::thread::spawn(|| assert!(rawthread::stack::bounds().is_none())).join().unwrap();
            until_alone();
            let after = (bytes("VmSize"), mappings());
            assert!(after.0 < before.0 + 50 * MIB, "{ends_before}: {before:?}, then {after:?}");
            assert!(after.1 < before.1 + 60, "{ends_before}: {before:?}, then {after:?}");
        }
    };
    run(program(many_lives).env("MALLOC_ARENA_MAX", "1")).success();
}
