//! All that is kept of one thread while it is traced, before its calls are told apart.

use std::collections::VecDeque;
use std::time::Duration;

use super::Fate;
use super::cpu::Cpu;
use crate::event::{
    Birth, Call, CloneFlags, CloneRequest, FirstInstruction, Futex, Libc, Maker, MaskChange,
    MemoryMap, Op, Origin, Position, Serial, Span, StackUse, Task, Tid,
};

/// Which calls a thread's steps account for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// Those that are recognised, in any program.
    Recognised,
    /// All between two boundary calls, in a program that does nothing else there.
    Everything,
}

#[derive(Debug, Default)]
pub struct Record {
    pub tid: Tid,
    pub pid: Tid,
    /// `None` for a thread that is older than the trace.
    pub creator: Option<Tid>,
    pub name: Option<String>,
    pub origin: Origin,
    pub libc: Option<Libc>,
    pub first_instruction: Option<FirstInstruction>,
    pub map: MemoryMap,
    /// Pages above the stack, in the same mapping, that fault.
    pub closed_above: Vec<Span>,
    pub has_supplied_stack: bool,
    /// Whether an earlier thread had the same stack.
    pub reuses_stack: bool,
    pub stack_used: Option<StackUse>,
    pub has_overflowed: bool,
    pub is_hotspot: bool,
    /// The first of the threads that its creator made in one go with it.
    pub burst: Option<Serial>,
    pub cpu: Cpu,
    pub position: Option<Box<Position>>,
    pub waits_for: Option<Tid>,

    /// When it was cloned, or found.
    pub began: Duration,
    pub ended: Option<Duration>,
    /// Whether it ended by its own `exit`, and not with its process.
    pub has_exited: bool,
    /// As far as its control block has told.
    pub fate: Option<Fate>,
    /// Whether it had not been joined when the trace ended, and its process ran on.
    pub is_unjoined: bool,
    /// Whether it was joined or detached, and nothing shows which.
    pub is_released: bool,
    /// Whether its creation failed after the clone.
    pub is_stillborn: bool,
    pub is_announced: bool,

    /// Whether the creator's calls up to the clone were not followed.
    pub lacks_beginning: bool,
    /// Whether some of its own were not.
    pub was_unwatched: bool,
    /// The creator's calls up to the clone.
    pub before: Vec<Call>,
    /// `None` for a thread that is older than the trace, or in a process that cannot be read.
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

impl Record {
    /// Of a thread that began, or was found, `at` that time.
    pub fn new(at: Duration, birth: Birth, creator: Option<Tid>) -> Self {
        Self {
            tid: birth.task.tid,
            pid: birth.task.pid,
            creator,
            name: birth.name,
            origin: birth.origin,
            libc: birth.libc,
            map: birth.map,
            closed_above: birth.closed_above,
            has_supplied_stack: birth.has_supplied_stack,
            reuses_stack: birth.reuses_stack,
            cpu: creator.map(|_| Cpu::unused(at)).unwrap_or_default(),
            began: at,
            at_work: birth.clone.is_none().then_some(at),
            lacks_beginning: birth.clone.is_some() && !birth.is_watched,
            clone: birth.clone,
            ..Self::default()
        }
    }

    pub fn task(&self) -> Task {
        Task { pid: self.pid, tid: self.tid }
    }

    pub fn is_main(&self) -> bool {
        self.tid == self.pid
    }

    pub fn request(&self) -> Option<&CloneRequest> {
        if let Op::Clone(request) = &self.clone.as_ref()?.op { Some(request) } else { None }
    }

    /// Go, too, sets a thread pointer, but to two words of its own.
    pub fn has_control_block(&self) -> bool {
        let has_pointer =
            |it: &CloneRequest| it.flags.contains(CloneFlags::CLONE_SETTLS) && it.tls != 0;
        (self.libc.is_some() || self.origin.maker == Some(Maker::Rawthread))
            && self.request().is_some_and(has_pointer)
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

    /// The last wait for it, if that has ended with its end.
    pub fn ending_wait(&self) -> Option<Futex> {
        let wait = self.late.iter().rfind(|call| call.futex().is_some())?;
        wait.futex().filter(|_| wait.errno().is_none_or(|it| it == libc::EAGAIN))
    }

    /// Of a thread that has ended. A joiner that has been woken may not have got to say so in the
    /// control block.
    pub fn last_fate(&self) -> Option<Fate> {
        let is_join = |wait: Futex| !(self.is_released && wait.may_be_detach());
        match self.fate {
            None | Some(Fate::Leaked) if self.ending_wait().is_some_and(is_join) => {
                Some(Fate::Joined)
            }
            read => read,
        }
    }

    pub fn is_being_set_up(&self) -> bool {
        !self.is_stillborn && self.set_up_at().is_none()
    }
}
