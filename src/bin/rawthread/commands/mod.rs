//! The command line's grammar. Each command has a module, with its own options and help.

mod compare;
mod doctor;
mod experiment;
mod explain;
mod helper;
mod manual;
mod output;
mod run;
mod show;
mod trace;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use self::explain::attributes::Attributes;
use self::explain::subject::{self, Purpose};
use crate::report::Kind;

/// Watch what pthread_create really does. Without a command, runs `explain`.
#[derive(Parser)]
#[command(version, max_term_width = 100, args_conflicts_with_subcommands = true)]
#[command(after_help = "\
Examples:
  rawthread                                make a thread three ways, and explain each step
  rawthread explain std -v                 one of them, in full
  rawthread --inside --html -o page.html   with what libc and the kernel do, as a page
  rawthread compare aarch64                this machine beside a recording of another
  rawthread trace -- java Main             the threads of any program
  rawthread trace -p 1234 --follow         those of a running one, as they come and go
  rawthread snapshot 1234                  what they are doing now, and any deadlock
  rawthread show report.json --html        a saved report, as a page
  rawthread run -- java Main               any program, on our threads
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
  rawthread explain pthread --inside       and the functions, fields and kernel objects in it
  rawthread explain java                   from Thread.start() to run(), in this machine's JVM
  rawthread explain bare -v                a thread that no libc knows, in full
  rawthread explain --stack-size 64k       all three with the same stack
  rawthread explain pthread --detached     what an attribute changes
  rawthread explain --affinity 1000        a creation that fails after the clone
  rawthread explain --stack-size 1000T     one that fails before it")]
    Explain {
        /// Show only this kind of thread
        #[arg(ignore_case = true)]
        kind: Option<Kind>,
        #[command(flatten)]
        options: explain::Options,
    },

    /// Run a command or attach to a process, and report on every thread that it creates
    ///
    /// The report says who made each thread, what became of it and how much stack it used, and why
    /// a creation failed or the program crashed. It goes to standard error when the program ends, or
    /// at Ctrl-C. A command keeps its standard streams, receives our signals and gives its exit
    /// status. A process that we attach to runs on when we leave.
    Trace(trace::Options),

    /// Say at once what a process's threads are doing, and name any deadlock
    ///
    /// It gives pools by name, threads with the same stack as one, the busiest threads, and what each
    /// waits for. Most threads are read as they sleep. The others are held for a moment, and run on.
    Snapshot(trace::snapshot::Options),

    /// Show a report that was saved with --json, or a recording of another machine, in any format
    Show(show::Options),

    /// Set a thread from another machine beside one from this machine, step by step
    Compare(compare::Options),

    /// Run a command with rawthread standing in for pthread_create
    ///
    /// The command takes the place of this process, so its streams, signals and exit status are its
    /// own. The processes that it starts inherit the stand-in, through LD_PRELOAD.
    Run(run::Options),

    /// Take away one thing that a thread needs, and watch what happens
    Experiment(experiment::Options),

    /// Show what this machine supports, and how many threads fit
    Doctor(doctor::Options),

    /// Print the script that completes rawthread's arguments in a shell
    #[command(after_help = "\
Examples:
  rawthread completions bash > ~/.local/share/bash-completion/completions/rawthread
  rawthread completions fish > ~/.config/fish/completions/rawthread.fish")]
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },

    /// Print the man page
    #[command(after_help = "\
Examples:
  rawthread man | man -l -
  rawthread man > ~/.local/share/man/man1/rawthread.1")]
    Man,

    /// The process that `explain` watches.
    #[command(hide = true, name = "internal-subject")]
    Subject {
        kind: Kind,
        purpose: Purpose,
        #[command(flatten)]
        attributes: Attributes,
    },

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
            Self::Run(options) => return run::run(&options),
            Self::Explain { kind, options } => explain::run(kind, &options),
            Self::Experiment(options) => experiment::run(&options),
            Self::Doctor(options) => doctor::run(&options),
            Self::Snapshot(options) => trace::snapshot::run(&options),
            Self::Show(options) => show::run(&options),
            Self::Compare(options) => compare::run(&options),
            Self::Completions { shell } => manual::completions(shell, &Arguments::command()),
            Self::Man => manual::man_page(&Arguments::command()),
            Self::Subject { kind, purpose, attributes } => subject::run(kind, purpose, &attributes),
            Self::FlagsTrial { flags } => experiment::run_flags_trial(flags),
            Self::Trial { experiment, index } => experiment::run_trial(&experiment, index),
        }?;
        Ok(ExitCode::SUCCESS)
    }

    /// The exit status if we fail. One that passes on its command's takes one that few use.
    pub fn failure_status(&self) -> u8 {
        if matches!(self, Self::Trace(_) | Self::Run(_)) { 125 } else { 1 }
    }
}
