//! The end of a wait.

use std::time::{Duration, Instant};

/// Unlike an `Instant`, it can be any time away.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    start: Instant,
    length: Duration,
}

impl Deadline {
    pub(crate) fn after(length: Duration) -> Self {
        Self { start: Instant::now(), length }
    }

    /// Zero once it has passed.
    pub(crate) fn left(self) -> Duration {
        self.length.saturating_sub(self.start.elapsed())
    }

    /// Calls `sleep` with the time left until `done`, or until there is none. Returns `done`.
    pub(crate) fn wait(
        self,
        mut done: impl FnMut() -> bool,
        mut sleep: impl FnMut(Duration),
    ) -> bool {
        while !done() {
            match self.left() {
                Duration::ZERO => return false,
                left => sleep(left),
            }
        }
        true
    }
}
