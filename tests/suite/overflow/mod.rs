//! The yellow zone and the red.

pub mod attach;
pub mod destructors;
pub mod fatal;
pub mod handlers;
pub mod measure;
pub mod own_handler;
pub mod recovery;
pub mod signals_blocked;
pub mod unattached;

use std::hint::black_box;

use rawthread::checkpoint;

/// Recurses for ever, and calls `step` in each frame.
pub fn recurse_with(step: &dyn Fn()) -> u64 {
    step();
    black_box(if black_box(true) { recurse_with(step) } else { 0 }) + 1
}

/// Recurses, and polls.
pub fn recurse() -> u64 {
    recurse_with(&checkpoint)
}

/// Recurses, and never polls.
pub fn plunge() -> u64 {
    recurse_with(&|| ())
}

/// Goes a little way into the yellow zone, without polling, and comes back.
pub fn dip() {
    // Not by `remaining`: in the fallback, destructors begin above the usable stack.
    let floor = rawthread::stack::bounds().unwrap().start;
    crate::probe::use_stack(
        std::ptr::from_ref(black_box(&floor)).addr().saturating_sub(floor) + 4096,
    );
}

pub fn zone_is_closed() -> bool {
    !crate::probe::readable(rawthread::stack::layout().unwrap().yellow_zone().end - 1)
}

/// Ends a test that compares with std's threads, where those get no signal stack. musl 1.2.6 refuses
/// the one that std offers on a processor with large registers.
fn require_stds_signal_stack() {
    let has_one = || {
        // SAFETY: the call only fills in the struct, which holds integers and a pointer.
        unsafe {
            let mut stack: libc::stack_t = std::mem::zeroed();
            libc::sigaltstack(std::ptr::null(), &mut stack);
            stack.ss_flags & libc::SS_DISABLE == 0
        }
    };
    if !std::thread::spawn(has_one).join().unwrap() {
        crate::support::inapplicable("std's own threads have no signal stack here");
    }
}
