//! Bare threads.

use std::ffi::c_void;
use std::os::unix::process::ExitStatusExt;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use rawthread::raw::{CloneFlags, Errno, Guard, Phase, SignalSet, Stack, StackSizes, Step, bare};

use crate::probe::{KIB, blocked_signals, mappings, readable, until_alone};
use crate::support::{Case, cases, program, run, scaled, strace, until};

pub const TESTS: &[Case] = cases![
    five_flags_are_enough,
    flags_that_make_no_thread_are_refused,
    a_created_thread_waits_and_a_dropped_one_never_runs,
    detached_threads_unmap_their_stacks,
    signals_start_blocked,
    a_stray_thread_local_faults,
];

static RUNS: AtomicUsize = AtomicUsize::new(0);

fn count(_: *mut c_void) -> usize {
    RUNS.fetch_add(1, SeqCst) + 1
}

fn stack() -> Stack {
    Stack::map(StackSizes::new(64 * KIB), Guard::Mprotect).unwrap()
}

fn spawn(stack: Stack, flags: CloneFlags, body: fn(*mut c_void) -> usize) -> bare::Thread {
    // SAFETY: the bodies in this file keep to the rules, but for the one that is meant to fault.
    unsafe { bare::spawn(stack, flags, body, ptr::null_mut()) }.unwrap()
}

fn five_flags_are_enough() {
    let on_one_stack = || {
        let (first, stack) = spawn(stack(), CloneFlags::MINIMAL, count).join();
        assert_eq!((first, spawn(stack, CloneFlags::MINIMAL, count).join().0), (1, 2));
    };
    let trace = strace(&program(on_one_stack), &[]);
    let five = "flags=CLONE_VM|CLONE_FS|CLONE_FILES|CLONE_SIGHAND|CLONE_THREAD";
    assert_eq!(
        trace.named("clone").iter().filter(|call| call.args.ends_with(five)).count(),
        2,
        "{trace}"
    );
    trace.outcome.success();
}

fn flags_that_make_no_thread_are_refused() {
    let with = |flag| CloneFlags::MINIMAL | flag;
    for flags in [CloneFlags::VM, with(CloneFlags::VFORK), with(CloneFlags::PIDFD)] {
        let stack = stack();
        let top = stack.layout().usable().end - 1;
        // SAFETY: `count` keeps to the rules.
        let error = unsafe { bare::spawn(stack, flags, count, ptr::null_mut()) }.unwrap_err();
        assert_eq!((error.step, error.errno), (Step::CheckOptions, Errno::INVAL));
        assert!(error.rule.is_some() && !readable(top));
    }
}

fn a_created_thread_waits_and_a_dropped_one_never_runs() {
    // SAFETY: `count` keeps to the rules.
    let create =
        || unsafe { bare::create(stack(), CloneFlags::USABLE, count, ptr::null_mut()) }.unwrap();
    drop(create());
    let waiting = create();
    assert_eq!((waiting.thread().phase(), RUNS.load(SeqCst)), (Phase::Initialized, 0));
    let thread = waiting.start();
    until(|| thread.phase() == Phase::Zombie);
    assert_eq!(thread.join().0, 1);
}

fn detached_threads_unmap_their_stacks() {
    let (before, rounds) = (mappings(), scaled(1500));
    for round in 0..rounds {
        let thread = spawn(stack(), [CloneFlags::MINIMAL, CloneFlags::USABLE][round % 2], count);
        while round % 3 == 0 && thread.phase() != Phase::Zombie {
            rawthread::yield_now();
        }
    }
    until_alone();
    assert_eq!((RUNS.load(SeqCst), mappings()), (rounds, before));
}

fn signals_start_blocked() {
    let check = |_| {
        let mask = SignalSet::EMPTY.block();
        usize::from(
            mask.contains(libc::SIGINT) && mask.contains(64) && !mask.contains(libc::SIGSEGV),
        )
    };
    assert_eq!(spawn(stack(), CloneFlags::USABLE, check).join().0, 1);
    assert_eq!(blocked_signals(), 0);
}

fn a_stray_thread_local_faults() {
    let read_errno = || {
        spawn(stack(), CloneFlags::USABLE, |_| nix::errno::Errno::last_raw() as usize).join();
    };
    assert_eq!(run(&mut program(read_errno)).status.signal(), Some(libc::SIGSEGV));
}
