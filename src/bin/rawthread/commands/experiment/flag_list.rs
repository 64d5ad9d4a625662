//! `clone` flags as people write them: `vm,fs`, or `CLONE_VM|SIGCHLD` out of strace.

use std::fmt;
use std::str::FromStr;

use linux_raw_sys::general as linux;
use rawthread::raw::CloneFlags;

/// All that `clone` takes, by their names after `CLONE_`.
const FLAGS: &[(&str, u32)] = &[
    ("VM", linux::CLONE_VM),
    ("FS", linux::CLONE_FS),
    ("FILES", linux::CLONE_FILES),
    ("SIGHAND", linux::CLONE_SIGHAND),
    ("PIDFD", linux::CLONE_PIDFD),
    ("PTRACE", linux::CLONE_PTRACE),
    ("VFORK", linux::CLONE_VFORK),
    ("PARENT", linux::CLONE_PARENT),
    ("THREAD", linux::CLONE_THREAD),
    ("NEWNS", linux::CLONE_NEWNS),
    ("SYSVSEM", linux::CLONE_SYSVSEM),
    ("SETTLS", linux::CLONE_SETTLS),
    ("PARENT_SETTID", linux::CLONE_PARENT_SETTID),
    ("CHILD_CLEARTID", linux::CLONE_CHILD_CLEARTID),
    ("DETACHED", linux::CLONE_DETACHED),
    ("UNTRACED", linux::CLONE_UNTRACED),
    ("CHILD_SETTID", linux::CLONE_CHILD_SETTID),
    ("NEWCGROUP", linux::CLONE_NEWCGROUP),
    ("NEWUTS", linux::CLONE_NEWUTS),
    ("NEWIPC", linux::CLONE_NEWIPC),
    ("NEWUSER", linux::CLONE_NEWUSER),
    ("NEWPID", linux::CLONE_NEWPID),
    ("NEWNET", linux::CLONE_NEWNET),
    ("IO", linux::CLONE_IO),
];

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
                "NEWTIME" | "CLEAR_SIGHAND" | "INTO_CGROUP" => {
                    return Err(format!(
                        "only clone3 takes {name}, and this experiment uses clone"
                    ));
                }
                name => {
                    let flag =
                        FLAGS.iter().find(|flag| flag.0 == name).ok_or_else(|| unknown(word))?;
                    list.flags |= CloneFlags::from_bits_retain(flag.1);
                }
            }
        }
        Ok(list)
    }
}

fn unknown(word: &str) -> String {
    let names: Vec<_> = FLAGS.iter().map(|(name, _)| *name).collect();
    let lines: Vec<_> = names.chunks(8).map(|line| line.join(", ")).collect();
    format!("{word:?} is not a flag. Choose from SIGCHLD, none and:\n  {}", lines.join(",\n  "))
}

/// What is written can be parsed again.
impl fmt::Display for FlagList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let set = FLAGS.iter().filter(|(_, flag)| self.has(*flag)).map(|(name, _)| *name);
        let names: Vec<_> = set.chain(self.sigchld.then_some("SIGCHLD")).collect();
        f.write_str(&if names.is_empty() { "none".to_owned() } else { names.join(" | ") })
    }
}
