//! Sets of signals, the real-time ones included.

use std::fmt;

use nix::sys::signal::Signal;

/// A signal mask as the kernel has it: bit 0 is signal 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signals(pub u64);

impl Signals {
    /// The two that glibc keeps to itself: one cancels a thread, one changes its user or group.
    pub const GLIBCS: [i32; 2] = [32, 33];

    /// The two that musl unblocks as it makes its first thread, for the same purposes.
    pub const MUSLS: [i32; 2] = [33, 34];

    pub fn of(signals: &[i32]) -> Self {
        Self(signals.iter().map(|signal| 1 << (signal - 1)).sum())
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether this is every signal, but for a few that must get through.
    pub fn is_nearly_all(self) -> bool {
        self.0.count_zeros() < 16
    }

    fn names(self) -> String {
        let members = (1..=64).filter(|&signal| self.contains(Self::of(&[signal])));
        members.map(signal_name).collect::<Vec<_>>().join(" ").replace("SIG", "")
    }
}

impl fmt::Display for Signals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => f.write_str("none"),
            u64::MAX => f.write_str("all"),
            bits if self.is_nearly_all() => write!(f, "all but [{}]", Self(!bits).names()),
            _ => write!(f, "[{}]", self.names()),
        }
    }
}

/// `SIGSEGV`; or, for the two signals that glibc keeps to itself, its name for them.
pub fn signal_name(number: i32) -> String {
    match (Signal::try_from(number), number) {
        (Ok(signal), _) => signal.to_string(),
        (_, 32) => "SIGCANCEL".to_owned(),
        (_, 33) => "SIGSETXID".to_owned(),
        _ => format!("SIG{number}"),
    }
}
