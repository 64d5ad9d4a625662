//! A thread, as its origin, its steps, its memory and its fate.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cpu::Cpu;
use super::{Fate, FirstInstruction, MemoryMap, Origin, StepKind};
use crate::event::{Call, CloneRequest, Position, Serial, StackUse, Tid};

/// A thread that was created while we watched, or that we found when we attached.
#[derive(Debug)]
pub struct Life {
    pub tid: Tid,
    pub pid: Tid,
    /// `None`, like the request, for a thread that we found.
    pub creator: Option<Tid>,
    pub request: Option<CloneRequest>,
    pub name: Option<String>,
    pub origin: Origin,
    pub first_instruction: Option<FirstInstruction>,
    pub map: MemoryMap,
    pub is_hotspot: bool,
    /// Whether its control block is musl's, whoever built it.
    pub is_on_musl: bool,
    /// When it was cloned, or found.
    pub began: Duration,
    /// `None` if it outlived the trace.
    pub ended: Option<Duration>,
    pub fate: Option<Fate>,
    /// Whether it has ended and holds its stack, in a process that may yet join it.
    pub is_unjoined: bool,
    /// Whether it was joined or detached, and nothing shows which.
    pub is_released: bool,
    pub stack_used: Option<StackUse>,
    pub guard_size: Option<u64>,
    /// Whether all of its calls were followed, and those that made it.
    pub is_watched: bool,
    /// Threads that were made in one go have the same.
    pub burst: Option<Serial>,
    pub cpu: Cpu,
    /// Where it was at the end, if it was alive.
    pub position: Option<Box<Position>>,
    pub waits_for: Option<Tid>,
    /// In the order they began.
    pub steps: Vec<LifeStep>,
}

/// Calls of one thread that have one purpose. Some steps need none.
#[derive(Debug)]
pub struct LifeStep {
    pub kind: StepKind,
    pub lane: Lane,
    pub calls: Vec<Call>,
    /// Calls that were counted, not kept.
    pub omitted: u64,
    pub began: Option<Duration>,
    pub took: Option<Duration>,
}

/// Who takes a step. Whoever joins a thread or frees its stack counts as its creator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lane {
    Creator,
    Child,
}

impl Lane {
    pub fn name(self) -> &'static str {
        match self {
            Self::Creator => "creator",
            Self::Child => "child",
        }
    }
}
