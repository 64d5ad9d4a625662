//! What became of a thread.

use serde::{Deserialize, Serialize};

use crate::event::Call;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Joined,
    Detached,
    /// It ended, and was neither joined nor detached by the end of its process.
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
