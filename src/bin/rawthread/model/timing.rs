//! When each step began, and how long it took.

use std::time::Duration;

use super::record::Record;
use super::{Lane, LifeStep, StepKind};

/// A step takes as long as its calls. One that makes none fills the time between its neighbours.
/// The thread was last seen at `end`.
pub fn time_steps(steps: &mut [LifeStep], record: &Record, end: Duration) {
    for step in steps.iter_mut().filter(|step| !step.calls.is_empty()) {
        step.began = Some(step.calls[0].at);
        step.took = step.calls.iter().filter_map(|call| call.took).reduce(|a, b| a + b);
    }
    for index in 0..steps.len() {
        let (earlier, [step, later @ ..]) = steps.split_at_mut(index) else { continue };
        let last_end = |lane| earlier.iter().rev().filter(|it| it.lane == lane).find_map(returned);
        let next_start = later.iter().filter(|it| it.lane == step.lane).find_map(|it| it.began);
        let (from, to) = match step.kind {
            StepKind::Run => {
                // A thread may take a step, such as naming itself, in the middle of its work.
                let ready = last_end(Lane::Child).unwrap_or(record.began);
                (Some(ready.min(record.at_work.unwrap_or(ready))), next_start.or(Some(end)))
            }
            StepKind::BuildControlBlock if step.calls.is_empty() => {
                (last_end(Lane::Creator), next_start)
            }
            StepKind::ClearTidWord => (
                record.ended,
                earlier.iter().rfind(|it| it.kind == StepKind::Join).and_then(returned),
            ),
            _ => continue,
        };
        step.began = from;
        step.took = from.zip(to).and_then(|(from, to)| to.checked_sub(from));
    }
}

/// When the step's last call returned.
fn returned(step: &LifeStep) -> Option<Duration> {
    let call = step.calls.last()?;
    Some(call.at + call.took?)
}
