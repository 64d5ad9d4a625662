//! Threads that someone else made.

use std::mem;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rawthread::overflow::catch;
use rawthread::{Builder, Step, attach, stack, threads};

use super::fatal::assert_report;
use super::{plunge, recurse, zone_is_closed};
use crate::probe::{KIB, MIB, OnDrop, cause, in_fork_child, on_thread, readable};
use crate::support::{Case, cases, program, run};

pub const TESTS: &[Case] = cases![
    the_main_thread_recovers_while_attached,
    a_std_thread_recovers_while_attached,
    the_main_threads_stack_may_have_no_limit,
    the_red_zone_gives_our_report,
    after_the_guard_std_reports_again,
    guards_nest_and_do_nothing_on_our_threads,
    a_leaked_guard_is_undone_at_exit,
    zones_that_do_not_fit_are_an_error,
    options_for_new_threads_are_an_error,
    it_takes_the_builders_schedule,
    a_fork_opens_the_zones_of_other_threads,
    the_main_stack_keeps_its_size_in_the_child_of_a_fork,
    a_destructor_that_overflows_still_has_a_signal_stack,
    the_signal_stacks_guard_is_a_mapping_of_its_own,
];

fn recover_while_attached() {
    for _ in 0..2 {
        assert_eq!(
            (stack::layout(), stack::remaining(), stack::high_water_mark()),
            (None, None, None)
        );
        let attached = Builder::new().yellow_zone(192 * KIB).attach().unwrap();
        let layout = stack::layout().unwrap();
        assert_eq!(
            (layout.yellow_zone().len(), rawthread::current().stack_layout()),
            (192 * KIB, Some(layout))
        );
        assert_eq!(
            threads().iter().map(|it| it.id()).collect::<Vec<_>>(),
            [rawthread::current().id()]
        );
        for _ in 0..2 {
            assert!(zone_is_closed() && catch(recurse).is_err());
        }
        drop(attached);
        assert!(readable(layout.red_zone().start) && readable(layout.yellow_zone().start));
        assert!(threads().is_empty() && rawthread::current().stack_layout().is_none());
    }
}

fn limit_main_stack(bytes: u64) {
    setrlimit(Resource::RLIMIT_STACK, bytes, getrlimit(Resource::RLIMIT_STACK).unwrap().1).unwrap();
}

fn the_main_thread_recovers_while_attached() {
    limit_main_stack(MIB as u64);
    recover_while_attached();
}

fn a_std_thread_recovers_while_attached() {
    std::thread::Builder::new()
        .stack_size(512 * KIB)
        .spawn(recover_while_attached)
        .unwrap()
        .join()
        .unwrap();
}

fn the_main_threads_stack_may_have_no_limit() {
    limit_main_stack(getrlimit(Resource::RLIMIT_STACK).unwrap().1);
    let attach_and_measure = || {
        let _attached = attach().unwrap();
        assert!(zone_is_closed() && (MIB..=1 << 30).contains(&stack::remaining().unwrap()));
    };
    run(&mut program(attach_and_measure)).success();
}

fn the_red_zone_gives_our_report() {
    assert_report(|| drop((attach().unwrap(), plunge())), "thread 'main'");
}

fn after_the_guard_std_reports_again() {
    let attach_then_overflow: [fn(); 2] = [
        || _ = (drop(attach()), plunge()),
        || _ = std::thread::spawn(|| (drop(attach()), plunge())).join(),
    ];
    for body in attach_then_overflow {
        assert_report(body, "fatal runtime error: stack overflow");
    }
}

fn guards_nest_and_do_nothing_on_our_threads() {
    let (first, second) = (attach().unwrap(), attach().unwrap());
    drop(first);
    assert!(zone_is_closed());
    drop(second);
    assert_eq!(stack::layout(), None);
    on_thread(|| {
        let layout = stack::layout();
        drop(attach().unwrap());
        assert_eq!((stack::layout(), threads().len()), (layout, 1));
    });
}

/// glibc gives the stack to its next thread.
fn a_leaked_guard_is_undone_at_exit() {
    let leak = || (mem::forget(attach()), rawthread::current(), stack::layout().unwrap());
    let ((), thread, layout) = std::thread::spawn(leak).join().unwrap();
    assert!(threads().is_empty());
    // glibc keeps the stack for its next thread. musl has unmapped it.
    assert_eq!(readable(layout.red_zone().start), cfg!(target_env = "gnu"));
    thread.suspend();
}

