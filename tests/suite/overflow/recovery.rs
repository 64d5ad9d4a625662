//! Overflows that a thread survives.

use std::cell::Cell;
use std::ffi::c_int;
use std::hint::black_box;
use std::panic::{catch_unwind, resume_unwind};

use rawthread::overflow::{StackOverflow, catch, check, critical};
use rawthread::raw::guard_regions_work;
use rawthread::{Guard, checkpoint, stack};

use super::{dip, recurse, recurse_with, zone_is_closed};
use crate::probe::{KIB, OnDrop, function, load, on, small};
use crate::support::{Case, cases, fixture, mark, program, run, scaled, strace};

pub const TESTS: &[Case] = cases![
    recursion_that_allocates_and_prints_recovers_from_any_offset,
    a_critical_section_finishes_first,
    a_thousand_recoveries_reach_the_same_depth,
    unprobed_c_frames_are_seen,
    catches_nest_and_let_other_panics_through,
    the_end_of_catch_is_a_poll,
    check_works_with_the_question_mark,
    an_uncaught_overflow_ends_only_its_thread,
    a_zone_left_open_is_closed_for_the_next_thread,
    the_yellow_zone_has_room_for_a_backtrace,
    an_overflow_is_not_delivered_into_a_results_drop,
    frames_in_the_zone_outlive_a_poll_from_a_coroutine,
    strace_sees_the_fault_and_both_mprotects,
];

const GUARDS: [Guard; 2] = [Guard::Mprotect, Guard::Region];

fn recursion_that_allocates_and_prints_recovers_from_any_offset() {
    extern "C" fn overflow() {
        let work = || {
            print!("{}", black_box(vec!["."; 3]).concat());
            checkpoint();
        };
        catch(|| recurse_with(&work)).unwrap_err();
    }
    let overflow_from_each_offset = || {
        // SAFETY: that is its type.
        let call_below: extern "C" fn(usize, extern "C" fn()) =
            unsafe { function(load(&fixture("libframes.so")), c"call_below") };
        on(small().stack_size(0), || {
            for offset in 0..256 {
                call_below(16 * offset, overflow);
                println!("{}", black_box(offset.to_string()));
            }
        });
    };
    let outcome = run(&mut program(overflow_from_each_offset)).success();
    let offsets = outcome
        .stdout
        .lines()
        .map(|line| line.strip_prefix("...").unwrap().trim_start_matches('.'));
    assert!(offsets.eq((0..256).map(|offset| offset.to_string())), "{outcome}");
}

fn a_critical_section_finishes_first() {
    on(small(), || {
        let (finished, went_on) = (Cell::new(false), Cell::new(false));
        let outcome = catch(|| {
            critical(|| {
                critical(dip);
                checkpoint();
                finished.set(check().is_ok());
            });
            checkpoint();
            went_on.set(true);
        });
        assert_eq!((outcome.is_err(), finished.get(), went_on.get()), (true, true, false));
    });
}

fn a_thousand_recoveries_reach_the_same_depth() {
    fn dig(made: &Cell<usize>, dropped: &Cell<usize>) {
        made.set(made.get() + 1);
        let _guard = OnDrop(|| {
            // A poll during the unwinding must not start another.
            checkpoint();
            dropped.set(dropped.get() + 1);
        });
        checkpoint();
        if black_box(true) {
            dig(made, dropped);
        }
    }
    let depths = |rounds| {
        let depth = |_| {
            let (made, dropped) = (Cell::new(0), Cell::new(0));
            catch(|| dig(&made, &dropped)).unwrap_err();
            assert_eq!(made, dropped);
            made.get()
        };
        let mut depths: Vec<_> = (0..rounds).map(depth).collect();
        depths.dedup();
        (depths, stack::bounds())
    };
    for guard in GUARDS {
        let [first, next] = [scaled(1000), 3]
            .map(|rounds| on(small().stack_size(0).guard(guard), || depths(rounds)));
        assert!(first.0.len() == 1 && first.0[0] > 50, "{first:?}");
        assert_eq!(first, next);
    }
}

fn unprobed_c_frames_are_seen() {
    extern "C" fn overflowed() -> c_int {
        check().is_err().into()
    }
    // SAFETY: that is its type.
    let descend: extern "C" fn(usize, extern "C" fn() -> c_int) -> usize =
        unsafe { function(load(&fixture("libframes.so")), c"descend") };
    for (size, guard) in
        [8 * KIB, 12 * KIB + 48, 20 * KIB, 32 * KIB].into_iter().zip(GUARDS.into_iter().cycle())
    {
        // Where a stack lands is the kernel's choice, so we take one that has room below it.
        let create = || {
            small()
                .guard(guard)
                .create(move || (descend(size, overflowed), check(), zone_is_closed()))
        };
        let mut crowded = Vec::new();
        let (waiting, stack, neighbour) = loop {
            let waiting = create().unwrap();
            let stack = waiting.thread().stack_layout().unwrap();
            match map_below(stack.whole().start) {
                Some(neighbour) => break (waiting, stack, neighbour),
                None => crowded.push(waiting),
            }
        };
        let (frames, afterwards, closed) = waiting.start().join().unwrap();
        assert!((1..=stack.usable().len() / size).contains(&frames));
        assert!(afterwards.is_ok() && closed && neighbour.iter().all(|&byte| byte == 0));
    }
}

