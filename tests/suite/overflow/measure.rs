//! `rawthread::stack`.

use std::hint::black_box;

use rawthread::{Builder, stack};

use crate::probe::{KIB, MIB, on, on_thread, use_stack};
use crate::support::{Case, cases};

pub const TESTS: &[Case] = cases![
    remaining_is_the_distance_to_the_zone,
    the_high_water_mark_is_right_on_a_reused_stack,
    the_high_water_mark_is_right_on_other_kinds_of_stack,
];

fn remaining_is_the_distance_to_the_zone() {
    on_thread(|| {
        let local = 0u8;
        let above_zone = std::ptr::from_ref(black_box(&local)).addr()
            - stack::layout().unwrap().yellow_zone().end;
        assert!(above_zone.abs_diff(stack::remaining().unwrap()) < KIB);
        assert_eq!(stacker::grow(MIB, stack::remaining), None);
    });
}

/// Asserts that the mark follows the use, and returns where the stack is.
fn assert_mark(used: usize) -> usize {
    use_stack(used);
    let mark = stack::high_water_mark().unwrap();
    assert!((used..used + 6 * KIB).contains(&mark), "{mark} after {used}");
    stack::bounds().unwrap().end
}

fn the_high_water_mark_is_right_on_a_reused_stack() {
    let tops = [MIB, 0, 10 * KIB, 0, 10 * KIB, 300 * KIB, 20 * KIB, 0]
        .map(|used| on_thread(|| assert_mark(used)));
    assert_eq!(tops, [tops[0]; 8]);
}

fn the_high_water_mark_is_right_on_other_kinds_of_stack() {
    on(Builder::new().prefault_stack(true), || assert_mark(50 * KIB));
    let mut dirty = memmap2::MmapMut::map_anon(MIB).unwrap();
    dirty.fill(0xff);
    on(Builder::new().stack(dirty), || assert_mark(50 * KIB));
}
