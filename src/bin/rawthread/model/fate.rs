//! What became of a thread.

use serde::{Deserialize, Serialize};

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
}
