//! The registers and the live stack of a held thread.

use std::hint::black_box;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::{SaFlags, Signal, raise};
use rawthread::{
    Roots, State, Thread, attach, blocking, checkpoint, current, interrupted, park, sleep, spawn,
    stack, stop_the_world, try_checkpoint,
};

use super::until_state;
use crate::probe::{handle, in_fork_child, on_thread, small};
use crate::support::{Case, cases, until};

pub const TESTS: &[Case] = cases![
    every_callee_saved_register_is_shown,
    a_register_that_our_own_frames_save_is_found,
    live_frames_are_found_and_dead_ones_are_not,
    only_a_held_thread_has_roots,
    nested_regions_show_the_outermost,
    a_handler_on_the_signal_stack_says_so,
    the_stopper_has_the_roots_of_its_innermost_stop,
    a_thread_that_attaches_inside_a_region_is_in_it,
    a_held_thread_cannot_detach,
];

const FOREVER: Duration = Duration::MAX;
/// Tests look for this plus a small number. It is read at run time, so no frame has it by chance.
static MARK: AtomicUsize = AtomicUsize::new(0x5eed_0000_0000);
static IS_THERE: AtomicBool = AtomicBool::new(false);

fn mark(number: usize) -> usize {
    MARK.load(SeqCst) + number
}

fn has(roots: &Roots, number: usize) -> bool {
    // SAFETY: each caller holds the thread.
    unsafe { roots.words() }.any(|word| word == mark(number))
}

fn stopped<T>(thread: &Thread, f: impl FnOnce(Roots) -> T) -> T {
    stop_the_world(FOREVER, || f(thread.roots().unwrap())).unwrap()
}

fn park_until_interrupted() {
    while !interrupted() {
        park();
    }
}

/// How many registers `with_marked_registers` marks: all but the frame pointer.
const MARKED: usize = if cfg!(target_arch = "x86_64") { 5 } else { 18 };

/// Calls `f` with `first`, `first + 1` and so on in the callee-saved registers.
fn with_marked_registers(first: usize, f: extern "C" fn()) {
    // SAFETY: each follows the C calling convention, and restores or declares what it changes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "push rbx", "push rbx", "mov rbx, rdi",
            ".irp n, 12, 13, 14, 15", "inc rdi", "mov r\\n, rdi", ".endr",
            "xor edi, edi", "call rsi", "pop rbx", "pop rbx",
            in("rdi") first, in("rsi") f,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _, clobber_abi("C"),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "str x19, [sp, #-16]!",
            ".irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28", "mov x\\n, x0", "add x0, x0, #1", ".endr",
            ".irp n, 8, 9, 10, 11, 12, 13, 14, 15", "fmov d\\n, x0", "add x0, x0, #1", ".endr",
            "blr x1", "ldr x19, [sp], #16",
            in("x0") first, in("x1") f,
            out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _, out("x25") _,
            out("x26") _, out("x27") _, out("x28") _, clobber_abi("C"),
        );
    }
}

/// Shows `check` the roots of a thread that waits in `f` with marked registers.
fn while_in(f: extern "C" fn(), check: impl FnOnce(Roots)) {
    IS_THERE.store(false, SeqCst);
    let handle = spawn(move || with_marked_registers(mark(0), f));
    until(|| IS_THERE.load(SeqCst));
    stopped(handle.thread(), check);
    handle.thread().interrupt();
    handle.join().unwrap();
}

#[inline(never)]
fn goes_on() -> bool {
    IS_THERE.store(true, SeqCst);
    !interrupted()
}

fn every_callee_saved_register_is_shown() {
    extern "C" fn polls() {
        while goes_on() {
            checkpoint();
        }
    }
    extern "C" fn tries() {
        while goes_on() && try_checkpoint().is_ok() {}
    }
    extern "C" fn blocks() {
        blocking(|| until(|| !goes_on()));
    }
    for f in [polls, tries, blocks] {
        while_in(f, |roots| {
            assert!((0..MARKED).all(|number| has(&roots, number)), "{roots:x?}");
            // An optimised `f` may use a few itself.
            let shown = (0..MARKED).filter(|&it| roots.registers().contains(&mark(it))).count();
            assert!(shown >= MARKED - if cfg!(debug_assertions) { 0 } else { 3 }, "{roots:x?}");
        });
    }
}

fn a_register_that_our_own_frames_save_is_found() {
    extern "C" fn parks() {
        while goes_on() {
            park();
        }
    }
    extern "C" fn sleeps() {
        goes_on();
        rawthread::sleep_interruptibly(FOREVER).unwrap_err();
    }
    for f in [parks, sleeps] {
        while_in(f, |roots| assert!((0..MARKED).all(|number| has(&roots, number)), "{roots:x?}"));
    }
}

fn live_frames_are_found_and_dead_ones_are_not() {
    #[inline(never)]
    fn leave_behind() -> usize {
        let mut frame = [0usize; 4096];
        black_box(&mut frame).as_ptr() as usize
    }
    let (send, receive) = mpsc::channel();
    let handle = spawn(move || {
        let live = black_box([mark(1)]);
        let dead = leave_behind();
        send.send((live.as_ptr() as usize, dead)).unwrap();
        park_until_interrupted();
        black_box(&live);
    });
    let (live, dead) = receive.recv().unwrap();
    stopped(handle.thread(), |roots| {
        let (stack, whole) = (roots.stack(), handle.thread().stack_layout().unwrap().usable());
        assert!(stack.contains(&live) && !stack.contains(&dead) && whole.contains(&dead));
        assert_eq!((stack.start % 8, stack.end, roots.other_stack()), (0, whole.end, None));
        assert!(has(&roots, 1));
    });
}

