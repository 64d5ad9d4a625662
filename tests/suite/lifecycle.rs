//! The gate, the exit and the join.

use std::cell::{Cell, RefCell};
use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc;
use std::time::Duration;

use rawthread::{Builder, JoinHandle, State, Step};

use crate::probe::{OnDrop, Token, on, refused, tasks, until_alone};
use crate::support::{Case, cases, program, run, until};

pub const TESTS: &[Case] = cases![
    a_created_thread_waits_until_it_is_started,
    a_stillborn_thread_never_runs,
    the_tid_is_known_at_once_on_both_sides,
    thread_locals_are_destroyed_before_join_and_scope_return,
    a_thread_cannot_join_itself,
    a_long_name_is_whole_and_comm_is_a_prefix,
    a_name_with_nul_is_an_error,
    a_detached_threads_result_is_dropped,
    the_last_thread_ends_the_process_cleanly,
];

fn a_created_thread_waits_until_it_is_started() {
    let token = Token::new();
    let closure = token.closure();
    let waiting = Builder::new().create(|| (closure(), rawthread::current().state())).unwrap();
    let thread = waiting.thread().clone();
    assert!(tasks().contains(&thread.tid()));
    rawthread::sleep(Duration::from_millis(20));
    assert_eq!((thread.state(), token.ran()), (State::Initialized, false));

    let running = waiting.start();
    assert_ne!(thread.state(), State::Initialized);
    assert_eq!(running.join().unwrap().1, State::Runnable);
    assert_eq!((thread.state(), token.ran()), (State::Zombie, true));
}

fn a_stillborn_thread_never_runs() {
    let token = Token::new();
    let waiting = Builder::new().create(token.closure()).unwrap();
    let thread = waiting.thread().clone();
    drop(waiting);
    token.assert_dropped_unrun();
    assert_eq!(thread.state(), State::Zombie);
    assert!(rawthread::threads().is_empty());
    until_alone();
}

fn the_tid_is_known_at_once_on_both_sides() {
    for _ in 0..200 {
        let handle = rawthread::spawn(|| {
            (rawthread::current().tid(), nix::unistd::gettid().as_raw() as u32)
        });
        let tid = handle.thread().tid();
        assert_eq!(handle.join().unwrap(), (tid, tid));
    }
}

fn thread_locals_are_destroyed_before_join_and_scope_return() {
    static DESTROYED: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        static FIRST: OnDrop<fn()> = const { OnDrop(|| SECOND.with(|_| ())) };
        static SECOND: OnDrop<fn()> = const {
            OnDrop(|| {
                rawthread::sleep(Duration::from_millis(20));
                assert_eq!(rawthread::current().state(), State::Runnable);
                DESTROYED.fetch_add(1, SeqCst);
            })
        };
    }
    rawthread::spawn(|| FIRST.with(|_| ())).join().unwrap();
    assert_eq!(DESTROYED.load(SeqCst), 1);
    rawthread::scope(|scope| drop(scope.spawn(|| FIRST.with(|_| ()))));
    assert_eq!(DESTROYED.load(SeqCst), 2);
}

fn a_thread_cannot_join_itself() {
    let (send_handle, handle) = mpsc::channel::<JoinHandle<()>>();
    let (send_outcome, outcome) = mpsc::channel();
    let joins_itself = rawthread::spawn(move || {
        let own = std::panic::AssertUnwindSafe(handle.recv().unwrap());
        send_outcome.send(std::panic::catch_unwind(|| { own }.0.join()).err()).unwrap();
    });
    send_handle.send(joins_itself).unwrap();
    let payload = outcome.recv().unwrap().unwrap();
    assert!(payload.downcast_ref::<&str>().unwrap().contains("cannot join itself"));
    until_alone();
}

fn a_long_name_is_whole_and_comm_is_a_prefix() {
    for name in ["é".repeat(20), "🧵".repeat(10), format!("a{}", "語".repeat(13))] {
        assert_eq!(name.len(), 40);
        let comm = on(Builder::new().name(name.clone()), || {
            assert_eq!(rawthread::current().name(), Some(&*name));
            fs::read_to_string("/proc/thread-self/comm").unwrap()
        });
        let comm = comm.strip_suffix('\n').unwrap();
        assert!(name.starts_with(comm) && (12..=15).contains(&comm.len()), "{comm}");
    }
}

fn a_name_with_nul_is_an_error() {
    let error = refused(Builder::new().name("a\0b".to_owned()));
    assert_eq!(error.step(), Step::CheckOptions);
    assert!(error.to_string().contains("name: it contains a NUL"), "{error}");
}

fn a_detached_threads_result_is_dropped() {
    static DROPPED: AtomicBool = AtomicBool::new(false);
    thread_local!(static ALIVE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    let (go, wait) = mpsc::channel();
    drop(rawthread::spawn(move || {
        ALIVE.with_borrow_mut(|bytes| bytes.push(1));
        wait.recv().unwrap();
        // As with std, thread-locals are still there.
        OnDrop(|| DROPPED.store(ALIVE.try_with(|_| ()).is_ok(), SeqCst))
    }));
    go.send(()).unwrap();
    until(|| DROPPED.load(SeqCst));
}

/// glibc counts threads, and the last to leave runs the exit handlers.
/// Ends the main thread as `pthread_exit` does, which on glibc would unwind through Rust frames.
unsafe fn leave_main() {
    // SAFETY: musl does not unwind.
    #[cfg(target_env = "musl")]
    unsafe {
        libc::pthread_exit(std::ptr::null_mut())
    }
    // SAFETY: that is the count's type, and glibc's main thread lowers it in the same way.
    #[cfg(target_env = "gnu")]
    unsafe {
        use std::sync::atomic::AtomicU32;
        #[cfg(target_feature = "crt-static")]
        let count = {
            unsafe extern "C" {
                static __nptl_nthreads: AtomicU32;
            }
            &__nptl_nthreads
        };
        #[cfg(not(target_feature = "crt-static"))]
        let count: &AtomicU32 = crate::probe::function(0, c"__nptl_nthreads");
        assert_eq!(count.fetch_sub(1, SeqCst), 2);
        libc::syscall(libc::SYS_exit, 9);
    }
}

fn the_last_thread_ends_the_process_cleanly() {
    let outcome = run(&mut program(|| {
        extern "C" fn at_exit() {
            println!("exit handler after {}", STEPS.get());
        }
        thread_local!(static STEPS: Cell<u32> = const { Cell::new(0) });
        // SAFETY: the handler only prints, and the main thread has nothing to drop.
        unsafe {
            libc::atexit(at_exit);
            rawthread::spawn(|| ()).join().unwrap();
            rawthread::spawn(|| {
                until(|| std::fs::read_to_string("/proc/self/stat").unwrap().contains(") Z "));
                STEPS.set(3);
            });
            leave_main();
        }
    }));
    assert_eq!(outcome.success().stdout, "exit handler after 3\n");
}
