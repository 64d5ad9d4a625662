//! `setegid` reaches every thread.

use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{RwLock, mpsc};

use nix::sys::signal::{SaFlags, Signal};
use nix::unistd::{Gid, getegid, setegid};
use rawthread::raw::SignalSet;

use crate::probe::{during, handle, on_thread, pending_signals, small, status};
use crate::support::{Case, cases, inapplicable, require_root, scaled, until};

pub const TESTS: &[Case] = cases![
    it_reaches_waiting_and_running_threads,
    it_reaches_threads_that_are_being_made,
    no_thread_waits_for_its_lock_with_signals_blocked
];

fn it_reaches_waiting_and_running_threads() {
    require_root();
    static DONE: AtomicBool = AtomicBool::new(false);
    let gid = Gid::from_raw(4242);
    let at_the_gate = small().create(getegid).unwrap();
    let masked = small().signal_mask(1..=64).spawn(|| {
        while !DONE.load(SeqCst) {
            rawthread::yield_now();
        }
        getegid()
    });
    on_thread(|| setegid(gid)).unwrap();
    DONE.store(true, SeqCst);
    assert_eq!(
        [getegid(), at_the_gate.start().join().unwrap(), masked.unwrap().join().unwrap()],
        [gid; 3]
    );
}

fn it_reaches_threads_that_are_being_made() {
    require_root();
    // Held only to change and to check, so a clone can fall at any point of a change.
    static EXPECTED: RwLock<Gid> = RwLock::new(Gid::from_raw(0));
    let check = || {
        let expected = EXPECTED.read().unwrap();
        assert_eq!(getegid(), *expected);
    };
    let change = |gid: usize| {
        let mut expected = EXPECTED.write().unwrap();
        *expected = Gid::from_raw(gid as u32);
        setegid(*expected).unwrap();
    };
    change(0);
    let churn = || {
        drop(small().spawn(|| ()));
        small().spawn(check).unwrap().join().unwrap();
    };
    during(churn, || {
        during(
            || on_thread(churn),
            || {
                (1..scaled(1000)).for_each(|gid| {
                    if gid % 2 == 0 { change(gid) } else { on_thread(|| change(gid)) }
                })
            },
        )
    });
}

/// A collector stops threads by a signal, and one that it has stopped may hold that lock.
fn no_thread_waits_for_its_lock_with_signals_blocked() {
    const SIGSETXID: i32 = 33;
    static ANSWERS: AtomicUsize = AtomicUsize::new(0);
    if cfg!(target_env = "musl") {
        inapplicable("musl's own threads do");
    }
    extern "C" fn answer(_: libc::c_int) {
        ANSWERS.fetch_add(1, SeqCst);
    }
    handle(Signal::SIGUSR1, answer, SaFlags::SA_RESTART);
    let [(end, ended), (create, created)] = [(); 2].map(|()| mpsc::channel::<()>());
    let ending = rawthread::spawn(move || ended.recv().unwrap_err());
    let creator = rawthread::spawn(move || (created.recv().unwrap_err(), on_thread(|| ())));

    // The call keeps the lock until this thread too has answered its signal.
    let (call, called) = mpsc::channel::<()>();
    let caller =
        rawthread::spawn(move || (called.recv().unwrap_err(), setegid(getegid()).unwrap()));
    let before = SignalSet::EMPTY.with(SIGSETXID).block();
    drop(call);
    until(|| pending_signals() == 1 << (SIGSETXID - 1));

    drop((end, create));
    until(|| status("Threads") == "3");
    for sent in 1..=20 {
        std::thread::sleep(std::time::Duration::from_millis(1));
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(creator.as_pthread_t() as _, libc::SIGUSR1) };
        until(|| ANSWERS.load(SeqCst) == sent);
    }
    // SAFETY: this is the mask that the thread had.
    unsafe { before.set_mask() };
    assert!(ending.join().is_ok() && creator.join().is_ok() && caller.join().is_ok());
}
