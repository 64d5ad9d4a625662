//! Acting on threads while they run, and looking at them.

pub mod census;
pub mod dump;
pub mod interrupt;
pub mod safepoints;

use rawthread::{State, Thread};

pub fn until_state(thread: &Thread, state: State) {
    crate::support::until(|| thread.state() == state);
}
