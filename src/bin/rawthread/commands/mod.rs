//! The command line's grammar. Each command has a module, with its own options and help.

mod doctor;
mod experiment;
mod explain;
mod helper;
mod output;
mod trace;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::explain::subject::{self, Purpose};
use crate::report::Kind;

/// Watch what pthread_create really does. Without a command, runs `explain`.
#[derive(Parser)]
#[command(version, max_term_width = 100, args_conflicts_with_subcommands = true)]
#[command(after_help = "\
Examples:
  rawthread                                make a thread three ways, and explain each step
  rawthread explain std -v                 one of them, in full
  rawthread --html -o threads.html         the same as a page
  rawthread trace -- java Main             the threads of any program
  rawthread experiment no-guard            take one thing away, and watch
  rawthread doctor                         what this machine supports")]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    explain: explain::Options,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a thread with pthread, std::thread and rawthread, and explain each step
    #[command(after_help = "\
Examples:
  rawthread explain pthread                only pthread_create
  rawthread explain bare -v                a thread that no libc knows, in full
  rawthread explain --stack-size 64k       all three with the same stack")]
    Explain {
        /// Show only this kind of thread
        kind: Option<Kind>,
        #[command(flatten)]
        options: explain::Options,
    },

    /// Run a command, and explain every thread that it creates
    ///
    /// The command keeps its standard streams, receives our signals and gives its exit status. The
    /// report goes to standard error when the command ends, or at Ctrl-C.
    Trace(trace::Options),

    /// Take away one thing that a thread needs, and watch what happens
    Experiment(experiment::Options),

    /// Show what this machine supports, and how many threads fit
    Doctor(doctor::Options),

    /// The process that `explain` watches.
    #[command(hide = true, name = "internal-subject")]
    Subject { kind: Kind, purpose: Purpose, stack_size: Option<usize> },

    /// The process in which one trial of an experiment runs.
    #[command(hide = true, name = "internal-trial")]
    Trial { experiment: String, index: usize },

    /// The process in which `experiment --flags` clones.
    #[command(hide = true, name = "internal-flags")]
    FlagsTrial { flags: experiment::FlagList },
}

impl Arguments {
    pub fn into_command(self) -> Command {
        self.command.unwrap_or(Command::Explain { kind: None, options: self.explain })
    }
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Trace(options) => return trace::run(&options),
            Self::Explain { kind, options } => explain::run(kind, &options),
            Self::Experiment(options) => experiment::run(&options),
            Self::Doctor(options) => doctor::run(&options),
            Self::Subject { kind, purpose, stack_size } => subject::run(kind, purpose, stack_size),
            Self::FlagsTrial { flags } => experiment::run_flags_trial(flags),
            Self::Trial { experiment, index } => experiment::run_trial(&experiment, index),
        }?;
        Ok(ExitCode::SUCCESS)
    }

    /// The exit status if we fail. One that passes on its command's takes one that few use.
    pub fn failure_status(&self) -> u8 {
        if matches!(self, Self::Trace(_)) { 125 } else { 1 }
    }
}
