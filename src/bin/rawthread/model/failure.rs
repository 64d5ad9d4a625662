//! A creation that failed, and at which step.

use std::sync::Arc;
use std::time::Duration;

use super::cause::Cause;
use super::classify::setting;
use super::record::Record;
use super::step::StepKind;
use crate::event::{Call, Frames, Op, RefusedCall, Task, Tid};

#[derive(Clone, Debug)]
pub struct FailedCreation {
    pub creator: Task,
    pub program: Option<Arc<str>>,
    pub step: StepKind,
    pub call: Call,
    pub cause: Option<Cause>,
    pub created_at: Frames,
    /// The thread that had been cloned by then, and was told to exit.
    pub child: Option<Tid>,
    may_be_retried: bool,
}

impl FailedCreation {
    /// The thread of `record` was refused a call, and `child` is the one that it may be setting up.
    pub(super) fn of(
        refusal: RefusedCall,
        record: &Record,
        child: Option<&Record>,
    ) -> Option<Self> {
        let RefusedCall { call, circumstances, frames, may_be_retried } = refusal;
        let (step, child) = match call.op {
            Op::Clone(_) => (StepKind::Clone, None),
            Op::Map { .. } | Op::CreatePthread { .. } => (StepKind::MapStack, None),
            Op::Protect(..) => (StepKind::GuardStack, None),
            _ => (setting(&call, child.filter(|child| child.is_being_set_up())?.tid)?, child),
        };
        let creator = child.and_then(|child| child.creator).unwrap_or(record.tid);
        Some(Self {
            creator: Task { tid: creator, ..record.task() },
            program: record.origin.program.clone(),
            step,
            cause: Cause::of(&call, &circumstances),
            call,
            created_at: child.map_or(frames, |child| child.origin.created_at.clone()),
            child: child.map(|child| child.tid),
            may_be_retried,
        })
    }

    pub fn at(&self) -> Duration {
        self.call.at
    }

    /// Whether `call` asks again for what was refused, after `since` has made room. rawthread does
    /// that, with its cache.
    pub(super) fn is_retried_by<'a>(
        &self,
        call: &Call,
        since: impl Iterator<Item = &'a Call>,
    ) -> bool {
        let length = |call: &Call| match call.op {
            Op::Map { length, .. } => Some(length),
            _ => None,
        };
        let mut since = since.skip_while(|call| call.at <= self.at()).peekable();
        self.may_be_retried
            && length(call).is_some_and(|asked| Some(asked) == length(&self.call))
            && since.peek().is_some()
            && since.all(|call| matches!(call.op, Op::Unmap(_) | Op::Advise(..) | Op::Futex(_)))
    }
}
