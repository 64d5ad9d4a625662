//! `rawthread explain`: traces one thread of each kind, each in a fresh process.

#![allow(unsafe_code)]

pub mod attributes;
mod idle;
mod inside;
mod java;
mod maker;
pub mod subject;

use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};

use self::attributes::Attributes;
use self::inside::Probe;
use self::subject::{Measured, Purpose};
use super::helper;
use super::output::{Output, ReportOptions, Stream};
use crate::capture::{Launched, Pace};
use crate::machine::Machine;
use crate::model::{Keep, Recorder, Recording};
use crate::report::{
    Builder, Explanation, FailureReport, Kind, RefusedKind, Report, Spawn, ThreadReport, ending,
};
use crate::target::Inspector;

#[derive(Args)]
pub struct Options {
    /// Also show the functions that run in each step, the fields that they change, and the kernel's work
    #[arg(long)]
    pub inside: bool,
    #[command(flatten)]
    pub report: ReportOptions,
    #[command(flatten)]
    pub attributes: Attributes,
}

/// What the kinds' runs have in common.
struct Bench<'a> {
    attributes: &'a Attributes,
    inspector: Inspector,
    builder: Builder,
}

pub fn run(only: Option<Kind>, Options { inside, report, attributes }: &Options) -> Result<()> {
    let output = Output::open(report, Stream::Stdout)?;
    output.write(&Report::Explanation(explanation(only, attributes, *inside)?))
}

pub fn explanation(
    only: Option<Kind>,
    attributes: &Attributes,
    inside: bool,
) -> Result<Explanation> {
    if only == Some(Kind::Java) {
        ensure!(attributes.arguments().next().is_none(), "a Java thread takes no attributes here");
        let mut found = java::explanation()?;
        let libc = "For the work inside its pthread_create, see `explain pthread --inside`.";
        found.notes.extend(inside.then(|| libc.to_owned()));
        return Ok(found);
    }
    // Nobody asks where in this program a thread was made, and finding the names takes time.
    let mut bench =
        Bench { attributes, inspector: Inspector::nameless(), builder: Builder::default() };
    let (mut threads, mut failures, mut refused) = (Vec::new(), Vec::new(), Vec::new());
    // That takes longer than all the rest, and is of most use with all kinds as they come.
    let counts_instructions = inside || only.is_none() && attributes.arguments().next().is_none();
    let mut probe = inside.then(Probe::new);
    for kind in only.map_or(vec![Kind::Pthread, Kind::Std, Kind::Rawthread], |kind| vec![kind]) {
        match bench.measure(kind) {
            Ok(measured) => {
                let mut pair = bench.threads(kind, &measured)?;
                let subjects = |purpose| subject(kind, purpose, attributes);
                if counts_instructions {
                    pair[1].instructions = inside::count_instructions(&subjects).ok();
                }
                if let Some(probe) = &mut probe {
                    probe.look(&mut pair, &subjects)?;
                }
                threads.extend(pair);
            }
            Err(reason) => {
                failures.extend(bench.failure(kind)?);
                refused.push(RefusedKind { kind, reason: format!("{reason:#}") });
            }
        }
    }
    if let ([], [], [RefusedKind { kind, reason }, ..]) =
        (&threads[..], &failures[..], &refused[..])
    {
        bail!("cannot make a thread with {}: {reason}", kind.title());
    }
    let machine = Machine::this()?;
    let notes = probe.map(|probe| probe.finish(&mut threads)).unwrap_or_default();
    Ok(Explanation { machine, recorded: None, notes, refused, failures, threads })
}

fn subject(kind: Kind, purpose: Purpose, attributes: &Attributes) -> Result<Command> {
    let mut command = helper::command("internal-subject")?;
    let words = [kind.to_possible_value(), purpose.to_possible_value()];
    command.args(words.iter().flatten().map(|word| word.get_name()));
    command.args(attributes.arguments());
    Ok(command)
}

impl Bench<'_> {
    /// What an untraced run finds, or its reason for making no thread.
    fn measure(&self, kind: Kind) -> Result<Measured> {
        let output =
            subject(kind, Purpose::Time, self.attributes)?.output().context(helper::FAILED)?;
        ensure!(
            output.status.success() || output.stderr.is_empty(),
            helper::one_line(&output.stderr)
        );
        ensure!(output.status.success(), "the process {}", ending(output.status));
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    fn threads(&mut self, kind: Kind, measured: &Measured) -> Result<[ThreadReport; 2]> {
        let (status, recording) = self.trace(kind, Stdio::inherit())?;
        ensure!(status.success(), "the traced process {}", ending(status));
        let threads: Vec<_> =
            recording.threads.map(|thread| self.builder.thread(&thread)).collect();
        let Ok([mut first, mut warm]) = <[ThreadReport; 2]>::try_from(threads) else {
            bail!("the traced process did not make exactly two threads");
        };
        (first.spawn, first.untraced_ns) = (Some(Spawn::First), Some(measured.first_ns));
        (warm.spawn, warm.untraced_ns) = (Some(Spawn::Warm), Some(measured.warm_ns));
        warm.untraced_handshake_ns = measured.handshake_ns;
        Ok([first, warm].map(|mut thread| {
            if let Some(red) = measured.red_zone {
                thread.divide_guard(red);
            }
            ThreadReport { kind: Some(kind), ..thread }
        }))
    }

    /// How the creation fails, if it is the kernel that refuses it.
    fn failure(&mut self, kind: Kind) -> Result<Option<FailureReport>> {
        let (_, mut recording) = self.trace(kind, Stdio::null())?;
        Ok(recording.failures.pop().map(|(failure, child)| FailureReport {
            kind: Some(kind),
            ..self.builder.failure(&failure, child.as_ref())
        }))
    }

    fn trace(&mut self, kind: Kind, errors: Stdio) -> Result<(ExitStatus, Recording)> {
        let mut subject = subject(kind, Purpose::Trace, self.attributes)?;
        subject.stderr(errors);
        let has_handshake = matches!(kind, Kind::Rawthread | Kind::Bare);
        // A join, too, makes a call only if it comes before the thread's end.
        let pace =
            if has_handshake || !self.attributes.detached { Pace::InTurns } else { Pace::Free };
        let mut recorder = Recorder::new(Keep::Everything);
        // SAFETY: `explain` itself makes no thread.
        let launched = unsafe { Launched::new(subject) }?;
        let status = launched.record(pace, &mut self.inspector, |fact| recorder.learn(fact))?;
        Ok((status, recorder.finish(Duration::ZERO)))
    }
}
