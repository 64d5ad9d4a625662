//! What became of a thread.

use serde::{Deserialize, Serialize};

use super::control_block::{Afterlife, ControlBlock, Libc};
use crate::event::{Call, Memory, Tid, Tracee};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Joined,
    Detached,
    /// It ended, and was neither joined nor detached.
    Leaked,
    /// It had not ended when its process or the trace did.
    Running,
}

impl Fate {
    pub fn name(self) -> &'static str {
        match self {
            Self::Joined => "joined",
            Self::Detached => "detached",
            Self::Leaked => "leaked",
            Self::Running => "running",
        }
    }

    /// Of the thread `tid`, which has ended, as its control block shows it now. The outer `None` says
    /// that the control block cannot be read.
    pub(super) fn so_far(
        control_block: &ControlBlock,
        tid: Tid,
        memory: &impl Memory,
    ) -> Option<Option<Self>> {
        Some(match control_block.afterlife(tid, memory)? {
            Afterlife::Kept => Some(Self::Leaked),
            Afterlife::Joined => Some(Self::Joined),
            Afterlife::Detached => Some(Self::Detached),
            Afterlife::Reused if control_block.is_supplied => Some(Self::Joined),
            Afterlife::Reused | Afterlife::Unknown => None,
        })
    }

    /// Of a thread that had ended undetached, and whose control block `caller` is about to reuse or
    /// unmap. It has been joined since, or detached.
    pub(super) fn on_release(control_block: &ControlBlock, caller: &mut Tracee) -> Self {
        let is_joined = match control_block.libc {
            Libc::Musl => !is_detaching(caller),
            // A program knows only from a join that it may reuse its own stack.
            Libc::Glibc => control_block.is_supplied || control_block.is_marked_joined(caller),
            // A detach that comes this late is done by joining, and leaves no sign of its own.
            Libc::GlibcWithJoinState => true,
        };
        if is_joined { Self::Joined } else { Self::Detached }
    }

    /// Of a thread that has ended. `read` is what its control block said, and `late` holds the waits
    /// for it: a joiner that has been woken may not have got to say so in the control block.
    pub(super) fn in_the_end(read: Option<Self>, late: &[Call]) -> Option<Self> {
        let last_wait = late.iter().rfind(|call| call.futex().is_some());
        let was_awaited =
            last_wait.is_some_and(|wait| wait.errno().is_none_or(|it| it == libc::EAGAIN));
        match read {
            None | Some(Self::Leaked) if was_awaited => Some(Self::Joined),
            read => read,
        }
    }
}

/// musl, too, detaches a thread that has ended by joining it. But it unmaps the stack right then.
fn is_detaching(thread: &mut Tracee) -> bool {
    let Some(registers) = thread.registers() else { return false };
    let callees = thread.inspect.recent_callees(thread.task, &registers);
    let mut names = callees.into_iter().filter_map(|code| thread.inspect.symbol(code));
    names.any(|name| matches!(name.trim_start_matches('_'), "pthread_detach" | "thrd_detach"))
}
