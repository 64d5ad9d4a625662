//! The child of a fork can use threads.

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use rawthread::State;

use crate::probe::{Token, during, in_fork_child, on_thread, small};
use crate::support::{Case, cases, scaled};

pub const TESTS: &[Case] = cases![
    the_child_of_one_of_our_threads_can_spawn,
    the_child_of_a_fork_during_churn_can_spawn,
    handles_from_before_the_fork_fail,
    the_child_leaves_a_shared_stack_alone,
    a_scope_from_before_the_fork_fails,
    the_forking_thread_can_return_in_the_child,
    an_earlier_fork_handler_can_spawn,
    handles_outlast_stacks_that_the_libc_has_unmapped,
    a_stop_goes_on_in_the_child,
    an_attached_thread_can_fork_while_others_look_at_it,
    the_first_spawn_can_be_in_the_child_of_a_busy_loader,
];

fn allocate_and_spawn() {
    let sum = || black_box(vec![1u64; 5000]).iter().sum::<u64>();
    let threads: Vec<_> = (0..3).map(|_| small().spawn(sum).unwrap()).collect();
    assert!(threads.into_iter().all(|thread| thread.join().unwrap() == sum()));
}

fn the_child_of_one_of_our_threads_can_spawn() {
    allocate_and_spawn();
    on_thread(|| {
        let own_stack = rawthread::stack::bounds().unwrap();
        in_fork_child(|| {
            allocate_and_spawn();
            let threads = rawthread::threads();
            assert_eq!(threads.iter().map(|it| it.tid()).collect::<Vec<_>>(), [std::process::id()]);
            // glibc must not take our stack for one of its own.
            let theirs =
                std::thread::spawn(|| std::ptr::from_ref(black_box(&black_box(0u8))).addr());
            assert!(!own_stack.contains(&theirs.join().unwrap()));
            on_thread(|| in_fork_child(allocate_and_spawn));
        });
    });
}

fn the_child_of_a_fork_during_churn_can_spawn() {
    let churn = || {
        drop(small().spawn(|| black_box(vec![0u8; 100])));
        allocate_and_spawn();
        let _ = rawthread::stop_the_world(Duration::ZERO, || ());
    };
    during(churn, || {
        for _ in 0..scaled(150) {
            in_fork_child(allocate_and_spawn);
            on_thread(|| in_fork_child(allocate_and_spawn));
        }
    });
}

fn handles_from_before_the_fork_fail() {
    let token = Token::new();
    let [first, second, third] = [(); 3].map(|()| rawthread::spawn(rawthread::park));
    let (dropped, started) =
        (small().create(token.closure()).unwrap(), small().create(|| ()).unwrap());
    let mut handles = Some((first, second, third, dropped, started));
    in_fork_child(|| {
        let (first, second, third, dropped, started) = handles.take().unwrap();
        assert_eq!(first.thread().state(), State::Zombie);
        first.thread().suspend();
        assert!(first.join().unwrap_err().downcast_ref::<&str>().unwrap().contains("forked"));
        assert!(second.join_timeout(Duration::MAX).unwrap().is_err());
        assert!(started.start().join_reaped().is_err());
        drop((third, dropped));
        token.assert_dropped_unrun();
        rawthread::wait_for_non_daemons();
    });
    let (first, ..) = handles.unwrap();
    first.thread().unpark();
    first.join().unwrap();
}

fn a_scope_from_before_the_fork_fails() {
    let mut child = None;
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        rawthread::scope(|scope| {
            let parked = scope.spawn(rawthread::park);
            // SAFETY: the child only unwinds and exits.
            child = Some(unsafe { libc::fork() });
            parked.thread().unpark();
        })
    }));
    if child == Some(0) {
        // SAFETY: it ends the process.
        unsafe { libc::_exit(if outcome.is_err() { 7 } else { 1 }) }
    }
    assert!(outcome.is_ok());
    assert_eq!(exit_code(child.unwrap()), 7);
}

