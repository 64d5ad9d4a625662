//! `rawthread show`: a saved report or a recording, in any format.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::output::{Output, ReportOptions, Stream};
use crate::capture::recordings::{self, file_or_recording};
use crate::report::Report;
use crate::terminal::{BOLD, FAINT, paint};

#[derive(Args)]
#[command(after_help = "\
Examples:
  rawthread show report.json -v
  rawthread show report.json --html -o report.html
  rawthread show aarch64
  ssh server cat report.json | rawthread show - --perfetto -o timeline.json")]
pub struct Options {
    /// What --json wrote, up to 4 GiB; - for standard input; or the name of a recording
    #[arg(required_unless_present = "list")]
    file: Option<PathBuf>,
    /// Name the recordings
    #[arg(long, exclusive = true)]
    list: bool,
    #[command(flatten)]
    report: ReportOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let Some(file) = &options.file else { return list() };
    // Read first: the output may be the same file.
    let report = file_or_recording(file)?;
    Output::open(&options.report, Stream::Stdout)?.write(&report)
}

fn list() -> Result<()> {
    let mut out = anstream::stdout();
    for name in recordings::names() {
        write!(out, "{}", paint(BOLD, format_args!("{name:20}")))?;
        if let Some(Report::Explanation(it)) = recordings::recording(name).transpose()? {
            write!(out, "{}", it.machine)?;
            it.recorded.iter().try_for_each(|it| write!(out, "\n{:20}{}", "", paint(FAINT, it)))?;
        }
        writeln!(out)?;
    }
    Ok(())
}
