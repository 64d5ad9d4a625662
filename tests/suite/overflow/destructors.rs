//! Where a thread's own unwinding cannot reach: destructors and hooks.

use std::panic::{self, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;

use rawthread::overflow::{StackOverflow, catch, check};

use super::{dip, recurse};
use crate::probe::{OnDrop, on, small, until_alone};
use crate::support::{Case, cases, program, run};

pub const TESTS: &[Case] = cases![
    catch_recovers_in_a_thread_locals_destructor,
    catch_recovers_in_an_exit_hook_and_in_a_results_drop,
    catch_recovers_while_a_panic_unwinds,
    an_overflow_in_a_panic_hook_is_fatal,
    threads_can_be_made_in_a_destructor_and_in_a_panic_hook,
];

static CALLS: AtomicUsize = AtomicUsize::new(0);

fn recover() {
    fn deep() -> u64 {
        // A poll during the unwinding must not start another.
        let _polls = OnDrop(rawthread::checkpoint);
        recurse()
    }
    assert!(catch(deep).is_err() && catch(recurse).is_err());
    assert_eq!(catch(|| 1), Ok(1));
    CALLS.fetch_add(1, SeqCst);
}

fn catch_recovers_in_a_thread_locals_destructor() {
    fn ask_without_unwinding() -> Result<(), StackOverflow> {
        check()?;
        std::hint::black_box(if std::hint::black_box(true) {
            ask_without_unwinding()
        } else {
            Ok(())
        })
    }
    fn destructor() {
        recover();
        assert!(ask_without_unwinding().is_err());
        // After the `catch`, there is again nowhere to unwind to.
        dip();
        rawthread::checkpoint();
    }
    thread_local!(static LOCAL: OnDrop<fn()> = const { OnDrop(destructor) });
    on(small(), || LOCAL.with(|_| ()));
    small().spawn(|| (LOCAL.with(|_| ()), recurse())).unwrap().join().unwrap_err();
    assert_eq!(CALLS.load(SeqCst), 2);
}

fn catch_recovers_in_an_exit_hook_and_in_a_results_drop() {
    rawthread::add_hooks(|| (), recover);
    let (go, wait) = mpsc::channel();
    drop(small().spawn(move || (wait.recv(), OnDrop(recover))).unwrap());
    go.send(()).unwrap();
    until_alone();
    assert_eq!(CALLS.load(SeqCst), 2);
}

fn catch_recovers_while_a_panic_unwinds() {
    let work = || {
        let _recovers = OnDrop(|| (recover(), assert!(std::thread::panicking())).0);
        resume_unwind(Box::new(7u8))
    };
    for joined in [small().spawn(work).unwrap().join(), std::thread::spawn(work).join()] {
        let joined: std::thread::Result<()> = joined;
        assert_eq!(joined.unwrap_err().downcast_ref(), Some(&7u8));
    }
    assert_eq!(CALLS.load(SeqCst), 2);
}

fn an_overflow_in_a_panic_hook_is_fatal() {
    let outcome = run(&mut program(|| {
        panic::set_hook(Box::new(|_| recover()));
        _ = small().spawn(|| panic!()).unwrap().join();
    }));
    let said = outcome.stderr.contains("a panic hook has overflowed its stack");
    assert!(said && !outcome.status.success(), "{outcome}");
}

fn threads_can_be_made_in_a_destructor_and_in_a_panic_hook() {
    fn use_threads() {
        let own = rawthread::current();
        assert_eq!((own.name(), catch(|| 1)), (Some("subject"), Ok(1)));
        let waker = rawthread::spawn(move || own.unpark());
        std::thread::park();
        waker.join().unwrap();
        rawthread::scope(|scope| drop(scope.spawn(|| CALLS.fetch_add(1, SeqCst))));
    }
    thread_local!(static LOCAL: OnDrop<fn()> = const { OnDrop(use_threads) });
    panic::set_hook(Box::new(|_| use_threads()));
    let work = || LOCAL.with(|_| panic!());
    let name = || "subject".to_owned();
    let ours = small().name(name()).spawn(work).unwrap().join();
    let stds = std::thread::Builder::new().name(name()).spawn(work).unwrap().join();
    drop(panic::take_hook());
    assert_eq!((ours.is_err(), stds.is_err(), CALLS.load(SeqCst)), (true, true, 4));
}
