//! `rawthread explain`: traces one thread of each kind, each in a fresh process.

pub mod subject;

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};

use self::subject::Purpose;
use super::helper;
use super::output::{Output, ReportOptions, Stream};
use crate::machine::Machine;
use crate::model::{Keep, Recorder, Thread};
use crate::report::{Explanation, Kind, Report, Shown, Spawn, ending};
use crate::source::Launched;
use crate::units::parse_stack_size;

#[derive(Args)]
pub struct Options {
    /// Ask for stacks of this size, such as 64k or "8 MiB"
    #[arg(long, value_name = "SIZE", value_parser = parse_stack_size)]
    pub stack_size: Option<usize>,
    #[command(flatten)]
    pub report: ReportOptions,
}

pub fn run(only: Option<Kind>, options: &Options) -> Result<()> {
    let output = Output::open(&options.report, Stream::Stdout)?;
    let kinds = only.map_or(vec![Kind::Pthread, Kind::Std, Kind::Rawthread], |kind| vec![kind]);
    let (mut shown, mut refused) = (Vec::new(), Vec::new());
    for kind in kinds {
        match time(subject(kind, Purpose::Time, options.stack_size)?) {
            Ok([first_time, warm_time]) => {
                let [first, warm] = trace(subject(kind, Purpose::Trace, options.stack_size)?)?;
                let first = Spawn { thread: first, untraced: first_time };
                shown.push(Shown {
                    kind,
                    first,
                    warm: Spawn { thread: warm, untraced: warm_time },
                });
            }
            Err(reason) => refused.push((kind, format!("{reason:#}"))),
        }
    }
    if let ([], [(kind, reason), ..]) = (&shown[..], &refused[..]) {
        bail!("cannot make a thread with {}: {reason}", kind.title());
    }
    output.write(&Report::Explanation(Explanation { machine: Machine::this()?, shown, refused }))
}

fn subject(kind: Kind, purpose: Purpose, stack_size: Option<usize>) -> Result<Command> {
    let mut command = helper::command("internal-subject")?;
    let words = [kind.to_possible_value(), purpose.to_possible_value()];
    command.args(words.iter().flatten().map(|word| word.get_name()));
    command.args(stack_size.map(|size| size.to_string()));
    Ok(command)
}

/// The times of the first and of a warm spawn, or the subject's reason for having none.
fn time(mut subject: Command) -> Result<[Duration; 2]> {
    let output = subject.output().context(helper::FAILED)?;
    ensure!(output.status.success() || output.stderr.is_empty(), helper::one_line(&output.stderr));
    ensure!(output.status.success(), "the process {}", ending(output.status));
    let (first, warm) =
        str::from_utf8(&output.stdout)?.trim().split_once(' ').context("no times")?;
    Ok([first.parse()?, warm.parse()?].map(Duration::from_nanos))
}

fn trace(subject: Command) -> Result<[Thread; 2]> {
    let mut recorder = Recorder::new(Keep::Everything);
    // SAFETY: `explain` itself makes no thread.
    let status = unsafe { Launched::new(subject) }?.trace(|event| recorder.observe(event))?;
    ensure!(status.success(), "the traced process {}", ending(status));
    let threads = recorder.finish(|_| None);
    threads.try_into().ok().context("the traced process did not make exactly two threads")
}
