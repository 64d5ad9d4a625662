//! The `rawthread` command: watch what `pthread_create` really does.
//!
//! ```text
//! capture -> event -> model -> report -> render
//! ptrace     data     steps    data      text, HTML, JSON, Perfetto
//!   file --------------------> report
//! ```

#![deny(unsafe_code)]

// Each uses only those before it.
mod units;

mod terminal;

mod event;

mod machine;

mod model;

mod report;

mod target;

mod capture;

mod render;

mod commands;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Error;
use capture::CannotRun;
use clap::Parser;
use commands::Arguments;
use terminal::{BAD, hanging, paint};

fn main() -> ExitCode {
    let command = Arguments::parse().into_command();
    let failure = command.failure_status();
    match command.run() {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let message = hanging(&paint(BAD.bold(), "error: "), 7, &format!("{error:#}"));
            let _ = writeln!(anstream::stderr(), "{message}");
            error.downcast_ref().map_or(failure, CannotRun::exit_code).into()
        }
    }
}

fn is_closed_pipe(error: &Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
