//! Foreign code on our threads.

use std::ffi::{CStr, c_int};
use std::hint::black_box;
use std::ops::Range;
use std::sync::mpsc;

use rawthread::{Builder, Guard, State, checkpoint, overflow, raw, stack};

use crate::kinds::{on_both, spawn};
use crate::probe::{KIB, MIB, OnDrop, function, load, on, on_thread, readable, tasks, until_alone};
use crate::support::{Case, cases, fixture, inapplicable, program, run, skip, until};

pub const TESTS: &[Case] = cases![
    a_stack_left_changed_does_not_harm_the_next_thread,
    a_library_may_end_the_thread,
    a_thread_that_is_ended_in_a_region_outlasts_its_hold,
    a_signal_for_an_ended_thread_goes_nowhere,
    a_collector_finds_what_thread_locals_hold,
];

fn recurse() -> u64 {
    checkpoint();
    black_box(if black_box(true) { recurse() } else { 0 }) + 1
}

/// Changes some pages, and says whether it could.
type Change = unsafe fn(Range<usize>) -> bool;

/// What a virtual machine or a coroutine library may do to the stack that it runs on.
const CHANGES: [(&str, Change); 6] = {
    use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, PROT_NONE, PROT_READ};
    const MADV_GUARD_INSTALL: c_int = 102;
    const OVER: c_int = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    // SAFETY: the caller has no use for the pages.
    unsafe {
        [
            ("closed", |it| libc::mprotect(it.start as _, it.len(), PROT_NONE) == 0),
            ("read-only", |it| libc::mprotect(it.start as _, it.len(), PROT_READ) == 0),
            ("opened", |it| {
                libc::mprotect(it.start as _, it.len(), PROT_READ | libc::PROT_WRITE) == 0
            }),
            ("mapped over", |it| {
                libc::mmap(it.start as _, it.len(), PROT_NONE, OVER, -1, 0).addr() == it.start
            }),
            ("locked", |it| libc::mlock(it.start as _, it.len()) == 0),
            // Older kernels have no guard regions.
            ("guarded", |it| libc::madvise(it.start as _, it.len(), MADV_GUARD_INSTALL) <= 0),
        ]
    }
};

fn a_stack_left_changed_does_not_harm_the_next_thread() {
    for guard in [Guard::Mprotect, Guard::Region] {
        let builder = || Builder::new().stack_size(512 * KIB).guard(guard);
        for (name, change) in CHANGES {
            for height in [0, if name == "guarded" { 100 * KIB } else { 256 * KIB }] {
                eprintln!("{guard:?}, {name}, {height} bytes up");
                on(builder(), || {
                    let start = stack::bounds().unwrap().start + height;
                    // SAFETY: the thread does not go that deep.
                    assert!(unsafe { change(start..start + raw::page_size()) });
                    assert!(stack::high_water_mark().unwrap() < 32 * KIB);
                });
                on(builder(), || {
                    assert!(stack::high_water_mark().unwrap() < 32 * KIB);
                    assert!(!readable(stack::layout().unwrap().yellow_zone().start));
                    assert!(overflow::catch(recurse).is_err());
                });
            }
        }
    }
}

fn a_library_may_end_the_thread() {
    fn workload(end: &CStr) {
        extern "C" fn note() {
            println!("the library's handler");
        }
        thread_local!(static LOCAL: OnDrop<fn()> = const { OnDrop(|| println!("a thread-local")) });
        // SAFETY: that is its type.
        let end: extern "C-unwind" fn(extern "C" fn()) =
            unsafe { function(load(&fixture("libexit.so")), end) };
        let join = spawn(MIB, move || {
            LOCAL.with(|_| ());
            let _frame = OnDrop(|| println!("a frame"));
            end(note);
        });
        until_alone();
        drop(join);
        spawn(MIB, || println!("the next thread"))();
    }
    for workload in [|| workload(c"exit_thread"), || workload(c"cancel_thread")] {
        let [ours, std] = on_both(workload, &[]);
        // musl does not unwind.
        let next = if cfg!(target_env = "musl") { "a thread-local" } else { "a frame" };
        assert!(std.stdout.starts_with(&format!("the library's handler\n{next}\n")), "{std}");
        assert_eq!((ours.status, &ours.stdout), (std.status, &std.stdout), "{ours}\n{std}");
    }
}

/// musl unwinds nothing, so the region's guard is never dropped.
fn a_thread_that_is_ended_in_a_region_outlasts_its_hold() {
    if cfg!(target_env = "gnu") {
        inapplicable("glibc unwinds, and then the process aborts");
    }
    let (go, gone) = mpsc::channel();
    // SAFETY: nothing depends on the destructors that are skipped.
    let end = move || gone.recv().map(|()| unsafe { libc::pthread_exit(std::ptr::null_mut()) });
    let handle = rawthread::spawn(|| rawthread::blocking(end));
    let thread = handle.thread().clone();
    until(|| thread.state() == State::Blocked);
    let stop = || {
        go.send(()).unwrap();
        until(|| thread.state() != State::Blocked);
        assert_eq!(thread.state(), State::Suspended);
    };
    rawthread::stop_the_world(std::time::Duration::from_secs(60), stop).unwrap();
    until(|| thread.state() == State::Zombie);
}

/// Its tid may be another thread's by then, so glibc must not ask the kernel at all.
fn a_signal_for_an_ended_thread_goes_nowhere() {
    let workload = || {
        let (sender, receiver) = mpsc::channel();
        let join = spawn(MIB, move || sender.send(crate::probe::pthread_self()).unwrap());
        let thread = receiver.recv().unwrap();
        until(|| tasks().len() == 1);
        crate::seccomp::answer(libc::SYS_tgkill, libc::EDOM);
        // SAFETY: the thread has not been joined.
        println!("{}", unsafe { libc::pthread_kill(thread as _, libc::SIGUSR1) });
        join();
    };
    let [ours, std] = on_both(workload, &[]).map(|it| it.success().stdout);
    assert_eq!(ours, std);
}

fn a_collector_finds_what_thread_locals_hold() {
    let workload = || {
        // SAFETY: those are their types, and the library is preloaded.
        let (start, hold_and_collect): (extern "C" fn() -> c_int, extern "C" fn(&mut [c_int; 2])) =
            unsafe { (function(0, c"start_collector"), function(0, c"hold_and_collect")) };
        if start() == 0 {
            return print!("no collector");
        }
        // The second has a cached stack.
        for _ in 0..2 {
            let mut freed = [0; 2];
            on_thread(|| hold_and_collect(&mut freed));
            assert!(freed[0] == 0 && freed[1] > 50, "while held, and after: {freed:?}");
        }
    };
    let outcome = run(program(workload).env("LD_PRELOAD", fixture("libcollected.so"))).success();
    if outcome.stdout == "no collector" {
        skip("needs libgc");
    }
}
