//! `setegid` reaches every thread.

use std::sync::RwLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nix::unistd::{Gid, getegid, setegid};

use crate::probe::{during, on_thread, small};
use crate::support::{Case, cases, require_root, scaled};

pub const TESTS: &[Case] =
    cases![it_reaches_waiting_and_running_threads, it_reaches_threads_that_are_being_made,];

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