fn zones_that_do_not_fit_are_an_error() {
    let error = std::thread::Builder::new().stack_size(128 * KIB).spawn(|| cause(attach()));
    let error = error.unwrap().join().unwrap();
    assert_eq!(error.step(), Step::CheckOptions);
    assert!(error.to_string().contains("yellow_zone"), "{error}");
}

fn options_for_new_threads_are_an_error() {
    assert!(cause(Builder::new().lock_stack(true).attach()).to_string().contains("lock_stack"));
    let mut error = cause(Builder::new().stack(stack::MmapMut::map_anon(MIB).unwrap()).attach());
    assert!(error.take_stack().is_some() && stack::layout().is_none());
}

fn it_takes_the_builders_schedule() {
    let cpus = crate::options::own_cpus();
    let missing = cause(Builder::new().affinity([cpus[0], 8000]).attach());
    assert!(missing.to_string().contains("CPU 8000") && rawthread::threads().is_empty());
    assert_eq!(crate::options::own_cpus(), cpus);

    let builder = Builder::new().affinity([cpus[0]]).policy(rawthread::Policy::Batch).nice(19);
    let _attached = builder.attach().unwrap();
    assert_eq!(crate::options::own_cpus(), cpus[..1]);
    let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
    let fields: Vec<_> = stat.rsplit_once(") ").unwrap().1.split(' ').collect();
    assert_eq!([fields[16], fields[38]], ["19", &libc::SCHED_BATCH.to_string()]);
}

/// In the child, glibc gives their stacks to new threads.
fn a_fork_opens_the_zones_of_other_threads() {
    let _attached = attach().unwrap();
    let (send, receive) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let _attached = attach().unwrap();
        send.send(stack::layout()).unwrap();
        rawthread::sleep(std::time::Duration::MAX);
    });
    let theirs = receive.recv().unwrap().unwrap().red_zone().start;
    in_fork_child(|| assert!(readable(theirs) && zone_is_closed()));
    assert!(!readable(theirs));
}

fn the_main_stack_keeps_its_size_in_the_child_of_a_fork() {
    fn attach_again(attached: rawthread::Attached, forks: u32) {
        let before = stack::bounds();
        in_fork_child(|| {
            assert!(catch(recurse).is_err());
            drop(attached);
            drop(Builder::new().yellow_zone(256 * KIB).attach().unwrap());
            let attached = attach().unwrap();
            assert_eq!(stack::bounds(), before);
            if forks > 1 {
                attach_again(attached, forks - 1);
            }
        });
    }
    limit_main_stack(MIB as u64);
    attach_again(attach().unwrap(), 2);
}

/// std turns a thread's signal stack off before it runs the destructors, newest first.
fn a_destructor_that_overflows_still_has_a_signal_stack() {
    static RECOVERED: std::sync::Once = std::sync::Once::new();
    thread_local! {
        static GUARD: rawthread::Attached = attach().unwrap();
        static PLUNGES: OnDrop<fn()> = OnDrop(|| _ = plunge());
        static CATCHES: OnDrop<fn()> = OnDrop(|| RECOVERED.call_once(|| _ = catch(recurse).unwrap_err()));
    }
    std::thread::spawn(|| (GUARD.with(|_| ()), CATCHES.with(|_| ()))).join().unwrap();
    assert!(RECOVERED.is_completed());

    let older_than_the_guard = || {
        let thread = std::thread::Builder::new().name("late".to_owned());
        _ = thread.spawn(|| (PLUNGES.with(|_| ()), mem::forget(attach()))).unwrap().join();
    };
    assert_report(older_than_the_guard, "thread 'late'");
}

/// gdb's `gcore` leaves out a mapping that has a guard region in it.
fn the_signal_stacks_guard_is_a_mapping_of_its_own() {
    let _attached = attach().unwrap();
    // SAFETY: zeroes are a valid `stack_t`, and the call only stores one.
    let start = unsafe {
        let mut current: libc::stack_t = mem::zeroed();
        libc::sigaltstack(std::ptr::null(), &mut current);
        current.ss_sp.addr()
    };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(maps.contains(&format!("-{start:x} ---p")), "{start:x}\n{maps}");
}
