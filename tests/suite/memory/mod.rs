//! Once its threads have ended, a process keeps no more than with `std::thread`, plus the cache.

#[cfg(target_env = "gnu")]
pub mod heap;
pub mod stacks;

use crate::kinds::on_both;

/// What a workload printed on each kind of thread.
#[derive(Debug)]
struct Kept {
    ours: usize,
    std: usize,
}

impl Kept {
    /// Runs `workload`, which prints one number.
    fn by(workload: fn(), environment: &[(&str, &str)]) -> Self {
        let [ours, std] =
            on_both(workload, environment).map(|it| it.success().stdout.trim().parse().unwrap());
        Self { ours, std }
    }

    #[track_caller]
    fn assert_within(&self, allowance: usize) {
        assert!(self.ours <= self.std + allowance, "{self:?}, with {allowance} allowed");
    }
}

/// With more arenas, what malloc keeps differs from run to run, and each takes 64 MiB of addresses.
const ONE_ARENA: (&str, &str) = ("MALLOC_ARENA_MAX", "1");
