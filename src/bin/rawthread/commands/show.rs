//! `rawthread show`: a saved report, in any format.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::output::{Output, ReportOptions, Stream};
use crate::capture::read_report;

#[derive(Args)]
#[command(after_help = "\
Examples:
  rawthread show report.json -v
  rawthread show report.json --html -o report.html
  ssh server cat report.json | rawthread show - --perfetto -o timeline.json")]
pub struct Options {
    /// What `trace --json` or `explain --json` wrote, up to 4 GiB; - for standard input
    file: PathBuf,
    #[command(flatten)]
    report: ReportOptions,
}

pub fn run(options: &Options) -> Result<()> {
    // Read first: the output may be the same file.
    let report = read_report(&options.file)?;
    Output::open(&options.report, Stream::Stdout)?.write(&report)
}
