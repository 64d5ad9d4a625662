//! What an experiment is made of.

use anyhow::Result;

pub struct Experiment {
    pub name: &'static str,
    /// What the thread and its creator do.
    pub setup: &'static str,
    pub trials: &'static [Trial],
}

/// One run, which says what it observed.
pub enum Trial {
    With(&'static str, fn() -> Result<String>),
    Without(&'static str, fn() -> Result<String>),
}
