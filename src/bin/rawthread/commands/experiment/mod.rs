//! `rawthread experiment`: takes one thing away from a thread, and prints what happens.
//!
//! Each trial runs in a process of its own, since some crash it.

mod flags;
mod guard;
mod handshake;
mod join;
mod task;
mod tls;
mod trial;

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;

use anyhow::{Context, Result};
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
  rawthread experiment no-tls              only this one")]
pub struct Options {
    /// Run only this experiment
    #[arg(value_parser = names())]
    name: Option<String>,
}

fn names() -> PossibleValuesParser {
    let value =
        |experiment: &Experiment| PossibleValue::new(experiment.name).help(experiment.setup);
    PossibleValuesParser::new(ALL.iter().map(value))
}

pub fn run(options: &Options) -> Result<()> {
    const LABEL: usize = 32;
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
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    // The limit is the trial's own, so that it holds even if its parent is killed.
    // SAFETY: the default action runs none of our code.
    unsafe { signal::signal(Signal::SIGALRM, SigHandler::SigDfl) }?;
    SigSet::empty().thread_set_mask()?;
    alarm::set(TIME_LIMIT_SECONDS);
    Ok(writeln!(io::stdout(), "{}", trial()?)?)
}
