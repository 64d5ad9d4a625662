//! Why a thread could not be made.

use std::fmt;

use crate::host::Refusal;
use crate::raw::{self, Errno, Step};

/// The step that failed, and what is known without looking further.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) step: Step,
    /// `None` unless the kernel is what refused.
    pub(crate) errno: Option<Errno>,
    pub(crate) detail: Option<String>,
    /// How much memory the step asked for, if that is known.
    pub(crate) bytes: Option<usize>,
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

    fn at(step: Step) -> Self {
        Self { step, errno: None, detail: None, bytes: None }
    }
}

impl From<raw::Error> for Failure {
    fn from(error: raw::Error) -> Self {
        Self { errno: Some(error.errno), ..Self::at(error.step) }
    }
}

impl From<Refusal> for Failure {
    fn from(Refusal(why): Refusal) -> Self {
        Self::at(Step::CheckLibc).because(why)
    }
}
