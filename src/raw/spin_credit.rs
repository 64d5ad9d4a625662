//! Whether a join should spin before it sleeps.
//!
//! A spin that hits saves a sleep and a wake-up. It misses when the thread runs long, or waits for
//! the very CPU that spins, and a miss costs about four times what a hit saves. So hits earn credit
//! and misses spend it. A few misses, as any idle machine has, use up only the savings of earlier
//! hits. When the credit is gone, joins sleep for a pause, and then try again.

use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

const MISS: i32 = 4;
/// What a process begins with, and gets again after each pause.
const TRIAL: i32 = 2 * MISS;
const MOST: i32 = 10 * MISS;
/// Each pause is twice the last, up to this many joins, until the credit has been full again.
const LONGEST_PAUSE: i32 = 1024;

/// Only a hint, so threads share it without care: a lost update costs one spin more or less.
pub(super) struct SpinCredit {
    /// Below 0, the joins that are left of the pause.
    credit: AtomicI32,
    last_pause: AtomicI32,
}

impl SpinCredit {
    pub(super) const fn new() -> Self {
        Self { credit: AtomicI32::new(TRIAL), last_pause: AtomicI32::new(0) }
    }

    /// Asked once by each join that has to wait.
    pub(super) fn allows_a_spin(&self) -> bool {
        let credit = self.credit.load(Relaxed);
        if credit < 0 {
            self.credit.store(if credit == -1 { TRIAL } else { credit + 1 }, Relaxed);
        }
        credit > 0
    }

    pub(super) fn record(&self, hit: bool) {
        match (self.credit.load(Relaxed), hit) {
            // Another thread has begun a pause.
            (..0, _) => {}
            (MOST.., true) => self.last_pause.store(0, Relaxed),
            (credit, true) => self.credit.store(credit + 1, Relaxed),
            (..=MISS, false) => {
                let pause = (2 * self.last_pause.load(Relaxed)).clamp(8, LONGEST_PAUSE);
                self.last_pause.store(pause, Relaxed);
                self.credit.store(-pause, Relaxed);
            }
            (credit, false) => self.credit.store(credit - MISS, Relaxed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{LONGEST_PAUSE, SpinCredit};

    /// How many of `joins` spin, if a spin at the nth would hit when `hits(n)`.
    fn spins(credit: &SpinCredit, joins: i32, hits: impl Fn(i32) -> bool) -> i32 {
        let spin =
            |&join: &i32| credit.allows_a_spin().then(|| credit.record(hits(join))).is_some();
        (0..joins).filter(spin).count() as i32
    }

    #[test]
    fn short_runs_of_misses_do_not_stop_the_spinning() {
        assert_eq!(spins(&SpinCredit::new(), 100_000, |join| join % 100 < 95), 100_000);
    }

    #[test]
    fn where_spins_never_hit_almost_none_are_made() {
        assert!(spins(&SpinCredit::new(), 100_000, |_| false) < 250);
    }

    #[test]
    fn spinning_comes_back_even_if_the_first_spin_after_a_sleep_misses() {
        let credit = SpinCredit::new();
        spins(&credit, 100_000, |_| false);
        let last = core::cell::Cell::new(-2);
        let spun = spins(&credit, 10_000, |join| last.replace(join) == join - 1);
        assert!(spun >= 10_000 - 2 * LONGEST_PAUSE - 2, "{spun}");
    }
}
