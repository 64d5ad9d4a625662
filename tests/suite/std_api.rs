//! `use rawthread as thread;`

use std::cell::Cell;
use std::collections::HashSet;
use std::os::unix::thread::{JoinHandleExt, RawPthread};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::Duration;

use rawthread as thread;
use rayon::prelude::*;

use crate::probe::{KIB, MIB, OnDrop, Token, is_asleep, on_thread};
use crate::support::{Case, cases, program, run, until};

pub const TESTS: &[Case] = cases![
    one_program_compiles_and_runs_with_std_and_with_us,
    a_panic_comes_back_from_join,
    a_panic_message_can_have_the_name,
    a_handle_can_become_a_pthread,
    a_scoped_thread_can_wait_at_the_gate,
    threads_spawn_threads,
    a_scope_waits_and_passes_on_a_panic,
    a_scope_drops_unclaimed_results_before_it_ends,
    current_works_on_any_thread,
    unpark_wakes_std_park,
    an_unpark_from_before_the_thread_ran_is_kept,
    locks_and_channels_work_between_both_kinds,
    rust_min_stack_is_honoured,
    a_rayon_pool_runs_on_our_threads,
];

/// The same source, against either module.
macro_rules! portable_program {
    ($module:path) => {{
        use $module as thread;
        fn shared<T: Send + Sync + std::fmt::Debug>(_: &T) {}
        fn unwind_safe<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>(_: &T) {}
        thread_local!(static LOCAL: Cell<u8> = const { Cell::new(1) });
        let key: &'static thread::LocalKey<Cell<u8>> = &LOCAL;

        let builder: thread::Builder = thread::Builder::new().name("one".to_owned()).stack_size(MIB);
        shared(&builder);
        let handle: thread::JoinHandle<_> = builder
            .spawn(move || {
                thread::park();
                thread::park_timeout(Duration::from_millis(1));
                thread::sleep(Duration::from_millis(1));
                #[allow(deprecated)]
                let () = (thread::park_timeout_ms(1), thread::sleep_ms(1)).1;
                thread::yield_now();
                let value: Result<u8, thread::AccessError> = key.try_with(Cell::get);
                (thread::current().name().map(str::to_owned), thread::panicking(), value.is_ok())
            })
            .unwrap();
        let other: &thread::Thread = handle.thread();
        shared(&handle);
        shared(other);
        unwind_safe(other);
        let ids: HashSet<thread::ThreadId> = [other.id(), thread::current().id()].into();
        let finished_early = handle.is_finished();
        let pthread: RawPthread = handle.as_pthread_t();
        // SAFETY: the thread has not been joined, and signal 0 is not sent.
        assert_eq!(unsafe { libc::pthread_kill(pthread as libc::pthread_t, 0) }, 0);
        other.unpark();
        until(|| handle.is_finished());
        let joined: thread::Result<_> = handle.join();

        let mut numbers = [1, 2];
        let sum = thread::scope(|scope: &thread::Scope<'_, '_>| {
            let [first, second] = &mut numbers;
            let first: thread::ScopedJoinHandle<'_, _> = scope.spawn(|| std::mem::replace(first, 5));
            let second = thread::Builder::new().spawn_scoped(scope, || *second).unwrap();
            first.join().unwrap() + second.join().unwrap()
        });
        // SAFETY: the thread is joined before `numbers` goes.
        let borrowed = unsafe { thread::Builder::new().spawn_unchecked(|| numbers[0]) }.unwrap().join();
        let cpus = thread::available_parallelism().unwrap();
        (joined.unwrap(), ids.len(), finished_early, sum, borrowed.unwrap(), cpus)
    }};
}

fn one_program_compiles_and_runs_with_std_and_with_us() {
    let ours = portable_program!(rawthread);
    assert_eq!(ours.0, (Some("one".to_owned()), false, true));
    assert_eq!(ours, portable_program!(std::thread));
}

