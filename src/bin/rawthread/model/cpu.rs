//! How busy a thread has been, from readings of its CPU time.

use std::time::Duration;

/// Its first and its last reading, each as when it was taken and what it said.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu {
    first: Option<(Duration, Duration)>,
    last: Option<(Duration, Duration)>,
}

impl Cpu {
    /// For a thread that was created `at` that time.
    pub fn unused(at: Duration) -> Self {
        Self { first: Some((at, Duration::ZERO)), last: None }
    }

    pub fn read(&mut self, at: Duration, time: Duration) {
        self.first.get_or_insert((at, time));
        self.last = Some((at, time));
    }

    pub fn time(self) -> Option<Duration> {
        Some(self.last?.1)
    }

    /// How much of one CPU it had between the two.
    pub fn percent(self) -> Option<u8> {
        let ((from, before), (to, after)) = (self.first?, self.last?);
        let used = after.saturating_sub(before).as_nanos() * 100;
        Some(used.checked_div(to.saturating_sub(from).as_nanos())?.min(100) as u8)
    }
}
