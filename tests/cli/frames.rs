//! Backtraces through stacks that are hard to walk. `frames/host_tools.rs` has the files that names
//! come from.

pub mod host_tools;

use std::ffi::c_void;
use std::ptr;

use rawthread::raw::{CloneFlags, Guard, Stack, StackSizes, bare};

use crate::report::{Frame, case_of, functions, trace};
use crate::support::{Case, cases, fixture, program};

pub const CASES: &[Case] = cases![
    go_through_a_signal_handler,
    go_through_a_realigned_stack,
    show_who_called_a_null_pointer,
    show_where_a_bare_thread_faulted,
];

/// Asserts that `expected` are among the functions of `frames`, in that order.
#[track_caller]
fn assert_calls(frames: &[Frame], expected: &[&str]) {
    let mut found = functions(frames);
    found.retain(|function| expected.contains(function));
    assert_eq!(found, expected, "{frames:#x?}");
}

fn go_through_a_signal_handler() {
    for how in ["handler", "handler-on-its-own-stack"] {
        let (report, _) = trace(&case_of(fixture("cli_frames"), how));
        let expected = ["creates", "handles", "faults", "is_interrupted", "main"];
        assert_calls(&report.threads[0].created_at, &expected);
    }
}

fn go_through_a_realigned_stack() {
    let (report, _) = trace(&case_of(fixture("cli_frames"), "realigned"));
    assert_calls(&report.threads[0].created_at, &["creates", "realigns", "main"]);
}

fn show_who_called_a_null_pointer() {
    let frames = trace(&case_of(fixture("cli_frames"), "null-call")).0.crash.unwrap().frames;
    assert_eq!((frames[0].address, &frames[0].module), (0, &None));
    assert_eq!(functions(&frames[1..3]), ["calls_nothing", "main"]);
}

/// Rust's handler runs first, and faults in its turn, since a bare thread has no thread-locals.
fn show_where_a_bare_thread_faulted() {
    #[inline(never)]
    unsafe fn faults(nowhere: *mut c_void) -> usize {
        // SAFETY: none. The process is meant to crash.
        unsafe { nowhere.cast::<usize>().read_volatile() + 1 }
    }
    let (report, _) = trace(&program(|| {
        let stack = Stack::map(StackSizes::new(64 << 10), Guard::Mprotect).unwrap();
        // SAFETY: as above.
        let thread = unsafe {
            bare::spawn(stack, CloneFlags::USABLE, faults, ptr::without_provenance_mut(16))
        };
        thread.unwrap().join();
    }));
    let crash = report.crash.unwrap();
    assert!(functions(&crash.frames).iter().any(|it| it.ends_with("::faults")), "{crash:#x?}");
    assert_eq!(crash.address, Some(16));
}
