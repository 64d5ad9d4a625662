//! A process that has given up some of its rights, or has more than its caller.

use std::os::unix::process::CommandExt;
use std::ptr;

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use rawthread::{Builder, Policy, Step, stack};

use crate::probe::{MIB, on, on_thread, refused};
use crate::seccomp;
use crate::support::{Case, cases, inapplicable, program, require_root, run};

pub const TESTS: &[Case] = cases![
    a_thread_that_may_schedule_only_itself_is_scheduled,
    threads_work_without_the_time_stamp_counter,
    a_set_user_id_program_takes_no_settings_from_its_caller,
];

fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect()
}

fn a_thread_that_may_schedule_only_itself_is_scheduled() {
    seccomp::allow_only_with_zero(libc::SYS_sched_setaffinity, 0);
    seccomp::allow_only_with_zero(libc::SYS_sched_getaffinity, 0);
    seccomp::allow_only_with_zero(libc::SYS_sched_setscheduler, 0);
    seccomp::allow_only_with_zero(libc::SYS_setpriority, 1);
    // SAFETY: both calls only return a number.
    let schedule = || unsafe {
        let policy = libc::syscall(libc::SYS_sched_getscheduler, 0) as i32;
        (allowed_cpus(), policy, libc::getpriority(libc::PRIO_PROCESS, 0))
    };
    let own = schedule();
    let cpu = *own.0.last().unwrap();
    let builder = || Builder::new().affinity([cpu]).policy(Policy::Batch).nice(19);
    let wanted = (vec![cpu], libc::SCHED_BATCH, 19);
    assert_eq!(on(builder(), schedule), wanted);
    assert_eq!(builder().create(schedule).unwrap().start().join().unwrap(), wanted);
    assert_eq!(refused(Builder::new().affinity([cpu, 8000])).step(), Step::SetAffinity);
    assert_eq!(schedule(), own);
}

/// Reading a precise clock then faults, so std's own `Instant` is out of use too.
fn threads_work_without_the_time_stamp_counter() {
    // SAFETY: it changes only what this process may execute.
    if unsafe { libc::prctl(libc::PR_SET_TSC, libc::PR_TSC_SIGSEGV) } != 0 {
        inapplicable("this processor has no such counter");
    }
    // SAFETY: it only sleeps.
    let nap = || _ = unsafe { libc::poll(ptr::null_mut(), 0, 5) };
    // More than the cache keeps.
    let threads: Vec<_> = (0..40).map(|_| rawthread::spawn(nap)).collect();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    rawthread::scope(|scope| _ = scope.spawn(nap));
    Builder::new().create(nap).unwrap().start().join().unwrap();
    let parked = rawthread::spawn(rawthread::park);
    nap();
    parked.thread().unpark();
    parked.join().unwrap();
}

fn a_set_user_id_program_takes_no_settings_from_its_caller() {
    const NOBODY: u32 = 65534;
    require_root();
    let stack_size = || println!("{}", on_thread(|| stack::bounds().unwrap().len() / MIB));
    let stack_size_for = |user| {
        let mut command = program(stack_size);
        // It starts as a set-user-id program does: the real user is not the effective one.
        // SAFETY: the call is async-signal-safe.
        unsafe { command.pre_exec(move || Ok(Errno::result(libc::setreuid(user, 0)).map(drop)?)) };
        run(command.env("RUST_MIN_STACK", "7M")).success().stdout
    };
    assert_eq!([0, NOBODY].map(stack_size_for), ["7\n", "2\n"]);
}
