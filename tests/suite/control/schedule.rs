//! Changing the CPUs and the priority of a thread that runs.

use std::io::ErrorKind::{InvalidInput, NotFound};
use std::sync::mpsc;

use rawthread::{Policy, Thread, current, spawn};

use crate::options::{own_cpus, schedule};
use crate::probe::{in_fork_child, on_thread};
use crate::support::{Case, cases, program, strace, until};

pub const TESTS: &[Case] = cases![
    any_kind_of_thread_is_changed_and_no_other,
    a_failure_leaves_the_thread_as_it_was,
    an_ended_thread_is_not_found,
    a_fork_leaves_only_its_caller_to_change,
    a_thread_cannot_exit_under_a_change,
];

fn change(thread: &Thread, cpu: usize) {
    thread.set_affinity([cpu]).unwrap();
    thread.set_policy(Policy::Batch).unwrap();
    thread.set_nice(19).unwrap();
}

fn observe() -> (Vec<usize>, (i32, i32, i32)) {
    (own_cpus(), schedule())
}

fn any_kind_of_thread_is_changed_and_no_other() {
    let (before, cpu) = (observe(), *own_cpus().last().unwrap());
    let changed = (vec![cpu], (19, libc::SCHED_BATCH, 0));
    let changed_by_another = move || {
        let thread = current();
        assert_ne!(on_thread(|| (change(&thread, cpu), schedule()).1).1, libc::SCHED_BATCH);
        observe()
    };
    assert_eq!(on_thread(changed_by_another), changed);
    assert_eq!(std::thread::spawn(changed_by_another).join().unwrap(), changed);
    assert_eq!(on_thread(|| (change(&current(), cpu), observe()).1), changed);
    assert_eq!(observe(), before);
}

fn a_failure_leaves_the_thread_as_it_was() {
    let (thread, before) = (current(), observe());
    for (outcome, text) in [
        (on_thread(|| thread.set_affinity([before.0[0], 8001])), "CPU 8001 does not exist"),
        (thread.set_affinity([]), "the set of CPUs is empty"),
        (thread.set_nice(20), "20 is not from -20 to 19"),
        (thread.set_policy(Policy::Fifo(0)), "priority 0"),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.kind() == InvalidInput && error.to_string().contains(text), "{error}");
    }
    assert_eq!(observe(), before);
}

fn an_ended_thread_is_not_found() {
    for thread in [on_thread(current), std::thread::spawn(current).join().unwrap()] {
        let error = thread.set_nice(19).unwrap_err();
        assert!(error.kind() == NotFound && error.to_string().ends_with("the thread has ended"));
    }
}

fn a_fork_leaves_only_its_caller_to_change() {
    let (main, before) = (current(), schedule());
    let other = spawn(|| rawthread::sleep(std::time::Duration::MAX));
    in_fork_child(|| {
        assert_eq!(other.thread().set_nice(19).unwrap_err().kind(), NotFound);
        on_thread(|| main.set_nice(19).unwrap());
        assert_eq!(schedule().0, 19);
    });
    assert_eq!(schedule(), before);
}

/// strace holds the call up on its way in, and meanwhile the thread comes to its end.
fn a_thread_cannot_exit_under_a_change() {
    let body = || {
        for is_ours in [true, false] {
            let (send, receive) = mpsc::channel();
            let wait_for_the_call = move || {
                send.send(current()).unwrap();
                let (call, number) = ("/proc/self/syscall", format!("{} ", libc::SYS_setpriority));
                until(|| std::fs::read_to_string(call).unwrap().starts_with(&number));
            };
            match is_ours {
                true => drop(spawn(wait_for_the_call)),
                false => drop(std::thread::spawn(wait_for_the_call)),
            }
            let thread = receive.recv().unwrap();
            thread.set_nice(19).unwrap();
            until(|| thread.state() == rawthread::State::Zombie);
        }
    };
    let trace = strace(&program(body), &["--inject=setpriority:delay_enter=300ms"]);
    assert!(trace.outcome.status.success() && trace.named("setpriority").len() == 2, "{trace}");
}
