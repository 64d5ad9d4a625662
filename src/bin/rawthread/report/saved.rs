//! A report as a file has it, before we know whether `explain` or `trace` wrote it.

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::{Crash, Explanation, Failure, Refusal, Report, Text, Thread, Trace};
use crate::event::Tid;
use crate::machine::Machine;

#[derive(Deserialize)]
#[serde(expecting = "an object")]
pub struct Saved {
    threads: Vec<Thread>,
    #[serde(default)]
    failures: Vec<Failure>,

    machine: Option<Machine>,
    #[serde(default)]
    refused: Vec<Refusal>,

    #[serde(default)]
    command: Vec<String>,
    attached: Option<Tid>,
    exit_code: Option<i32>,
    signal: Option<i32>,
    duration_ns: Option<u64>,
    #[serde(default)]
    warnings: Vec<Text>,
    crash: Option<Crash>,
}

impl Saved {
    pub fn into_report(self) -> Result<Report> {
        let Self { threads, failures, machine, refused, command, attached, .. } = self;
        let Self { exit_code, signal, duration_ns, warnings, crash, .. } = self;
        Ok(match machine {
            _ if !command.is_empty() => Report::Trace(Trace {
                command,
                attached,
                exit_code,
                signal,
                duration_ns,
                warnings,
                crash,
                failures,
                threads,
            }),
            Some(machine) => {
                let is_whole = |thread: &Thread| thread.kind.is_some() && thread.spawn.is_some();
                ensure!(threads.iter().all(is_whole), "a thread lacks its `kind` or `spawn`");
                Report::Explanation(Explanation { machine, refused, failures, threads })
            }
            None => bail!("it has neither a `command` nor a `machine`"),
        })
    }
}
