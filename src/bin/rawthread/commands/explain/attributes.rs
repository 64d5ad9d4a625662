//! What a thread may be asked to be, as `pthread_attr_t` has it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};
use clap::Args;

use crate::report::Kind;
use crate::units::{parse_size, parse_stack_size};

#[derive(Args, Default)]
#[command(next_help_heading = "Attributes of the thread")]
pub struct Attributes {
    /// Ask for stacks of this size, such as 64k or "8 MiB"
    #[arg(long, value_name = "SIZE", value_parser = parse_stack_size)]
    pub stack_size: Option<usize>,
    /// Ask for a guard of this size, which may be 0. For rawthread that is the red zone
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub guard_size: Option<usize>,
    /// Detach the thread, in place of joining it
    #[arg(long)]
    pub detached: bool,
    /// Run the thread only on these CPUs, such as 0 or 0,2-3
    #[arg(long, value_name = "CPUS")]
    pub affinity: Option<Cpus>,
    /// Give the thread a stack of the program's own
    #[arg(long)]
    pub own_stack: bool,
}

impl Attributes {
    /// The arguments that ask the same of another process.
    pub fn arguments(&self) -> impl Iterator<Item = String> {
        let given = [
            self.stack_size.map(|size| format!("--stack-size={size}")),
            self.guard_size.map(|size| format!("--guard-size={size}")),
            self.detached.then(|| "--detached".to_owned()),
            self.affinity.as_ref().map(|cpus| format!("--affinity={cpus}")),
            self.own_stack.then(|| "--own-stack".to_owned()),
        ];
        given.into_iter().flatten()
    }

    /// Fails if `kind` has no way to ask for one of them.
    pub fn check(&self, kind: Kind) -> Result<()> {
        let lacking = match kind {
            Kind::Std | Kind::Bare if self.affinity.is_some() => "--affinity",
            Kind::Std | Kind::Bare if self.own_stack => "--own-stack",
            Kind::Std if self.guard_size.is_some() => "--guard-size",
            Kind::Bare if self.detached => "--detached",
            _ => return Ok(()),
        };
        bail!("it has nothing like {lacking}")
    }
}

/// A list of CPUs, as `taskset -c` takes it.
#[derive(Clone)]
pub struct Cpus(pub Vec<usize>);

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const MOST: usize = 8 * size_of::<libc::cpu_set_t>();
        let cpu = |text: &str| text.trim().parse().ok().filter(|&cpu: &usize| cpu < MOST);
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(cpu(first)?..=cpu(last)?).filter(|range| !range.is_empty())
        };
        match text.split(',').map(range).collect::<Option<Vec<_>>>() {
            Some(ranges) => Ok(Self(ranges.into_iter().flatten().collect())),
            None => Err(format!("write CPUs below {MOST}, such as 0 or 0,2-3")),
        }
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    }
}
