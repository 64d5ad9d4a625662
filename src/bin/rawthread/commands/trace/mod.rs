//! `rawthread trace`: follows the threads of any program.

mod attached;
mod job;
mod launched;
mod lines;
mod session;
pub mod snapshot;
mod verdict;
mod warnings;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueHint, value_parser};

use self::verdict::Verdict;
use super::output::{Output, ReportOptions, Stream};
use crate::capture::{Calls, Target};
use crate::event::Tid;
use crate::report::Rules;
use crate::units::parse_duration;

#[derive(Args)]
#[command(after_help = "\
Examples:
  rawthread trace -- java Main
  rawthread trace --html -o node.html -- node server.js
  rawthread trace --json -o - -- python3 quiet.py | jq '.threads[].fate'
  rawthread trace --duration 30s -- ./server
  rawthread trace --fail-on-leak --ignore 'rayon*' -- cargo test
  rawthread trace -p 1234 --follow
  rawthread trace -p 1234 --duration 10s --perfetto -o timeline.json")]
pub struct Options {
    /// Attach to this running process, until Ctrl-C
    #[arg(short, long, conflicts_with = "command", value_parser = value_parser!(Tid).range(1..))]
    pid: Option<Tid>,
    /// Report after this long, such as 500ms or 2s; then leave the process, or end the command
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Print each start, end and failure to standard error as it happens
    #[arg(short, long)]
    follow: bool,
    /// Follow every system call: exact stack depths and all steps, but a busy program is far slower
    #[arg(long)]
    calls: bool,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    report: ReportOptions,
    /// The program and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let target = options.pid.map(Target::find).transpose()?;
    let output = Output::open(&options.report, Stream::Stderr)?;
    let calls = if options.calls { Calls::All } else { Calls::AroundThreads };
    let verdict =
        Verdict { rules: &options.rules, output, is_repeated: options.report.output.is_some() };
    let Options { duration, follow, .. } = *options;
    match target {
        Some(target) => attached::run(target, duration, calls, follow, verdict),
        None => launched::run(&options.command, duration, calls, follow, verdict),
    }
}
