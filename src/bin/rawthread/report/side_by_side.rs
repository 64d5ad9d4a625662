//! One thread from each of two machines, and how the two differ.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::inside::Recorded;
use super::thread::{PartReport, ThreadReport};
use crate::event;
use crate::machine::Machine;
use crate::model::inside::{Holding, align};
use crate::model::{Lane, StepKind};
use crate::units::{rough_size, size, thousands};

#[derive(Serialize)]
pub struct SideBySide {
    pub sides: [Side; 2],
    pub aspects: Vec<Aspect>,
    /// The indices of like steps in the two threads: the creator's, and then the child's.
    pub pairs: Vec<[Option<usize>; 2]>,
    pub threads: [ThreadReport; 2],
}

#[derive(Serialize, Deserialize)]
pub struct Side {
    pub name: String,
    pub machine: Machine,
    pub recorded: Option<Recorded>,
}

#[derive(Serialize)]
pub struct Aspect {
    pub about: &'static str,
    /// The lines that each side says. It has none if that is not known.
    pub sides: [Vec<String>; 2],
    /// `None` unless both are known.
    pub differs: Option<bool>,
}

type Reading = fn(&ThreadReport, &Machine) -> Option<Vec<String>>;

/// What the processor and the libc decide comes first.
const ASPECTS: &[(&str, Reading)] = &[
    ("the call", |thread, _| one(&thread.clone_call()?.name)),
    ("its arguments", |thread, _| {
        Some(lines(&thread.inside.as_ref()?.convention.as_ref()?.arguments))
    }),
    ("first instruction", |thread, _| {
        Some(lines(&thread.inside.as_ref()?.convention.as_ref()?.registers))
    }),
    ("TLS", |thread, _| {
        let is_below = part(thread, event::Part::Tls)?.start < thread.thread_pointer?;
        one(if is_below { "below the thread pointer" } else { "above the thread pointer" })
    }),
    ("guard", |thread, _| one(size(thread.guard_size?))),
    ("guard made by", |thread, _| {
        let step = thread.steps.iter().find(|step| step.kind() == Some(StepKind::GuardStack))?;
        one(&step.calls.iter().rfind(|call| call.succeeded())?.name)
    }),
    ("page size", |_, machine| one(size(machine.page_size))),
    ("stack", |thread, _| one(size(thread.stack_size?))),
    ("control block, padded", |thread, _| one(size(part(thread, event::Part::ControlBlock)?.size))),
    ("flags", |thread, _| one(thread.flags.join("|"))),
    ("system calls", |thread, _| {
        let steps = thread.steps.iter().filter(|step| step.kind() != Some(StepKind::Run));
        one(steps.map(|step| step.calls.len()).sum::<usize>())
    }),
    ("instructions", |thread, _| {
        let counts =
            thread.steps.iter().filter_map(|step| Some(step.inside.as_ref()?.instructions));
        one(thousands(counts.reduce(u64::saturating_add)?))
    }),
    ("idle, in memory", |thread, _| {
        let whole = thread.inside.as_ref().filter(|it| it.kernel_from.is_none())?;
        let costs =
            Some(&whole.idle.as_ref()?.memory).filter(|all| all.iter().any(|it| it.from_events))?;
        one(rough_size(costs.iter().map(|it| it.bytes).fold(0, u64::saturating_add)))
    }),
];

fn one(value: impl ToString) -> Option<Vec<String>> {
    Some(vec![value.to_string()])
}

fn lines(holdings: &[Holding]) -> Vec<String> {
    holdings.iter().map(|it| format!("{}: {}", it.register, it.holds)).collect()
}

fn part(thread: &ThreadReport, part: event::Part) -> Option<&PartReport> {
    thread.memory.iter().find(|it| *it.name == *part.name())
}

impl SideBySide {
    pub fn new(sides: [Side; 2], threads: [ThreadReport; 2]) -> Result<Self> {
        /// Pairing takes time and memory by the square of this. A real thread has about 30.
        const MOST_STEPS: usize = 1000;
        if threads.iter().any(|thread| thread.steps.len() > MOST_STEPS) {
            bail!("a thread has more than {MOST_STEPS} steps");
        }
        let aspect = |&(about, read): &(_, Reading)| {
            let [left, right] = [0, 1].map(|it| read(&threads[it], &sides[it].machine));
            let differs = left.as_ref().zip(right.as_ref()).map(|(left, right)| left != right);
            let is_known = left.is_some() || right.is_some();
            is_known.then(|| Aspect {
                about,
                differs,
                sides: [left, right].map(Option::unwrap_or_default),
            })
        };
        let pairs_in = |lane| {
            let [(left_places, left), (right_places, right)] = threads.each_ref().map(|thread| {
                let steps = thread.steps.iter().enumerate().filter(|(_, step)| step.lane == lane);
                steps.map(|(place, step)| (place, &step.name)).collect::<(Vec<_>, Vec<_>)>()
            });
            let pairs = align(&left, &right).into_iter();
            pairs.map(move |(l, r)| [l.map(|it| left_places[it]), r.map(|it| right_places[it])])
        };
        let pairs = [Lane::Creator, Lane::Child].into_iter().flat_map(pairs_in).collect();
        Ok(Self { aspects: ASPECTS.iter().filter_map(aspect).collect(), pairs, sides, threads })
    }
}
