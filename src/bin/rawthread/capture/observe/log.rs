//! The facts that have been found and not yet handed on.

use std::time::{Duration, Instant};
use std::vec;

use crate::event::{Birth, Fact, Serial, What};

pub struct Log {
    start: Instant,
    /// When the event at hand came.
    pub now: Duration,
    threads: usize,
    facts: Vec<Fact>,
}

impl Log {
    pub fn new() -> Self {
        Self { start: Instant::now(), now: Duration::ZERO, threads: 0, facts: Vec::new() }
    }

    /// Reads the clock.
    pub fn tick(&mut self) -> Duration {
        self.now = self.start.elapsed();
        self.now
    }

    pub fn tell(&mut self, thread: Serial, what: What) {
        self.tell_at(self.now, thread, what);
    }

    pub fn tell_at(&mut self, at: Duration, thread: Serial, what: What) {
        self.facts.push(Fact { at, thread, what });
    }

    /// Tells of a thread for the first time.
    pub fn begin(&mut self, birth: Birth) -> Serial {
        self.tell(self.threads, What::Began(Box::new(birth)));
        self.threads += 1;
        self.threads - 1
    }

    pub fn drain(&mut self) -> vec::Drain<'_, Fact> {
        self.facts.drain(..)
    }
}
