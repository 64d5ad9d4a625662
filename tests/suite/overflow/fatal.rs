//! Overflows that end the process, with a report.

use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::{SaFlags, Signal};
use rawthread::{Guard, stack};

use super::{plunge, recurse, recurse_with};
use crate::probe::{OnDrop, handle, on, small};
use crate::support::{Case, Outcome, cases, program, run};

pub const TESTS: &[Case] = cases![
    code_that_never_polls_gets_a_full_report,
    the_red_zone_works_as_a_region_too,
    without_a_yellow_zone_polling_does_not_help,
    in_a_thread_locals_destructor,
    while_unwinding,
    by_a_signal_frame,
];

#[track_caller]
pub fn assert_report(body: fn(), cause: &str) -> Outcome {
    let outcome = run(&mut program(body));
    assert_eq!(outcome.status.signal(), Some(libc::SIGABRT), "{outcome}");
    assert!(
        outcome.stderr.contains("has overflowed its stack") && outcome.stderr.contains(cause),
        "{outcome}"
    );
    outcome
}

fn code_that_never_polls_gets_a_full_report() {
    let body = || {
        on(small().name("deep\x1b[31m".to_owned()), || {
            let stack = stack::layout().unwrap();
            println!("thread 'deep\\u{{1b}}[31m' ({})", rawthread::current().tid());
            println!(
                "{:#x?}\n{:#x?}\n{:#x?}",
                stack.usable(),
                stack.yellow_zone(),
                stack.red_zone()
            );
            println!("fault at {:#x}", (stack.red_zone().end - 1) >> 12);
            plunge()
        });
    };
    let outcome = assert_report(body, "Builder::stack_size");
    assert_eq!(
        outcome.stdout.lines().filter(|fact| outcome.stderr.contains(fact)).count(),
        5,
        "{outcome}"
    );
}

fn the_red_zone_works_as_a_region_too() {
    assert_report(|| _ = on(small().guard(Guard::Region), plunge), "in the red zone");
}

fn without_a_yellow_zone_polling_does_not_help() {
    assert_report(|| _ = on(small().yellow_zone(0).red_zone(0), recurse), "in the red zone");
}

fn in_a_thread_locals_destructor() {
    thread_local!(static DEEP: OnDrop<fn()> = const { OnDrop(|| _ = recurse()) });
    assert_report(|| on(small(), || DEEP.with(|_| ())), "in the red zone");
}

fn while_unwinding() {
    let body = || {
        on(small(), || {
            let _deep = OnDrop(|| _ = recurse());
            rawthread::overflow::catch(|| std::panic::resume_unwind(Box::new(()))).unwrap()
        })
    };
    assert_report(body, "in the red zone");
}

fn by_a_signal_frame() {
    extern "C" fn nothing(_: c_int) {}
    let body = || {
        handle(Signal::SIGUSR1, nothing, SaFlags::empty());
        let (process, near) = (std::process::id(), 900);
        on(small(), || {
            let (thread, floor) = (rawthread::raw::tid(), stack::bounds().unwrap().start);
            // Too near the zone for any signal frame, but not for the call.
            recurse_with(&|| {
                if std::ptr::from_ref(std::hint::black_box(&{ near })).addr() < floor + near {
                    // SAFETY: the handler does nothing.
                    unsafe { libc::syscall(libc::SYS_tgkill, process, thread, libc::SIGUSR1) };
                }
            })
        });
    };
    assert_report(body, "no room for a signal's frame");
}
