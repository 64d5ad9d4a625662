//! All that is kept of one thread while it is traced, before its calls are told apart.

use std::collections::VecDeque;
use std::time::Duration;

use super::control_block::{ControlBlock, Libc};
use super::depth::Depth;
use super::first_instruction::{FirstInstruction, tls_blocks};
use super::space::AddressSpace;
use super::{Fate, Maker, MemoryMap, Origin, Part};
use crate::event::{Call, CloneFlags, CloneRequest, MaskChange, Op, Span, Task, Tid, Tracee};

/// Which calls a thread's steps account for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// Those that are recognised, in any program.
    Recognised,
    /// All between two boundary calls, in a program that does nothing else there.
    Everything,
}

/// What is read as a creator enters `clone`, before the child can change it.
#[derive(Debug, Default)]
pub struct Launch {
    pub control_block: Option<ControlBlock>,
    pub origin: Origin,
    pub creator_thread_pointer: u64,
}

#[derive(Debug, Default)]
pub struct Record {
    pub tid: Tid,
    pub pid: Tid,
    pub name: Option<String>,
    pub origin: Origin,
    pub control_block: Option<ControlBlock>,
    pub creator_thread_pointer: u64,
    pub first_instruction: Option<FirstInstruction>,
    pub map: MemoryMap,
    /// Pages above the stack, in the same mapping, that fault.
    pub closed_above: Vec<Span>,
    /// Whether an earlier thread had the same stack.
    pub reuses_stack: bool,
    pub depth: Depth,
    /// The value of `call_count` when the depth was last measured.
    pub measured_at: Option<u64>,

    /// When it was cloned, or found.
    pub began: Duration,
    pub ended: Option<Duration>,
    /// Whether it ended by its own `exit`, and not with its process.
    pub has_exited: bool,
    /// As far as its control block has told.
    pub fate: Option<Fate>,
    /// Whether its creation failed after the clone.
    pub is_stillborn: bool,
    pub is_announced: bool,

    /// The creator's calls up to the clone.
    pub before: Vec<Call>,
    /// `None` for a thread that is older than the trace.
    pub clone: Option<Call>,
    /// The creator's next calls.
    pub after: Vec<Call>,
    /// Anyone's waits for the thread's end, and the stack's unmapping.
    pub late: Vec<Call>,
    /// The thread's own first calls, and its last ones.
    pub first: Vec<Call>,
    pub last: VecDeque<Call>,
    /// How many calls the thread made in all.
    pub call_count: u64,
    /// When it first made a call that is no part of any thread's start.
    pub at_work: Option<Duration>,
}

impl Launch {
    pub fn read(request: &CloneRequest, space: &AddressSpace, creator: &mut Tracee) -> Self {
        let control_block = ControlBlock::of_new(request, creator);
        Self {
            origin: Origin::of_new(request, control_block.as_ref(), space, creator),
            creator_thread_pointer: creator.registers().unwrap_or_default().thread_pointer,
            control_block,
        }
    }
}

impl Record {
    /// Of the thread `task`, which the call `clone` has just made.
    pub fn cloned(task: Task, clone: Call, launch: Launch, space: &AddressSpace) -> Self {
        let Launch { control_block, origin, creator_thread_pointer } = launch;
        let mut record =
            Self { tid: task.tid, pid: task.pid, creator_thread_pointer, ..Self::default() };
        if let Op::Clone(request) = &clone.op {
            record.map = MemoryMap::new(request, control_block.as_ref(), space);
            record.map.has_zones = origin.maker == Some(Maker::Rawthread);
            let above = record.map.stack_mapping.as_ref().map(|it| request.stack_top..it.end);
            record.closed_above = above.map(|above| space.closed(&above)).unwrap_or_default();
        }
        Self { clone: Some(clone), control_block, origin, ..record }
    }

