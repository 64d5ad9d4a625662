//! Acting on threads while they run, and looking at them.

pub mod census;
pub mod chosen;
pub mod dump;
pub mod interrupt;
pub mod roots;
pub mod safepoints;
pub mod schedule;

use rawthread::{State, Thread};

pub fn until_state(thread: &Thread, state: State) {
    crate::support::until(|| thread.state() == state);
}
