//! Holds a trace to its rules, and writes its report.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use crate::commands::output::Output;
use crate::report::{Report, Rules, Trace};
use crate::terminal::{BAD, hanging, paint};

const RULE_BROKEN: u8 = 3;

pub struct Verdict<'a> {
    pub rules: &'a Rules,
    pub output: Output,
    /// Whether the report goes elsewhere than to standard error, where a failed job's log is.
    pub is_repeated: bool,
}

impl Verdict<'_> {
    /// Returns our exit status, for the case that the command has not failed.
    pub fn give(self, mut trace: Trace) -> Result<ExitCode> {
        let broken = self.rules.broken_in(&trace);
        trace.broken_rules.clone_from(&broken);
        self.output.write(&Report::Trace(trace))?;
        for rule in broken.iter().filter(|_| self.is_repeated) {
            let _ = writeln!(
                anstream::stderr(),
                "{}",
                hanging(&paint(BAD.bold(), "failed: "), 8, rule)
            );
        }
        Ok(if broken.is_empty() { ExitCode::SUCCESS } else { RULE_BROKEN.into() })
    }
}
