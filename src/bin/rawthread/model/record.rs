//! The calls that may belong to one thread's making, before they are told apart.

use std::collections::VecDeque;
use std::time::Duration;

use super::MemoryMap;
use crate::event::{Call, CloneRequest, FirstInstruction, Span, Tid};

/// Which calls a thread's steps account for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// Those that are recognised, in any program.
    Recognised,
    /// All between two boundary calls, in a program that does nothing else there.
    Everything,
}

#[derive(Debug)]
pub struct Record {
    pub tid: Tid,
    pub pid: Tid,
    pub name: Option<String>,
    pub request: CloneRequest,
    pub first_instruction: Option<FirstInstruction>,
    pub map: MemoryMap,
    /// Pages above the stack, in the same mapping, that fault.
    pub closed_above: Vec<Span>,
    /// Whether an earlier thread had the same stack.
    pub reuses_stack: bool,
    pub ended: Option<Duration>,

    /// The creator's calls up to the clone.
    pub before: Vec<Call>,
    pub clone: Call,
    /// The creator's next calls.
    pub after: Vec<Call>,
    /// Anyone's waits on the tid word, and the stack's unmapping.
    pub late: Vec<Call>,
    /// The thread's own first calls, and its last ones.
    pub first: Vec<Call>,
    pub last: VecDeque<Call>,
    /// How many calls the thread made in all.
    pub call_count: u64,
    /// When it first made a call that is no part of any thread's start.
    pub at_work: Option<Duration>,
}
