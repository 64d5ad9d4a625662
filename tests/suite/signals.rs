//! Signals while threads come and go.

use std::cell::Cell;
use std::ffi::c_int;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{fs, ptr};

use nix::sched::sched_getcpu;
use nix::sys::pthread::pthread_kill;
use nix::sys::signal::{SaFlags, SigSet, Signal, kill};
use nix::unistd::Pid;
use rawthread::raw::{CloneFlags, Guard, Stack, StackSizes, bare};
use rawthread::{Builder, Policy, SpawnMethod, spawn_method};

use crate::probe::{
    KIB, blocked_signals, during, handle, is_asleep, on, on_thread, refused, small, until_alone,
};
use crate::seccomp;
use crate::support::{Case, cases, in_guest, inapplicable, scaled, until};

pub const TESTS: &[Case] = cases![
    detached_churn_survives_a_fast_timer,
    detached_churn_survives_a_fast_timer_on_the_signal_stack,
    no_handler_runs_on_a_half_built_thread,
    the_child_gets_its_creators_mask,
    the_creators_mask_is_restored_when_clone_fails,
    pthread_kill_reaches_our_thread,
    pthread_kill_passes_an_ended_thread_by,
    an_exit_waits_for_no_thread_that_a_signal_has_stopped,
    a_stopped_joiner_keeps_no_one_from_musls_list,
];

/// Signals that were handled on our threads, and those among them that met a thread half built.
static ON_OURS: AtomicUsize = AtomicUsize::new(0);
static HALF_BUILT: AtomicUsize = AtomicUsize::new(0);

extern "C" fn inspect_thread(_: c_int) {
    // SAFETY: it only reads, a table that is among the first things a thread sets up.
    let has_ctype = unsafe { libc::isalpha(std::hint::black_box(65)) } != 0;
    if !FOREIGN.get() {
        ON_OURS.fetch_add(1, SeqCst);
        let whole = has_ctype && rawthread::stack::layout().is_some();
        let state = whole.then(|| rawthread::current().state());
        let runs = matches!(state, Some(rawthread::State::Runnable));
        HALF_BUILT.fetch_add(usize::from(!runs), SeqCst);
    }
}

thread_local!(static FOREIGN: Cell<bool> = const { Cell::new(false) });

/// Spawns threads that take the signal that the caller blocks, until enough of them have.
fn churn() {
    let mut spawned = 0;
    while spawned < scaled(5000) || ON_OURS.load(SeqCst) < scaled(200) {
        let open = || small().signal_mask([]);
        drop(open().spawn(|| ()));
        drop(open().create(|| ()));
        let stack = Stack::map(StackSizes::new(16 * KIB), Guard::Mprotect).unwrap();
        // SAFETY: the body does nothing.
        drop(unsafe { bare::spawn(stack, CloneFlags::USABLE, |_| 0, ptr::null_mut()) });
        spawned += 3;
    }
    assert_eq!(HALF_BUILT.load(SeqCst), 0);
}

fn churn_under_timer(flags: SaFlags) {
    handle(Signal::SIGALRM, inspect_thread, flags | SaFlags::SA_RESTART);
    SigSet::from(Signal::SIGALRM).thread_block().unwrap();
    // An emulated processor would do nothing but take signals at 10 kHz.
    let period = libc::timeval { tv_sec: 0, tv_usec: if in_guest() { 1000 } else { 100 } };
    let timer = libc::itimerval { it_interval: period, it_value: period };
    // SAFETY: the kernel only reads the timer.
    unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &raw const timer, 0) };
    churn();
    until_alone();
}

fn detached_churn_survives_a_fast_timer() {
    churn_under_timer(SaFlags::empty());
}

fn detached_churn_survives_a_fast_timer_on_the_signal_stack() {
    churn_under_timer(SaFlags::SA_ONSTACK);
}

/// The signal is pending nearly all the time, so it comes at the first instant that it can.
fn no_handler_runs_on_a_half_built_thread() {
    handle(Signal::SIGPROF, inspect_thread, SaFlags::SA_RESTART);
    FOREIGN.set(true);
    SigSet::from(Signal::SIGPROF).thread_block().unwrap();
    let storm = || {
        kill(Pid::this(), Signal::SIGPROF).unwrap();
        std::thread::sleep(std::time::Duration::from_micros(20));
    };
    during(storm, || {
        churn();
        // And from a creator that takes the signal itself, so that the child would inherit that.
        SigSet::from(Signal::SIGPROF).thread_unblock().unwrap();
        // The fallback may have no way to block it for the child alone, unless that is for good.
        let is_raw = spawn_method().unwrap() == SpawnMethod::RawClone;
        let builder = || if is_raw { small() } else { small().signal_mask([libc::SIGPROF]) };
        (0..scaled(2000)).for_each(|_| on(builder(), || ()));
    });
    assert_eq!(HALF_BUILT.load(SeqCst), 0);
}

const USR1: u64 = 1 << (libc::SIGUSR1 - 1);

fn the_child_gets_its_creators_mask() {
    assert_eq!(on_thread(blocked_signals), 0);
    SigSet::from(Signal::SIGUSR1).thread_block().unwrap();
    assert_eq!((on_thread(blocked_signals), blocked_signals()), (USR1, USR1));
    assert_eq!(on(small().nice(19), || on_thread(blocked_signals)), USR1);
}

