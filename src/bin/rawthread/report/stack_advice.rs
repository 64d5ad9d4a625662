//! A stack size that would do for a group, from the depths that were seen.

use serde::Serialize;

use super::ThreadReport;
use crate::event::{Bound, Part};

const SMALLEST: u64 = 64 << 10;
/// HotSpot refuses much less.
const SMALLEST_IN_JAVA: u64 = 256 << 10;
/// Java code touches the 20 pages below its frame at each call, so that an overflow is found in time.
const PROBED: std::ops::Range<u64> = 80 << 10..112 << 10;

#[derive(Clone, Copy, Serialize)]
pub struct StackAdvice {
    /// Twice the deepest use, with what else the size has to cover, as a power of two.
    pub size: u64,
    /// The address space that this would free, with the most threads alive that there were.
    pub saves: u64,
    /// Whether a thread may have gone deeper than was seen.
    pub is_uncertain: bool,
    /// Whether the depth is that of the runtime's probes, and hardly any of it frames.
    pub is_probing: bool,
}

impl StackAdvice {
    /// `None` unless half of the present size would do.
    pub(super) fn new(threads: &[&ThreadReport], peak_alive: usize) -> Option<Self> {
        let deepest = threads.iter().max_by_key(|thread| thread.stack_used)?;
        let (used, present) = (deepest.stack_used?, deepest.stack_size?);
        let is_inside = |name: &str| {
            [Part::Tls, Part::ControlBlock, Part::GuardZones].map(Part::name).contains(&name)
        };
        let parts = deepest.memory.iter().filter(|part| is_inside(&part.name));
        let overhead = parts.fold(0, |sum, part| part.size.saturating_add(sum));
        let is_java = deepest.runtime.as_deref() == Some("hotspot");
        let size = used.checked_mul(2)?.checked_add(overhead)?.checked_next_power_of_two()?;
        let size = size.max(if is_java { SMALLEST_IN_JAVA } else { SMALLEST });
        let asked = present.saturating_add(overhead);
        let is_open = |it: &&ThreadReport| {
            it.stack_used.is_none() || it.stack_used_bound == Some(Bound::AtLeast)
        };
        (size <= asked.div_ceil(2)).then(|| Self {
            size,
            saves: (asked - size).saturating_mul(peak_alive as u64),
            is_uncertain: threads.iter().any(is_open),
            is_probing: is_java && PROBED.contains(&used),
        })
    }
}
