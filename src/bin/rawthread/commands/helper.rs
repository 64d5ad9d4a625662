//! This program again, in a fresh process, for work that must start clean or may crash.

#![allow(unsafe_code)]

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

pub const FAILED: &str = "cannot start a process";

/// A command for one of the hidden subcommands.
pub fn command(subcommand: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe().context("cannot find this program")?);
    command.arg(subcommand).env("NO_COLOR", "1");
    // SAFETY: the closure does nothing. It makes std fork, where it would have glibc call `clone3`,
    // which some sandboxes refuse.
    unsafe { command.pre_exec(|| Ok(())) };
    Ok(command)
}

/// What such a process printed, unwrapped and without its `error:`.
pub fn one_line(printed: &[u8]) -> String {
    let text = String::from_utf8_lossy(printed);
    text.trim_start_matches("error:").split_whitespace().collect::<Vec<_>>().join(" ")
}
