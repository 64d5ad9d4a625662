//! `clone` flags as people write them: `vm,fs`, or `CLONE_VM|SIGCHLD` out of strace.

use std::fmt;
use std::str::FromStr;

use rawthread::raw::{Clone3Flags, CloneFlags};

#[derive(Clone, Copy)]
pub struct FlagList {
    pub flags: CloneFlags,
    pub sigchld: bool,
}

impl FlagList {
    pub fn has(self, flag: u32) -> bool {
        self.flags.bits() & flag != 0
    }
}

impl FromStr for FlagList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut list = Self { flags: CloneFlags::empty(), sigchld: false };
        for word in text.split([',', '|', '+']).flat_map(str::split_whitespace) {
            let name = word.to_ascii_uppercase().replace('-', "_");
            match name.strip_prefix("CLONE_").unwrap_or(&name) {
                "NONE" | "0" => {}
                "SIGCHLD" => list.sigchld = true,
                name if Clone3Flags::from_name(name).is_some() => {
                    return Err(format!(
                        "only clone3 takes {name}, and this experiment uses clone"
                    ));
                }
                name => list.flags |= CloneFlags::from_name(name).ok_or_else(|| unknown(word))?,
            }
        }
        Ok(list)
    }
}

/// In the order of their bits, as strace has them.
fn names(flags: CloneFlags) -> impl Iterator<Item = &'static str> {
    let mut named: Vec<_> = flags.iter_names().collect();
    named.sort_by_key(|(_, flag)| flag.bits());
    named.into_iter().map(|(name, _)| name)
}

fn unknown(word: &str) -> String {
    let names: Vec<_> = names(CloneFlags::all()).collect();
    let lines: Vec<_> = names.chunks(8).map(|line| line.join(", ")).collect();
    format!("{word:?} is not a flag. Choose from SIGCHLD, none and:\n  {}", lines.join(",\n  "))
}

/// What is written can be parsed again.
impl fmt::Display for FlagList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = names(self.flags).chain(self.sigchld.then_some("SIGCHLD")).collect();
        f.write_str(&if names.is_empty() { "none".to_owned() } else { names.join(" | ") })
    }
}