fn only_a_held_thread_has_roots() {
    let (handle, unstarted) = (spawn(park_until_interrupted), small().create(|| ()).unwrap());
    let thread = handle.thread().clone();
    until_state(&thread, State::Parked);
    assert!(thread.roots().is_none() && current().roots().is_none());
    stopped(unstarted.thread(), |roots| assert!(roots.stack().is_empty()));

    thread.suspend();
    assert!(thread.wait_until_suspended(FOREVER));
    let roots = thread.roots().unwrap();
    in_fork_child(|| assert!(thread.roots().is_none()));
    thread.resume();
    assert!(thread.roots().is_none());
    thread.interrupt();
    handle.join().unwrap();
    stack::set_cache_limit(0);
    stop_the_world(FOREVER, || assert!(thread.roots().is_none())).unwrap();
    // All that is safe to do with old roots touches no stack.
    assert!(!roots.stack().is_empty() && format!("{roots:?}").contains("registers"));
}

fn nested_regions_show_the_outermost() {
    extern "C" fn handler(_: i32) {
        sleep(Duration::ZERO);
    }
    handle(Signal::SIGUSR1, handler, SaFlags::SA_ONSTACK);
    let handle = spawn(|| {
        blocking(|| {
            until(|| IS_THERE.load(SeqCst));
            raise(Signal::SIGUSR1).unwrap();
            checkpoint();
            blocking(park_until_interrupted);
        });
    });
    let thread = handle.thread();
    until_state(thread, State::Blocked);
    stopped(thread, |outer| {
        IS_THERE.store(true, SeqCst);
        until_state(thread, State::Parked);
        let inner = thread.roots().unwrap();
        assert_eq!((inner.stack(), inner.registers()), (outer.stack(), outer.registers()));
    });
}

fn a_handler_on_the_signal_stack_says_so() {
    extern "C" fn handler(_: i32) {
        sleep(FOREVER);
    }
    handle(Signal::SIGUSR1, handler, SaFlags::SA_ONSTACK);
    let handle = small().spawn(|| {
        let live = black_box([mark(1)]);
        raise(Signal::SIGUSR1).unwrap();
        black_box(&live);
    });
    let thread = handle.unwrap().thread().clone();
    until_state(&thread, State::Sleeping);
    stopped(&thread, |roots| {
        let layout = thread.stack_layout().unwrap();
        assert!(layout.signal_stack().contains(&roots.other_stack().unwrap()));
        assert!(roots.stack() == layout.usable() && has(&roots, 1));
    });
}

fn the_stopper_has_the_roots_of_its_innermost_stop() {
    extern "C" fn collects() {
        stopped(&current(), |outer| {
            assert!((0..MARKED).all(|number| has(&outer, number)));
            let local = black_box([0u8]);
            let address = local.as_ptr() as usize;
            assert!(!outer.stack().contains(&address));
            stopped(&current(), |inner| assert!(inner.stack().contains(&address)));
            assert_eq!(current().roots().unwrap().stack(), outer.stack());
        });
    }
    on_thread(|| with_marked_registers(mark(0), collects));
    let _attached = attach().unwrap();
    with_marked_registers(mark(0), collects);
}

fn a_thread_that_attaches_inside_a_region_is_in_it() {
    static IS_OUT: AtomicBool = AtomicBool::new(false);
    let (send, receive) = mpsc::channel();
    let theirs = std::thread::spawn(move || {
        let live = black_box([mark(1)]);
        let _attached = blocking(|| {
            let attached = blocking(|| attach().unwrap());
            send.send(current()).unwrap();
            until(|| IS_THERE.load(SeqCst));
            attached
        });
        IS_OUT.store(true, SeqCst);
        assert_eq!(current().state(), State::Runnable);
        black_box(&live);
    });
    let thread = receive.recv().unwrap();
    assert_eq!(thread.state(), State::Blocked);
    stopped(&thread, |roots| {
        assert!(has(&roots, 1));
        IS_THERE.store(true, SeqCst);
        until_state(&thread, State::Suspended);
        assert!(!IS_OUT.load(SeqCst));
    });
    theirs.join().unwrap();
}

/// It could then exit, and its stack be unmapped under the collector.
fn a_held_thread_cannot_detach() {
    let (send, receive) = mpsc::channel();
    let theirs = std::thread::spawn(move || {
        let attached = attach().unwrap();
        blocking(|| {
            send.send(current()).unwrap();
            until(|| IS_THERE.load(SeqCst));
            drop(attached);
        });
    });
    let thread = receive.recv().unwrap();
    stopped(&thread, |_| {
        IS_THERE.store(true, SeqCst);
        // It is in the kernel's futex call only once it has tried.
        let call = format!("/proc/self/task/{}/syscall", thread.tid());
        let futex = format!("{} ", libc::SYS_futex);
        until(|| std::fs::read_to_string(&call).unwrap().starts_with(&futex));
        assert!(thread.roots().is_some());
    });
    theirs.join().unwrap();
    assert!(rawthread::threads().is_empty());
}