fn the_forking_thread_can_return_in_the_child() {
    extern "C" fn at_exit() {
        // SAFETY: it ends the process.
        unsafe { libc::_exit(7) }
    }
    // SAFETY: the child only returns, and then runs the handler.
    let child = on_thread(|| unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::atexit(at_exit);
            rawthread::spawn(|| rawthread::sleep(Duration::from_millis(20)));
        }
        child
    });
    assert_eq!(exit_code(child), 7);
}

fn exit_code(child: i32) -> i32 {
    match nix::sys::wait::waitpid(nix::unistd::Pid::from_raw(child), None) {
        Ok(nix::sys::wait::WaitStatus::Exited(_, code)) => code,
        other => panic!("{other:?}"),
    }
}

/// As a library does that restarts its worker. Its handler runs before ours.
fn an_earlier_fork_handler_can_spawn() {
    static WORKER: Mutex<Option<rawthread::JoinHandle<()>>> = Mutex::new(None);
    extern "C" fn restart_worker() {
        *WORKER.lock().unwrap() = Some(rawthread::spawn(rawthread::park));
    }
    // SAFETY: the handler is what is under test.
    unsafe { libc::pthread_atfork(None, None, Some(restart_worker)) };
    restart_worker();
    in_fork_child(|| {
        let worker = WORKER.lock().unwrap().take().unwrap();
        assert_eq!(rawthread::threads().len(), 1);
        worker.thread().unpark();
        worker.join().unwrap();
    });
}

/// In the child, glibc takes the stacks of the threads that stayed behind for its own.
fn handles_outlast_stacks_that_the_libc_has_unmapped() {
    let token = Token::new();
    let large = || rawthread::Builder::new().stack_size(64 << 20);
    let (dropped, started) =
        (large().create(token.closure()).unwrap(), large().create(|| ()).unwrap());
    let mut handles = Some((dropped, started));
    in_fork_child(|| {
        std::thread::spawn(|| ()).join().unwrap();
        let (dropped, started) = handles.take().unwrap();
        let started = started.start();
        assert!(started.join_timeout(Duration::MAX).unwrap().is_err());
        drop(dropped);
        token.assert_dropped_unrun();
    });
}

fn a_stop_goes_on_in_the_child() {
    let spawn_and_wait = || {
        let held = rawthread::spawn(|| ()).join_timeout(Duration::from_millis(50));
        assert!(held.is_err(), "a thread ran during the stop");
    };
    rawthread::stop_the_world(Duration::MAX, || in_fork_child(spawn_and_wait)).unwrap();
}

fn an_attached_thread_can_fork_while_others_look_at_it() {
    let _attached = rawthread::attach().unwrap();
    let (me, stack) = (rawthread::current(), rawthread::stack::bounds());
    let look = || assert_eq!(me.stack_layout().map(|it| it.usable()), stack);
    during(look, || (0..scaled(100)).for_each(|_| in_fork_child(look)));
}

fn the_first_spawn_can_be_in_the_child_of_a_busy_loader() {
    static INSIDE: Barrier = Barrier::new(2);
    extern "C" fn hold_the_lock(_: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> i32 {
        INSIDE.wait();
        INSIDE.wait();
        1
    }
    // SAFETY: the callback ignores its arguments.
    let holder = std::thread::spawn(|| unsafe {
        libc::dl_iterate_phdr(Some(hold_the_lock), std::ptr::null_mut())
    });
    INSIDE.wait();
    in_fork_child(allocate_and_spawn);
    INSIDE.wait();
    holder.join().unwrap();
}

/// The child rewrites the control blocks of the threads that stayed behind.
fn the_child_leaves_a_shared_stack_alone() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(1 << 20).unwrap();
    // SAFETY: only this process has the file, and the thread on it does not fork.
    let memory = unsafe { rawthread::stack::MmapMut::map_mut(&file) }.unwrap();
    let shared = memory.as_ptr_range();
    let waiting =
        rawthread::Builder::new().stack(memory).create(crate::probe::pthread_self).unwrap();
    in_fork_child(|| ());
    assert!(!shared.contains(&(waiting.start().join().unwrap() as *const u8)));
}