fn a_panic_comes_back_from_join() {
    static UNWOUND: AtomicBool = AtomicBool::new(false);
    let handle = thread::spawn(|| {
        let _guard = OnDrop(|| UNWOUND.store(thread::panicking(), SeqCst));
        std::panic::panic_any(17u8)
    });
    assert_eq!(handle.join().unwrap_err().downcast_ref(), Some(&17u8));
    assert!(UNWOUND.load(SeqCst));
    assert!(!on_thread(thread::panicking));
}

fn a_panic_message_can_have_the_name() {
    #[inline(never)]
    fn fails() {
        panic!("no {}", std::hint::black_box("luck"));
    }
    let body = || {
        thread::show_names_in_panics();
        // The hook must not wait for this.
        let _locked = std::io::stderr().lock();
        let ours = thread::Builder::new().name("ours\x1b".to_owned()).spawn(fails).unwrap();
        print!("{}", ours.thread().tid());
        ours.join().unwrap_err();
        std::thread::Builder::new()
            .name("std".to_owned())
            .spawn(fails)
            .unwrap()
            .join()
            .unwrap_err();
    };
    for style in ["0", "1"] {
        let outcome = run(program(body).env("RUST_BACKTRACE", style)).success();
        let (ours, _) = outcome.stderr.split_once("thread 'std'").unwrap();
        let start =
            format!("\nthread 'ours\\u{{1b}}' ({}) panicked at {}:", outcome.stdout, file!());
        assert!(ours.starts_with(&start) && ours.contains(":\nno luck\n"), "{outcome}");
        assert_eq!(ours.contains("::fails"), style == "1", "{outcome}");
        assert!(!ours.contains("<unnamed>") && !ours.contains("thread_entry"), "{outcome}");
    }
}

fn a_handle_can_become_a_pthread() {
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    let spawn = || thread::spawn(|| ENDED.fetch_add(1, SeqCst)).into_pthread_t() as libc::pthread_t;
    // SAFETY: each is joined or detached once.
    unsafe {
        assert_eq!((libc::pthread_join(spawn(), std::ptr::null_mut()), ENDED.load(SeqCst)), (0, 1));
        // Before, during and after the thread's exit.
        for round in 1..50 {
            let pthread = spawn();
            while round % 2 == 0 && ENDED.load(SeqCst) <= round {
                thread::yield_now();
            }
            assert_eq!(libc::pthread_detach(pthread), 0);
        }
    }
    thread::wait_for_non_daemons();
    assert_eq!(on_thread(|| ENDED.load(SeqCst)), 50);
}

fn a_scoped_thread_can_wait_at_the_gate() {
    let (count, token) = (AtomicUsize::new(0), Token::new());
    thread::scope(|scope| {
        let waiting = thread::Builder::new().create_scoped(scope, || count.fetch_add(1, SeqCst));
        let waiting = waiting.unwrap();
        assert_eq!((waiting.thread().state(), count.load(SeqCst)), (thread::State::Initialized, 0));
        // The scope waits for a thread that is started after its closure has returned.
        scope.spawn(|| drop(waiting.start()));
        let _stillborn = thread::Builder::new().create_scoped(scope, token.closure()).unwrap();
    });
    token.assert_dropped_unrun();
    assert_eq!(count.into_inner(), 1);
}

fn threads_spawn_threads() {
    fn tree(depth: u32) -> u32 {
        if depth == 0 {
            return 1;
        }
        let (ours, theirs) =
            (thread::spawn(move || tree(depth - 1)), std::thread::spawn(move || tree(depth - 1)));
        ours.join().unwrap() + theirs.join().unwrap()
    }
    assert_eq!(tree(5), 32);
}

fn a_scope_waits_and_passes_on_a_panic() {
    let ended = AtomicUsize::new(0);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        thread::scope(|scope| {
            scope.spawn(|| {
                scope.spawn(|| {
                    thread::sleep(Duration::from_millis(20));
                    ended.fetch_add(1, SeqCst);
                });
                std::panic::resume_unwind(Box::new(()));
            });
        })
    }));
    assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"a scoped thread panicked"));
    assert_eq!(ended.load(SeqCst), 1);
    // A panic that was joined is the joiner's business.
    assert!(thread::scope(|scope| scope
        .spawn(|| std::panic::resume_unwind(Box::new(())))
        .join()
        .is_err()));
}

