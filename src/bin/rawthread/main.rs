//! The `rawthread` command: watch what `pthread_create` really does.
//!
//! ```text
//! tracer -> event -> model -> report -> render
//! ptrace    data     steps    data      text, JSON, HTML
//! ```

mod args;
mod doctor;
mod event;
mod experiment;
mod explain;
mod helper;
mod job;
mod machine;
mod model;
mod output;
mod render;
mod report;
mod subject;
mod trace;
mod tracer;
mod units;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Error, Result};
use args::{Arguments, Command};
use clap::Parser;
use render::terminal::{BAD, hanging, paint};
use tracer::CannotRun;

/// `trace` gives its command's status, so its own failures take one that few commands use.
const TRACE_FAILED: u8 = 125;

fn main() -> ExitCode {
    let command = Arguments::parse().into_command();
    let failure = if matches!(command, Command::Trace { .. }) { TRACE_FAILED } else { 1 };
    match run(command) {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let message = hanging(&paint(BAD.bold(), "error: "), 7, &format!("{error:#}"));
            let _ = writeln!(anstream::stderr(), "{message}");
            error.downcast_ref().map_or(failure, CannotRun::exit_code).into()
        }
    }
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Trace { report, command } => return trace::run(&command, &report),
        Command::Explain { kind, options } => explain::run(kind, &options),
        Command::Experiment { name } => experiment::run(name.as_deref()),
        Command::Doctor { stack_size } => doctor::run(stack_size),
        Command::Subject { kind, purpose, stack_size } => subject::run(kind, purpose, stack_size),
        Command::Trial { experiment, index } => experiment::run_trial(&experiment, index),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn is_closed_pipe(error: &Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
