//! Why a thread could not be made.

use std::fmt;

use super::limits;
use crate::host::LibcRefusal;
use crate::inspect::limits::Limit;
use crate::raw::{self, Errno, Step};

/// The step that failed, and what is known without looking further.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) step: Step,
    /// `None` unless the kernel is what refused.
    pub(crate) errno: Option<Errno>,
    detail: Option<String>,
    /// How much memory the step asked for, if that is known.
    bytes: Option<usize>,
}

impl Failure {
    pub(crate) fn bad_option(option: &str, why: impl fmt::Display) -> Self {
        Self::at(Step::CheckOptions).because(format!("{option}: {why}"))
    }

    pub(crate) fn because(self, detail: String) -> Self {
        Self { detail: Some(detail), ..self }
    }

    pub(crate) fn needing(self, bytes: usize) -> Self {
        Self { bytes: Some(bytes), ..self }
    }

    /// More for a message. A failed mapping is worded only here, since the heap may be full too.
    pub(crate) fn detail(&self) -> Option<String> {
        let mapped = self.bytes.filter(|_| self.step != Step::LockStack);
        self.detail.clone().or(mapped.map(|bytes| format!("for {bytes} bytes of stack and zones")))
    }

    /// The limit that can cause this failure, and has no room now.
    pub(crate) fn likely_limit(&self) -> Option<Limit> {
        // A step that does not say how much it needed is one that calls malloc, which grows by 1 MiB.
        limits::likely(self.step.failed(self.errno?), self.bytes.unwrap_or(1 << 20) as u64)
    }

    fn at(step: Step) -> Self {
        Self { step, errno: None, detail: None, bytes: None }
    }
}

impl From<raw::Error> for Failure {
    fn from(error: raw::Error) -> Self {
        Self {
            errno: Some(error.errno),
            detail: error.rule.map(str::to_owned),
            ..Self::at(error.step)
        }
    }
}

impl From<LibcRefusal> for Failure {
    fn from(LibcRefusal(why): LibcRefusal) -> Self {
        Self::at(Step::CheckLibc).because(why)
    }
}
