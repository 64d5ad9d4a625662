//! What is in force before the closure's first instruction.

use std::ffi::c_int;
use std::hint::black_box;

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;
use rawthread::{Builder, Policy, Step};

use crate::limits::drop_root;
use crate::probe::{blocked_signals, on, on_thread, refused, status, until_alone};
use crate::support::{Case, cases, require_root, scaled, skip};

pub const TESTS: &[Case] = cases![
    float_state_is_inherited_or_reset,
    the_first_instruction_runs_on_the_cpu_asked_for,
    nice_and_policy_are_set,
    a_real_time_policy_is_set,
    the_signal_mask_is_set,
    bad_values_name_their_option,
    what_is_not_permitted_names_its_step,
    a_scope_counts_a_refused_thread_once,
    nothing_carries_over_to_the_next_thread,
];

const OWN: Pid = Pid::from_raw(0);

/// Sets rounding upward and flush-to-zero.
fn change_float_state() {
    // SAFETY: the test does its arithmetic behind `black_box`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("ldmxcsr [{}]", in(reg) &(0x1f80u32 | 0x4000 | 0x8000));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("msr fpcr, {}", in(reg) 1u64 << 22 | 1 << 24);
    }
}

/// Whether sums round up, and whether tiny results are flushed.
fn float_state() -> (bool, bool) {
    let sum = black_box(black_box(1.0f64) + black_box(1e-30));
    let tiny = black_box(black_box(f64::MIN_POSITIVE) / black_box(4.0));
    (sum.to_bits() != 1.0f64.to_bits(), tiny.to_bits() == 0)
}

fn float_state_is_inherited_or_reset() {
    change_float_state();
    assert_eq!(on_thread(float_state), (true, true));
    assert_eq!(on(Builder::new().reset_float_state(true), float_state), (false, false));
    assert_eq!(float_state(), (true, true));
}

