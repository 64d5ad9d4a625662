//! The command line's grammar and help.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::experiment;
use crate::render::{Detail, Format};
use crate::subject::{Kind, Purpose};
use crate::units::parse_stack_size;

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
    explain: ExplainOptions,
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
        options: ExplainOptions,
    },

    /// Run a command, and explain every thread that it creates
    ///
    /// The command keeps its standard streams, receives our signals and gives its exit status. The
    /// report goes to standard error when the command ends, or at Ctrl-C.
    #[command(after_help = "\
Examples:
  rawthread trace -- java Main
  rawthread trace --html -o node.html -- node server.js
  rawthread trace --json -o - -- python3 quiet.py | jq '.threads[].name'")]
    Trace {
        #[command(flatten)]
        report: ReportOptions,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },

    /// Take away one thing that a thread needs, and watch what happens
    #[command(after_help = "\
Examples:
  rawthread experiment                     all of them
  rawthread experiment no-tls              only this one")]
    Experiment {
        /// Run only this experiment
        #[arg(value_parser = experiment::names())]
        name: Option<String>,
    },

    /// Show what this machine supports, and how many threads fit
    #[command(after_help = "\
Examples:
  rawthread doctor
  rawthread doctor --stack-size 64k        how many small threads fit")]
    Doctor {
        /// Count threads with stacks of this size, such as 64k or "8 MiB"
        #[arg(long, value_name = "SIZE", value_parser = parse_stack_size, default_value = "2 MiB")]
        stack_size: usize,
    },

    /// The process that `explain` watches.
    #[command(hide = true, name = "internal-subject")]
    Subject { kind: Kind, purpose: Purpose, stack_size: Option<usize> },

    /// The process in which one trial of an experiment runs.
    #[command(hide = true, name = "internal-trial")]
    Trial { experiment: String, index: usize },
}

#[derive(Args)]
pub struct ExplainOptions {
    /// Ask for stacks of this size, such as 64k or "8 MiB"
    #[arg(long, value_name = "SIZE", value_parser = parse_stack_size)]
    pub stack_size: Option<usize>,
    #[command(flatten)]
    pub report: ReportOptions,
}

#[derive(Args)]
pub struct ReportOptions {
    /// Show the steps of every thread, and shorten none
    #[arg(short, long)]
    verbose: bool,
    /// Write the report to FILE, or to standard output if FILE is -
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write JSON
    #[arg(long, conflicts_with = "html")]
    json: bool,
    /// Write a self-contained web page
    #[arg(long)]
    html: bool,
}

impl Arguments {
    pub fn into_command(self) -> Command {
        self.command.unwrap_or(Command::Explain { kind: None, options: self.explain })
    }
}

impl ReportOptions {
    pub fn format(&self) -> Format {
        match self {
            Self { json: true, .. } => Format::Json,
            Self { html: true, .. } => Format::Html,
            _ => Format::Text,
        }
    }

    pub fn detail(&self) -> Detail {
        if self.verbose { Detail::Full } else { Detail::Brief }
    }
}
