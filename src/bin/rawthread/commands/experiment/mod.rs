//! `rawthread experiment`: takes one thing away from a thread, and prints what happens.
//!
//! Each trial runs in a process of its own, since some crash it.

#![allow(unsafe_code)]

mod flag_list;
mod flags;
mod guard;
mod handshake;
mod join;
mod sharing;
mod task;
mod tls;
mod trial;

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::alarm;

use self::trial::{Experiment, Trial};
use super::helper::{self, one_line};
use crate::report::ending;
use crate::terminal::printable;
use crate::terminal::{BAD, BOLD, FAINT, GOOD, hanging, paint};
pub use flag_list::FlagList;

const TIME_LIMIT_SECONDS: u32 = 10;

const ALL: &[Experiment] = &[
    flags::NO_VM,
    flags::NO_FS,
    flags::NO_FILES,
    flags::NO_SIGHAND,
    flags::NO_THREAD,
    tls::NO_TLS,
    guard::NO_GUARD,
    join::NO_CLEARTID,
    join::PRIVATE_FUTEX,
    handshake::NO_HANDSHAKE,
];

#[derive(Args)]
#[command(after_help = "\
Examples:
  rawthread experiment                     all of them
  rawthread experiment no-tls              only this one
  rawthread experiment --flags vm,files    what a child with these flags shares")]
pub struct Options {
    /// Run only this experiment
    #[arg(value_parser = names())]
    name: Option<String>,
    /// Clone with these flags, such as VM,FS,FILES, and show what the child shares
    #[arg(long, value_name = "FLAGS", conflicts_with = "name")]
    flags: Option<FlagList>,
}

fn names() -> PossibleValuesParser {
    let value =
        |experiment: &Experiment| PossibleValue::new(experiment.name).help(experiment.setup);
    PossibleValuesParser::new(ALL.iter().map(value))
}

pub fn run(options: &Options) -> Result<()> {
    const LABEL: usize = 32;
    if let Some(list) = options.flags {
        return run_flags(list);
    }
    let only = options.name.as_deref();
    let mut out = anstream::stdout();
    let chosen = ALL.iter().filter(|experiment| only.is_none_or(|name| name == experiment.name));
    for (position, Experiment { name, setup, trials }) in chosen.enumerate() {
        let gap = if position == 0 { "" } else { "\n" };
        writeln!(out, "{gap}{}  {}", paint(BOLD, name), paint(FAINT, setup))?;
        for (index, trial) in trials.iter().enumerate() {
            let (style, label) = match trial {
                Trial::With(what, _) => (GOOD, format!("  with {what}")),
                Trial::Without(what, _) => (BAD, format!("  without {what}")),
            };
            let label = paint(style, format_args!("{label:LABEL$}"));
            writeln!(out, "{}", hanging(&label, LABEL, &printable(&observe(name, index)?)))?;
        }
    }
    Ok(())
}

/// Clones with the user's flags in a new process, and prints what that found.
fn run_flags(list: FlagList) -> Result<()> {
    const LABEL: usize = 21;
    let mut trial = helper::command("internal-flags")?;
    let output = trial.arg(list.to_string()).output().context(helper::FAILED)?;
    ensure!(
        output.status.success(),
        "the trial {}: {}",
        ending(output.status),
        one_line(&output.stderr)
    );
    let mut out = anstream::stdout();
    writeln!(out, "{}", hanging(&paint(BOLD, "clone flags: "), 13, &list.to_string()))?;
    for (subject, seen) in
        String::from_utf8_lossy(&output.stdout).lines().filter_map(|it| it.split_once('\t'))
    {
        let label = paint(FAINT, format_args!("{:LABEL$}", format!("  {subject}")));
        writeln!(out, "{}", hanging(&label, LABEL, seen))?;
    }
    Ok(())
}

/// The body of that process.
pub fn run_flags_trial(list: FlagList) -> Result<()> {
    in_trial(|| sharing::observe(list))
}

/// Runs a trial in a new process. Returns what it printed, or how it ended if that was badly.
fn observe(experiment: &str, index: usize) -> Result<String> {
    let mut trial = helper::command("internal-trial")?;
    let output = trial.args([experiment, &index.to_string()]).output().context(helper::FAILED)?;
    let complaint = one_line(&output.stderr);
    Ok(match output.status.signal() {
        _ if output.status.success() => one_line(&output.stdout),
        Some(libc::SIGALRM) => {
            format!("the process hung, and was ended after {TIME_LIMIT_SECONDS} s")
        }
        _ if complaint.is_empty() => format!("the process {}", ending(output.status)),
        _ => format!("the process {}: {complaint}", ending(output.status)),
    })
}

/// The body of that process.
pub fn run_trial(name: &str, index: usize) -> Result<()> {
    let experiment = ALL.iter().find(|experiment| experiment.name == name);
    let (Trial::With(_, trial) | Trial::Without(_, trial)) =
        experiment.and_then(|experiment| experiment.trials.get(index)).context("no such trial")?;
    in_trial(trial)
}

fn in_trial(trial: impl FnOnce() -> Result<String>) -> Result<()> {
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    // The limit is the trial's own, so that it holds even if its parent is killed.
    // SAFETY: the default action runs none of our code.
    unsafe { signal::signal(Signal::SIGALRM, SigHandler::SigDfl) }?;
    SigSet::empty().thread_set_mask()?;
    alarm::set(TIME_LIMIT_SECONDS);
    Ok(writeln!(io::stdout(), "{}", trial()?)?)
}