/// Maps 64 KiB of writable zeroes that end at `end`, if those addresses are free.
fn map_below(end: usize) -> Option<&'static [u8]> {
    let (start, length) = ((end - 64 * KIB) as *mut libc::c_void, 64 * KIB);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: it replaces nothing, and is never unmapped.
    unsafe {
        let mapped = libc::mmap(start, length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        (mapped == start).then(|| std::slice::from_raw_parts(start.cast(), length))
    }
}

fn catches_nest_and_let_other_panics_through() {
    fn catch_at_each_level(caught: &Cell<usize>) {
        let below = catch(|| {
            checkpoint();
            catch_at_each_level(caught);
        });
        caught.set(caught.get() + usize::from(below.is_err()));
    }
    on(small(), || {
        assert_eq!(catch(|| catch(recurse).is_err()), Ok(true));
        let passed = catch_unwind(|| catch(|| resume_unwind(Box::new("other"))));
        assert_eq!(passed.unwrap_err().downcast_ref(), Some(&"other"));

        // The innermost catch is inside the zone, and cannot close it. One further out does.
        let caught = Cell::new(0);
        catch_at_each_level(&caught);
        assert!((1..20).contains(&caught.get()) && zone_is_closed(), "{caught:?}");
    });
}

fn the_end_of_catch_is_a_poll() {
    on(small(), || {
        assert!(catch(dip).is_err() && zone_is_closed());
        assert_eq!(catch(|| 1), Ok(1));
    });
}

fn check_works_with_the_question_mark() {
    fn depth(level: u64) -> Result<u64, StackOverflow> {
        check()?;
        Ok(black_box(if level == 0 { 0 } else { depth(level - 1)? }) + 1)
    }
    for guard in GUARDS {
        on(small().guard(guard), || {
            for _ in 0..3 {
                assert_eq!(depth(u64::MAX).unwrap_err().to_string(), "stack overflow");
                assert_eq!((depth(9), zone_is_closed()), (Ok(10), true));
            }
        });
    }
}

fn an_uncaught_overflow_ends_only_its_thread() {
    let outcome = run(&mut program(|| {
        let handle = small().name("deep".to_owned()).spawn(recurse).unwrap();
        assert!(handle.join().unwrap_err().is::<StackOverflow>());
    }));
    assert_eq!(outcome.success().stderr, "thread 'deep' overflowed its stack\n");
}

fn a_zone_left_open_is_closed_for_the_next_thread() {
    for guard in GUARDS {
        on(small().guard(guard), || catch(recurse)).unwrap_err();
        let first = on(small().guard(guard), || {
            (assert!(zone_is_closed()), dip(), stack::layout().unwrap()).2
        });
        assert_eq!(first.guard() == Guard::Region, guard == Guard::Region && guard_regions_work());
        on(small().guard(guard), || {
            assert_eq!((stack::layout(), zone_is_closed(), check()), (Some(first), true, Ok(())));
        });
    }
}

fn an_overflow_is_not_delivered_into_a_results_drop() {
    let (go, wait) = std::sync::mpsc::channel();
    let handle = small().spawn(move || (wait.recv(), dip(), OnDrop(checkpoint))).unwrap();
    let thread = handle.thread().clone();
    drop(handle);
    go.send(()).unwrap();
    rawthread::wait_for_non_daemons();
    assert_eq!(thread.state(), rawthread::State::Zombie);
}

/// The coroutine's stack is an array on the thread's, so the thread seems to be clear of the zone.
fn frames_in_the_zone_outlive_a_poll_from_a_coroutine() {
    fn in_the_zone(coroutine_stack: *mut u8) {
        let frame = black_box([7u8; 256]);
        if stack::bounds().unwrap().start - 2 * KIB < black_box(&frame).as_ptr().addr() {
            in_the_zone(coroutine_stack);
        } else {
            // SAFETY: the array is aligned, unused and that long, and `check` does not unwind.
            unsafe {
                psm::on_stack(coroutine_stack, 16 * KIB, || check().is_err() && check().is_ok())
            };
        }
        assert_eq!(*black_box(&frame), [7; 256]);
    }
    for guard in GUARDS {
        on(small().guard(guard), || in_the_zone(black_box(&mut [0u128; KIB]).as_mut_ptr().cast()));
    }
}

fn the_yellow_zone_has_room_for_a_backtrace() {
    let panic_in_the_zone = || {
        let step = || assert!(stack::remaining() > Some(0), "in the zone");
        assert!(small().spawn(move || recurse_with(&step)).unwrap().join().is_err());
    };
    let outcome = run(program(panic_in_the_zone).env("RUST_BACKTRACE", "1")).success();
    assert!(
        outcome.stderr.contains("in the zone") && outcome.stderr.contains("recurse_with"),
        "{outcome}"
    );
}

fn strace_sees_the_fault_and_both_mprotects() {
    let recover_once = || {
        on(small(), || {
            let zone = stack::layout().unwrap().yellow_zone();
            println!("{:#x}, {}", zone.start, zone.len());
            mark("before");
            catch(recurse).unwrap_err();
            mark("after");
        });
    };
    let trace = strace(&program(recover_once), &["-e", "trace=mprotect,readlink,readlinkat"]);
    let zone = trace.outcome.stdout.trim();
    let seen = trace
        .between("before", "after")
        .iter()
        .filter(|it| it.name == "SIGSEGV" || it.args.starts_with(zone));
    let seen: Vec<_> =
        seen.map(|call| call.args.strip_prefix(zone).unwrap_or(&call.name)).collect();
    assert_eq!(seen, ["SIGSEGV", ", PROT_READ|PROT_WRITE", ", PROT_NONE"], "{trace}");
}