    /// Of a thread that is older than the trace.
    pub fn found(at: Duration, thread: &mut Tracee) -> Self {
        let (Task { pid, tid }, registers) = (thread.task, thread.registers().unwrap_or_default());
        let pointer = registers.thread_pointer;
        let control_block = ControlBlock::of_running(tid, pointer, registers.stack_pointer, thread);
        let map = control_block.as_ref().map(|control_block| {
            let blocks = tls_blocks(control_block.libc, pointer, thread).unwrap_or_default();
            MemoryMap::of_running(control_block, &blocks)
        });
        Self {
            tid,
            pid,
            name: thread.name(),
            origin: Origin::of_running(control_block.as_ref(), &registers, thread),
            control_block,
            map: map.unwrap_or_default(),
            began: at,
            at_work: Some(at),
            is_announced: true,
            ..Self::default()
        }
    }

    /// The thread is about to run its first instruction.
    pub fn see_birth(&mut self, space: &AddressSpace, thread: &mut Tracee) {
        let Some(request) = self.request().cloned() else { return };
        let (libc, creator) = (self.libc(), self.creator_thread_pointer);
        self.first_instruction = FirstInstruction::read(thread, libc, creator, request.tid_word());
        if let Some(first) = self.first_instruction.as_ref().filter(|_| self.has_control_block()) {
            self.map.find_thread_locals(&request, first, space);
        }
        if let Some(stack) = self.map.find(Part::Stack) {
            let is_cached = self.origin.maker.is_some() && !self.has_supplied_stack();
            self.depth = Depth::at_birth(stack, is_cached, self.reuses_stack, thread);
        }
    }

    /// Measures the stack, unless the thread has done nothing since that was last done.
    pub fn measure(&mut self, thread: &mut Tracee) {
        let is_fresh = self.measured_at.replace(self.call_count + 1) == Some(self.call_count);
        if let Some(stack) = self.map.find(Part::Stack).filter(|_| !is_fresh) {
            self.depth.measure(stack, thread);
        }
    }

    pub fn request(&self) -> Option<&CloneRequest> {
        if let Op::Clone(request) = &self.clone.as_ref()?.op { Some(request) } else { None }
    }

    pub fn libc(&self) -> Option<Libc> {
        self.control_block.as_ref().map(|control_block| control_block.libc)
    }

    /// Go, too, sets a thread pointer, but to two words of its own.
    pub fn has_control_block(&self) -> bool {
        let has_pointer =
            |it: &CloneRequest| it.flags.contains(CloneFlags::CLONE_SETTLS) && it.tls != 0;
        (self.control_block.is_some() || self.origin.maker == Some(Maker::Rawthread))
            && self.request().is_some_and(has_pointer)
    }

    pub fn has_supplied_stack(&self) -> bool {
        self.origin.is_pthread() && self.control_block.as_ref().is_some_and(|it| it.is_supplied)
    }

    /// When the thread's runtime was through with it, and let signals in.
    pub fn unblocked_at(&self) -> Option<Duration> {
        let unblocks = |call: &&Call| matches!(call.op, Op::Mask(MaskChange::SIG_SETMASK, _));
        self.first.iter().find(unblocks).map(|call| call.at)
    }

    /// Until when a call that schedules the thread is part of its creation. `None` if one still is.
    ///
    /// A libc makes those calls before it restores the creator's signals, and rawthread while the
    /// child waits at the gate.
    pub fn set_up_at(&self) -> Option<Duration> {
        match self.origin.maker {
            _ if self.clone.is_none() => Some(self.began),
            Some(Maker::Rawthread) => self.unblocked_at(),
            Some(Maker::Glibc | Maker::Musl) => {
                self.after.iter().find(|call| matches!(call.op, Op::Mask(..))).map(|call| call.at)
            }
            _ => Some(self.began),
        }
    }

    /// Whether a wait for it has ended with its end.
    pub fn is_joined(&self) -> bool {
        Fate::in_the_end(None, &self.late).is_some()
    }

    pub fn is_being_set_up(&self) -> bool {
        !self.is_stillborn && self.set_up_at().is_none()
    }
}