pub fn own_cpus() -> Vec<usize> {
    let set = sched_getaffinity(OWN).unwrap();
    (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect()
}

fn the_first_instruction_runs_on_the_cpu_asked_for() {
    let [first, second, ..] = own_cpus()[..] else { skip("needs two CPUs") };
    let mut only_first = CpuSet::new();
    only_first.set(first).unwrap();
    sched_setaffinity(OWN, &only_first).unwrap();
    for _ in 0..scaled(1000) {
        assert_eq!(on(Builder::new().affinity([second]), sched_getcpu), Ok(second));
    }
    assert_eq!(
        (on(Builder::new().affinity([first, second]), own_cpus), own_cpus()),
        (vec![first, second], vec![first])
    );
}

/// The nice value, the policy and the priority.
pub fn schedule() -> (c_int, c_int, c_int) {
    // SAFETY: these only read.
    unsafe {
        let mut parameters: libc::sched_param = std::mem::zeroed();
        // Not by musl's functions, which always fail.
        libc::syscall(libc::SYS_sched_getparam, 0, &raw mut parameters);
        (
            libc::getpriority(libc::PRIO_PROCESS, 0),
            libc::syscall(libc::SYS_sched_getscheduler, 0) as c_int,
            parameters.sched_priority,
        )
    }
}

fn nice_and_policy_are_set() {
    let before = schedule();
    assert_eq!(
        on(Builder::new().nice(19).policy(Policy::Batch), schedule),
        (19, libc::SCHED_BATCH, 0)
    );
    assert_eq!(on(Builder::new().policy(Policy::Idle), schedule).1, libc::SCHED_IDLE);
    let back_to_normal = || on(Builder::new().policy(Policy::Normal), schedule).1;
    assert_eq!(on(Builder::new().policy(Policy::Batch), back_to_normal), libc::SCHED_OTHER);
    assert_eq!(schedule(), before);
}

fn a_real_time_policy_is_set() {
    require_root();
    assert_eq!(
        on(Builder::new().policy(Policy::Fifo(3)).nice(-5), schedule),
        (-5, libc::SCHED_FIFO, 3)
    );
    assert_eq!(
        on(Builder::new().policy(Policy::RoundRobin(1)).nice(0), schedule),
        (0, libc::SCHED_RR, 1)
    );
}

fn the_signal_mask_is_set() {
    SigSet::from(Signal::SIGUSR1).thread_block().unwrap();
    assert_eq!(
        on(Builder::new().signal_mask([libc::SIGINT, 33, 64]), blocked_signals),
        1 << 1 | 1 << 63
    );
}

fn bad_values_name_their_option() {
    let cpu = own_cpus()[0];
    for (builder, text) in [
        (Builder::new().affinity([]), "affinity: the set of CPUs is empty"),
        (Builder::new().affinity(0..), "affinity: there is no CPU 8192"),
        (Builder::new().affinity([usize::MAX]), "affinity: there is no CPU"),
        (
            Builder::new().affinity([8000]),
            "set affinity failed: Invalid argument (os error 22): CPU 8000",
        ),
        (Builder::new().affinity([cpu, 8001]), "CPU 8001 does not exist"),
        (Builder::new().nice(20), "nice: 20 is not from -20 to 19"),
        (Builder::new().nice(i32::MIN), "nice: "),
        (Builder::new().policy(Policy::Fifo(0)), "policy: priority 0"),
        (Builder::new().policy(Policy::RoundRobin(100)), "policy: priority 100"),
        (Builder::new().signal_mask([2, 0]), "signal_mask: 0 is not"),
        (Builder::new().signal_mask(1..), "signal_mask: 65 is not"),
    ] {
        let message = refused(builder).to_string();
        assert!(message.contains(text), "{message}");
        assert!(rawthread::threads().is_empty());
    }
    until_alone();
}

fn what_is_not_permitted_names_its_step() {
    setrlimit(Resource::RLIMIT_NICE, 0, 0).unwrap();
    setrlimit(Resource::RLIMIT_RTPRIO, 0, 0).unwrap();
    drop_root();
    let error = refused(Builder::new().nice(-20));
    assert_eq!((error.step(), error.errno()), (Step::SetNice, Some(libc::EACCES)));
    let error = refused(Builder::new().policy(Policy::Fifo(50)));
    assert_eq!((error.step(), error.errno()), (Step::SetPolicy, Some(libc::EPERM)));
    assert!(error.to_string().contains("RLIMIT_RTPRIO"), "{error}");
}

fn nothing_carries_over_to_the_next_thread() {
    let observe = || {
        let me = rawthread::current();
        let own = (me.is_daemon(), me.is_interrupted(), me.name().is_some(), status("Name"));
        (own_cpus(), schedule(), blocked_signals(), float_state(), own, rawthread::stack::bounds())
    };
    let plain = on_thread(observe);
    let builder = Builder::new().name("special".to_owned()).affinity([own_cpus()[0]]).nice(19);
    on(builder.policy(Policy::Batch).signal_mask([1]).daemon(true).safepoints(false), || {
        assert_eq!(rawthread::stack::bounds(), plain.5, "the same slot");
        change_float_state();
        rawthread::current().interrupt();
        rawthread::current().suspend();
    });
    assert_eq!(on_thread(observe), plain);
}

/// Such a thread has been made, and is cancelled at the gate.
fn a_scope_counts_a_refused_thread_once() {
    for refusals in 1..=3 {
        let mut has_ended = false;
        rawthread::scope(|scope| {
            let creator = rawthread::current();
            let has_ended = &mut has_ended;
            let worker = scope.spawn(move || {
                // Until the creator waits for the scope's end.
                let own = rawthread::current();
                while !own.is_interrupted() || creator.state() == rawthread::State::Runnable {
                    rawthread::yield_now();
                }
                *has_ended = true;
            });
            for _ in 0..refusals {
                Builder::new().affinity([8000]).spawn_scoped(scope, || ()).unwrap_err();
            }
            worker.thread().interrupt();
        });
        assert!(has_ended && rawthread::threads().is_empty());
    }
}
