//! `rawthread snapshot`: the end of a trace, without the trace.

use anyhow::Result;
use clap::{Args, value_parser};

use super::session::Session;
use crate::capture::Target;
use crate::commands::output::{Output, ReportOptions, Stream};
use crate::event::Tid;
use crate::report::{Report, Trace};
use crate::target::Inspector;

#[derive(Args)]
#[command(after_help = "\
Examples:
  rawthread snapshot 1234
  rawthread snapshot 1234 -v | less
  rawthread snapshot 1234 --json | jq .deadlocks")]
pub struct Options {
    /// The process, or one of its threads
    #[arg(value_parser = value_parser!(Tid).range(1..))]
    pid: Tid,
    #[command(flatten)]
    report: ReportOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let target = Target::find(options.pid)?;
    let output = Output::open(&options.report, Stream::Stdout)?;
    let mut inspector = Inspector::default();
    let snapshot = target.snapshot(&mut inspector)?;
    let mut session = Session::new(target.command, target.pid, false);
    session.is_attached = true;
    session.take(snapshot, inspector.warnings());
    output.write(&Report::Trace(Trace { is_snapshot: true, ..session.report(None) }))
}