fn a_scope_drops_unclaimed_results_before_it_ends() {
    let dropped = AtomicUsize::new(0);
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                OnDrop(|| {
                    thread::sleep(Duration::from_millis(1));
                    dropped.fetch_add(1, SeqCst);
                })
            });
        }
        // A spawn that fails must not be waited for.
        thread::Builder::new().stack_size(usize::MAX).spawn_scoped(scope, || ()).unwrap_err();
    });
    assert_eq!(dropped.load(SeqCst), 20);
}

fn current_works_on_any_thread() {
    let main = thread::current();
    assert_eq!((main.name(), main.tid()), (Some("main"), std::process::id()));
    assert_eq!(main.id(), thread::current().id());
    let theirs = std::thread::Builder::new().name("std".to_owned()).spawn(thread::current);
    let theirs = theirs.unwrap().join().unwrap();
    assert_eq!((theirs.name(), theirs.state()), (Some("std"), thread::State::Zombie));
    assert_ne!(theirs.id(), main.id());

    let ours = thread::spawn(thread::current);
    assert_eq!(ours.thread().id(), ours.join().unwrap().id());
}

fn unpark_wakes_std_park() {
    static GO: AtomicBool = AtomicBool::new(false);
    let handle = thread::spawn(|| {
        while !GO.load(SeqCst) {
            std::thread::park();
        }
    });
    until(|| is_asleep(handle.thread().tid()));
    GO.store(true, SeqCst);
    handle.thread().unpark();
    handle.join().unwrap();

    // And the other way round.
    let (send, receive) = mpsc::channel();
    let handle = thread::spawn(move || {
        send.send(std::thread::current()).unwrap();
        thread::park();
    });
    receive.recv().unwrap().unpark();
    handle.join().unwrap();
}

fn an_unpark_from_before_the_thread_ran_is_kept() {
    for _ in 0..500 {
        let handle = thread::spawn(std::thread::park);
        handle.thread().unpark();
        handle.join().unwrap();
    }
}

fn locks_and_channels_work_between_both_kinds() {
    let turn = Arc::new((Mutex::new(0), Condvar::new()));
    let (send, receive) = mpsc::sync_channel(0);
    let player = |parity| {
        let (turn, send) = (Arc::clone(&turn), send.clone());
        move || {
            for _ in 0..200 {
                let mut count = turn
                    .1
                    .wait_while(turn.0.lock().unwrap(), |count| *count % 2 != parity)
                    .unwrap();
                send.send(*count).unwrap();
                *count += 1;
                turn.1.notify_all();
            }
        }
    };
    let (ours, theirs) = (thread::spawn(player(0)), std::thread::spawn(player(1)));
    drop(send);
    assert!(thread::spawn(move || receive.iter().eq(0..400)).join().unwrap());
    ours.join().unwrap();
    theirs.join().unwrap();
}

fn rust_min_stack_is_honoured() {
    let print = || print!("{}", on_thread(|| thread::stack::remaining().unwrap()));
    for (text, size) in
        [("5000000", 5_000_000), ("256k", 256 * KIB), (" 3 MiB", 3 * MIB), ("lots", 2 * MIB)]
    {
        let outcome = run(program(print).env("RUST_MIN_STACK", text)).success();
        let remaining: usize = outcome.stdout.parse().unwrap();
        assert!((size..size + 128 * KIB).contains(&remaining), "{text}: {remaining}");
    }
}

fn a_rayon_pool_runs_on_our_threads() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).spawn_handler(|worker| {
        thread::Builder::new()
            .name(format!("rayon-{}", worker.index()))
            .spawn(|| worker.run())
            .map(drop)
    });
    let pool = pool.build().unwrap();
    assert_eq!(
        pool.install(|| (1..=10_000u64).into_par_iter().map(|n| n * n).sum::<u64>()),
        333_383_335_000
    );
    let tids: HashSet<_> = pool.broadcast(|_| thread::current().tid()).into_iter().collect();
    assert_eq!(tids, thread::threads().iter().map(thread::Thread::tid).collect());
    assert_eq!(tids.len(), 4);
    drop(pool);
    thread::wait_for_non_daemons();
}
