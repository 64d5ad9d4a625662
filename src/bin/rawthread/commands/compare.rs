//! `rawthread compare`: one thread from each of two machines, side by side.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;

use super::explain::{self, attributes::Attributes};
use super::output::{Output, ReportOptions, Stream};
use crate::capture::recordings::file_or_recording;
use crate::report::{Explanation, Kind, Report, Side, SideBySide, ThreadReport};

#[derive(Args)]
#[command(after_help = "\
Examples:
  rawthread compare aarch64                         a recording, beside this machine
  rawthread compare x86_64 musl                     two recordings
  rawthread compare theirs.json --html -o both.html")]
pub struct Options {
    /// What `explain --json` wrote, or a recording that `show --list` names
    a: PathBuf,
    /// The same. Without it, this machine
    b: Option<PathBuf>,
    #[command(flatten)]
    report: ReportOptions,
}

pub fn run(Options { a, b, report }: &Options) -> Result<()> {
    // Read first: the output may be one of the files.
    let (left, right) = (read(a)?, b.as_deref().map(read).transpose()?);
    let output = Output::open(report, Stream::Stdout)?;
    let has = |kind: &Kind| {
        right.as_ref().is_none_or(|it| it.threads.iter().any(|it| it.kind == Some(*kind)))
    };
    let kind = left.threads.iter().filter_map(|thread| thread.kind).find(has);
    let kind = kind.context("the two have no kind of thread in common")?;
    let right = match right {
        Some(right) => right,
        None => explain::explanation(Some(kind), &Attributes::default(), true)?,
    };
    let name = |path: &PathBuf| path.to_string_lossy().into_owned();
    let (left, left_thread) = side(name(a), left, kind)?;
    let (right, right_thread) = side(b.as_ref().map_or("this machine".into(), name), right, kind)?;
    let both = SideBySide::new([left, right], [left_thread, right_thread])?;
    output.write(&Report::SideBySide(both.into()))
}

fn read(source: &Path) -> Result<Explanation> {
    match file_or_recording(source)? {
        Report::Explanation(explanation) => Ok(explanation),
        _ => bail!("cannot compare {source:?}: it is not a report of `explain`"),
    }
}

fn side(name: String, explanation: Explanation, kind: Kind) -> Result<(Side, ThreadReport)> {
    let Explanation { machine, recorded, threads, .. } = explanation;
    let first = threads.into_iter().find(|thread| thread.kind == Some(kind));
    let first =
        first.with_context(|| format!("{name} could not make a thread with {}", kind.title()))?;
    Ok((Side { name, machine, recorded }, first))
}
