//! Cycles of threads in which each waits for the next, with no timeout.

use std::collections::HashMap;

use super::{ThreadReport, Trace};

/// Each cycle is in the order of the waits, and begins with its lowest tid.
pub fn deadlocks(trace: &Trace) -> Vec<Vec<&ThreadReport>> {
    let is_stuck = |it: &&ThreadReport| it.wait.as_ref().is_some_and(|wait| !wait.has_timeout);
    let stuck = || trace.living().filter(is_stuck);
    let mut unvisited: HashMap<_, _> = stuck().map(|it| ((it.pid, it.tid), it)).collect();
    let mut cycles = Vec::new();
    for start in stuck() {
        let (mut path, mut next) = (Vec::<&ThreadReport>::new(), Some(start.tid));
        while let Some(thread) = next.and_then(|tid| unvisited.remove(&(start.pid, tid))) {
            path.push(thread);
            next = thread.waits_for;
        }
        // Those before it only wait for the cycle.
        if let Some(entry) = path.iter().position(|thread| Some(thread.tid) == next) {
            let mut cycle = path.split_off(entry);
            let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index].tid).unwrap_or(0);
            cycle.rotate_left(lowest);
            cycles.push(cycle);
        }
    }
    cycles
}
