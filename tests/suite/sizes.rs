//! Sizes and alignment.

use std::hint::black_box;
use std::io::ErrorKind;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rawthread::raw::StackSizes;
use rawthread::{Builder, Step, stack};

use crate::probe::{KIB, MIB, exactly_resident, function, on, readable, refused, small, use_stack};
use crate::support::{Case, cases, fixture, program, run};

pub const TESTS: &[Case] = cases![
    layouts_are_whole_pages_in_order_and_large_enough,
    the_closure_gets_at_least_what_was_asked_for,
    impossible_sizes_are_errors,
    large_static_tls_is_not_taken_from_the_stack,
    over_aligned_closures_and_results_are_aligned,
];

const SMALL_SIZES: [usize; 5] = [0, 1, 0xffff, 64 * KIB, 100_003];

fn layouts_are_whole_pages_in_order_and_large_enough() {
    let size = || prop_oneof![4 => prop::sample::select(&SMALL_SIZES[..]), 4 => 0..64 * MIB, 1 => any::<usize>()];
    let inputs = (
        prop::sample::select(&[4 * KIB, 16 * KIB, 64 * KIB][..]),
        [size(), size(), size(), size()],
    );
    let config = Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&inputs, |(page, [red, yellow, usable, signal])| {
        let sizes = StackSizes::new(usable).red_zone(red).yellow_zone(yellow).signal_stack(signal);
        let total: u128 = [red, yellow, usable, signal].iter().map(|&size| size as u128).sum();
        let Some(layout) = sizes.lay_out(page) else {
            prop_assert!(total + 5 * page as u128 > isize::MAX as u128);
            return Ok(());
        };
        let (whole, usable_part, signal_part) =
            (layout.whole(), layout.usable(), layout.signal_stack());
        let parts =
            [layout.red_zone(), layout.yellow_zone(), usable_part.clone(), signal_part.clone()];
        for (part, asked) in parts.iter().zip([red.max(1), yellow, usable.max(1), signal]) {
            prop_assert!(part.start % page == 0 && part.end % page == 0);
            prop_assert!(asked <= part.len() && part.len() - asked < page);
        }
        prop_assert_eq!(
            [whole.start, parts[0].end, parts[1].end],
            [parts[0].start, parts[1].start, parts[2].start]
        );
        prop_assert_eq!(signal_part.start - usable_part.end, if signal == 0 { 0 } else { page });
        prop_assert_eq!(signal_part.end, whole.end);
        Ok(())
    });
    outcome.unwrap();
}

fn the_closure_gets_at_least_what_was_asked_for() {
    for size in SMALL_SIZES {
        on(Builder::new().stack_size(size), || {
            assert!(stack::remaining().unwrap() >= size.max(16 * KIB));
            let layout = stack::layout().unwrap();
            assert!(readable(layout.usable().start) && readable(layout.usable().end - 1));
            assert!(!readable(layout.yellow_zone().end - 1) && !readable(layout.red_zone().start));
        });
    }
}

fn impossible_sizes_are_errors() {
    for size in [usize::MAX, usize::MAX - 4095, 1 << 63, 1 << 50] {
        for (option, builder) in [
            ("stack_size", Builder::new().stack_size(size)),
            ("yellow_zone", Builder::new().yellow_zone(size)),
            ("red_zone", Builder::new().red_zone(size)),
        ] {
            let error = refused(builder);
            assert_eq!(error.step(), Step::CheckOptions);
            assert!(error.to_string().contains(option), "{error}");
            assert_eq!(std::io::Error::from(error).kind(), ErrorKind::InvalidInput);
        }
    }
    let error = refused(Builder::new().stack_size((1 << 48) - 1));
    assert_eq!((error.step(), error.errno()), (Step::MapStack, Some(libc::ENOMEM)));
}

fn large_static_tls_is_not_taken_from_the_stack() {
    let with_preload = || {
        // SAFETY: that is its type.
        let take_big_tls: extern "C" fn() -> i32 = unsafe { function(0, c"take_big_tls") };
        let body = move || {
            assert!(stack::remaining().unwrap() >= 64 * KIB);
            use_stack(60 * KIB);
            take_big_tls()
        };
        for _ in 0..3 {
            small().spawn(body).unwrap().join().unwrap();
            let threads: Vec<_> = (0..3).map(|_| small().spawn(body).unwrap()).collect();
            assert!(threads.into_iter().all(|thread| thread.join().unwrap() == 1));
            let before = exactly_resident();
            stack::set_cache_limit(0);
            let after = exactly_resident();
            assert!(after + 2 * MIB < before, "from {before} to {after}");
            stack::set_cache_limit(100 * MIB);
        }
    };
    run(program(with_preload).env("LD_PRELOAD", fixture("libbig_tls.so"))).success();
}

fn over_aligned_closures_and_results_are_aligned() {
    #[repr(align(8192))]
    struct Aligned([u8; 3]);
    impl Drop for Aligned {
        fn drop(&mut self) {
            assert_eq!(black_box(&raw const *self).addr() % 8192, 0);
        }
    }
    for size in [MIB + 1, MIB + 4097] {
        let (aligned, odd) = (Aligned([1, 2, 3]), [9u8; 1237]);
        let handle = Builder::new().stack_size(size).spawn(move || {
            // The compiler takes the stack to be aligned to 16, and does not align this itself.
            assert_eq!(std::ptr::from_ref(black_box(&black_box(1u128))).addr() % 16, 0);
            Aligned([aligned.0[2], odd[1236], 0])
        });
        assert_eq!(handle.unwrap().join().unwrap().0, [3, 9, 0]);
    }
}
