//! A thread, as its steps and its memory.

use std::time::Duration;

use super::memory_map::MemoryMap;
use super::step::StepKind;
use crate::event::{Call, CloneRequest, FirstInstruction, Tid};

/// A thread that was created while we watched.
#[derive(Debug)]
pub struct Thread {
    pub tid: Tid,
    pub pid: Tid,
    pub creator: Tid,
    pub name: Option<String>,
    pub request: CloneRequest,
    pub first_instruction: Option<FirstInstruction>,
    pub map: MemoryMap,
    pub is_hotspot: bool,
    /// `None` if it outlived the trace.
    pub lifetime: Option<Duration>,
    /// In the order they began.
    pub steps: Vec<Step>,
}

/// Calls of one thread that have one purpose. Some steps need none.
#[derive(Debug)]
pub struct Step {
    pub kind: StepKind,
    pub lane: Lane,
    pub calls: Vec<Call>,
    /// Calls that were counted, not kept.
    pub omitted: u64,
}

/// Who takes a step. Whoever joins a thread or frees its stack counts as its creator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Creator,
    Child,
}

impl Thread {
    pub fn has(&self, kind: StepKind) -> bool {
        self.steps.iter().any(|step| step.kind == kind)
    }

    /// The calls that `lane` made for the sake of the thread, which its own work is not.
    pub fn calls(&self, lane: Lane) -> impl Iterator<Item = &Call> {
        let overhead = move |step: &&Step| step.lane == lane && step.kind != StepKind::Run;
        self.steps.iter().filter(overhead).flat_map(|step| &step.calls)
    }
}

impl Lane {
    pub fn name(self) -> &'static str {
        match self {
            Self::Creator => "creator",
            Self::Child => "child",
        }
    }
}