fn the_creators_mask_is_restored_when_clone_fails() {
    SigSet::from(Signal::SIGUSR1).thread_block().unwrap();
    seccomp::answer(libc::SYS_clone, libc::EPERM);
    assert_eq!(refused(small()).errno(), Some(libc::EPERM));
    assert_eq!(blocked_signals(), USR1);
}

fn pthread_kill_reaches_our_thread() {
    static TID: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn note_tid(_: c_int) {
        TID.store(rawthread::raw::tid() as usize, SeqCst);
    }
    handle(Signal::SIGUSR1, note_tid, SaFlags::empty());
    let tid = on_thread(|| {
        let target = crate::probe::pthread_self();
        on_thread(|| nix::sys::pthread::pthread_kill(target as _, Signal::SIGUSR1)).unwrap();
        until(|| TID.load(SeqCst) != 0);
        rawthread::current().tid()
    });
    assert_eq!(TID.load(SeqCst), tid as usize);
}

fn pthread_kill_passes_an_ended_thread_by() {
    let (ours, stds) = (rawthread::spawn(|| ()), std::thread::spawn(|| ()));
    until_alone();
    // SAFETY: neither has been joined. Had the signal been sent, it would end the process.
    let kill = |thread| unsafe { libc::pthread_kill(thread as _, libc::SIGUSR1) };
    assert_eq!(kill(ours.as_pthread_t()), kill(stds.as_pthread_t()));
}

/// Whether the thread was there.
fn tgkill(tid: u32, signal: c_int) -> bool {
    // SAFETY: the signal is 0, or one that the test handles.
    unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), tid, signal) == 0 }
}

/// A collector stops a thread that is listing the threads, and then waits for one that is on its way out.
fn an_exit_waits_for_no_thread_that_a_signal_has_stopped() {
    static IS_STOPPED: AtomicBool = AtomicBool::new(false);
    static IS_LISTING: AtomicBool = AtomicBool::new(false);
    extern "C" fn stop(_: c_int) {
        IS_STOPPED.store(true, SeqCst);
        until(|| !IS_STOPPED.load(SeqCst));
    }
    handle(Signal::SIGUSR1, stop, SaFlags::empty());
    // It holds the list's lock for much of its time, and never the allocator's.
    let unlisted = rawthread::current();
    let lister = rawthread::spawn(move || {
        IS_LISTING.store(true, SeqCst);
        while !rawthread::interrupted() {
            unlisted.suspend();
        }
    });
    until(|| IS_LISTING.load(SeqCst));
    for _ in 0..scaled(200) {
        let waiting = small().create(|| ()).unwrap();
        let tid = waiting.thread().tid();
        pthread_kill(lister.as_pthread_t() as _, Signal::SIGUSR1).unwrap();
        until(|| IS_STOPPED.load(SeqCst));
        let leaving = waiting.start();
        until(|| !tgkill(tid, 0));
        IS_STOPPED.store(false, SeqCst);
        leaving.join().unwrap();
    }
    lister.thread().interrupt();
    lister.join().unwrap();
}

/// A thread dies with musl's lock on its list, and the kernel wakes one waiter, who is to wake the next. Here
/// the first is a joiner that a collector is stopping, and the next waits with its signals blocked.
fn a_stopped_joiner_keeps_no_one_from_musls_list() {
    static IS_WAITING: AtomicBool = AtomicBool::new(false);
    extern "C" fn stop(_: c_int) {
        until(|| !IS_WAITING.load(SeqCst));
    }
    if !cfg!(target_env = "musl") || spawn_method().unwrap() != SpawnMethod::RawClone {
        inapplicable("it is about our own join, on musl");
    }
    handle(Signal::SIGUSR1, stop, SaFlags::empty());
    // The joiner is to run last, so that it finds both its wake-up and its signal.
    let _attached = Builder::new().affinity(sched_getcpu()).attach().unwrap();
    let exits = seccomp::hold(libc::SYS_exit);
    for _ in 0..5 {
        let leaving = small().create(|| ()).unwrap();
        let leaving_call = format!("/proc/self/task/{}/syscall", leaving.thread().tid());
        let join = || (leaving.start().join().unwrap(), stop(0));
        let joiner = small().policy(Policy::Idle).create(join).unwrap();
        let next = small().create(|| {
            let mut key = 0;
            // SAFETY: the key is our own. Deleting it takes the lock.
            unsafe { (libc::pthread_key_create(&mut key, None), libc::pthread_key_delete(key)) };
            IS_WAITING.store(false, SeqCst);
        });
        IS_WAITING.store(true, SeqCst);
        let joiner = joiner.start();
        let exit = format!("{} ", libc::SYS_exit);
        until(|| fs::read_to_string(&leaving_call).unwrap().starts_with(&exit));
        until(|| is_asleep(joiner.thread().tid()));
        let next = next.unwrap().start();
        until(|| is_asleep(next.thread().tid()));

        exits.let_one_through();
        // `pthread_kill` would wait for a joiner that is already exiting, and so for us.
        assert!(tgkill(joiner.thread().tid(), libc::SIGUSR1));
        until(|| !IS_WAITING.load(SeqCst));
        (0..2).for_each(|_| exits.let_one_through());
        joiner.join().unwrap();
        next.join().unwrap();
    }
}
