//! A report as a file has it: under a label that says its format and version.
//!
//! A file is read in one pass, and an editor may have put its fields in any order. So [`Saved`] has
//! the fields of every format, and becomes a [`Report`] once all are in.

use anyhow::{Context, Result, bail, ensure};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::deadlocks::deadlocks;
use super::groups::{Group, groups};
use super::{
    CrashReport, Explanation, FailureReport, Held, Recorded, RefusedKind, Report, Side, SideBySide,
    Text, ThreadReport, Trace,
};
use crate::event::Tid;
use crate::machine::Machine;
use crate::terminal::harmless;

/// It goes up when a release would misread what the next one writes, not for each new field.
const VERSION: u64 = 2;
const TRACE: &str = "rawthread-trace";
const SNAPSHOT: &str = "rawthread-snapshot";
const SIDE_BY_SIDE: &str = "rawthread-compare";
const EXPLANATION: &str = "rawthread-explain";

/// How the parser's error begins, for a version above [`VERSION`].
pub const TOO_NEW: &str = "it takes a newer rawthread";

impl Report {
    /// What to write to a file.
    pub fn labelled(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Labelled<'a> {
            format: &'static str,
            version: u64,
            /// These two follow from the threads, so they are not read back.
            #[serde(skip_serializing_if = "Option::is_none")]
            deadlocks: Option<Vec<Vec<Tid>>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            groups: Option<Vec<Group<'a>>>,
            #[serde(flatten)]
            report: &'a Report,
        }
        let format = match self {
            Self::Explanation(_) => EXPLANATION,
            Self::SideBySide(_) => SIDE_BY_SIDE,
            Self::Trace(trace) if trace.is_snapshot => SNAPSHOT,
            Self::Trace(_) => TRACE,
        };
        let trace = if let Self::Trace(trace) = self { Some(trace) } else { None };
        let tids = |cycle: Vec<&ThreadReport>| cycle.iter().map(|thread| thread.tid).collect();
        let deadlocks = trace.map(|trace| deadlocks(trace).into_iter().map(tids).collect());
        Labelled { format, version: VERSION, deadlocks, groups: trace.map(groups), report: self }
    }
}

/// Stops the parser at once: the rest of a newer file may have any shape.
fn refuse_newer<'a, D: Deserializer<'a>>(field: D) -> Result<(), D::Error> {
    match u64::deserialize(field)? {
        ..=VERSION => Ok(()),
        newer => Err(D::Error::custom(format_args!(
            "{TOO_NEW}: this one reads reports up to version {VERSION}, and found version {newer}"
        ))),
    }
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
pub struct Saved {
    /// Version 1 has neither this nor a `version`.
    format: Option<String>,
    #[serde(default, rename = "version", deserialize_with = "refuse_newer")]
    _version: (),

    threads: Vec<ThreadReport>,
    #[serde(default)]
    main_threads: Vec<ThreadReport>,
    #[serde(default)]
    failures: Vec<FailureReport>,

    machine: Option<Machine>,
    #[serde(default)]
    refused: Vec<RefusedKind>,
    #[serde(default)]
    notes: Vec<String>,
    recorded: Option<Recorded>,

    sides: Option<[Side; 2]>,

    #[serde(default)]
    command: Vec<String>,
    attached: Option<Tid>,
    exit_code: Option<i32>,
    signal: Option<i32>,
    duration_ns: Option<u64>,
    #[serde(default)]
    cut_short: bool,
    held: Option<Held>,
    cpus: Option<usize>,
    #[serde(default)]
    broken_rules: Vec<Text>,
    #[serde(default)]
    warnings: Vec<Text>,
    crash: Option<CrashReport>,
}

impl Saved {
    pub fn into_report(self) -> Result<Report> {
        let unlabelled = if self.command.is_empty() { EXPLANATION } else { TRACE };
        match self.format.as_deref().unwrap_or(unlabelled) {
            TRACE | SNAPSHOT => self.into_trace().map(Report::Trace),
            EXPLANATION => self.into_explanation().map(Report::Explanation),
            SIDE_BY_SIDE => self.into_side_by_side().map(|it| Report::SideBySide(it.into())),
            other => bail!("its `format` is \"{:.40}\"", harmless(other)),
        }
    }

    fn into_trace(self) -> Result<Trace> {
        ensure!(!self.command.is_empty(), "it has no `command`");
        Ok(Trace {
            command: self.command,
            attached: self.attached,
            exit_code: self.exit_code,
            signal: self.signal,
            duration_ns: self.duration_ns,
            is_snapshot: self.format.as_deref() == Some(SNAPSHOT),
            cut_short: self.cut_short,
            held: self.held,
            cpus: self.cpus,
            broken_rules: self.broken_rules,
            warnings: self.warnings,
            crash: self.crash,
            main_threads: self.main_threads,
            failures: self.failures,
            threads: self.threads,
        })
    }

    fn into_side_by_side(self) -> Result<SideBySide> {
        let threads = self.threads.try_into().ok().context("it has not exactly two `threads`")?;
        SideBySide::new(self.sides.context("it has no `sides`")?, threads)
    }

    fn into_explanation(self) -> Result<Explanation> {
        let machine = self.machine.context("it has no `machine`")?;
        let is_whole = |thread: &ThreadReport| thread.kind.is_some() && thread.spawn.is_some();
        ensure!(self.threads.iter().all(is_whole), "a thread lacks its `kind` or `spawn`");
        Ok(Explanation {
            machine,
            recorded: self.recorded,
            notes: self.notes,
            refused: self.refused,
            failures: self.failures,
            threads: self.threads,
        })
    }
}
