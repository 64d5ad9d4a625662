//! The releases of musl that we accept.

use std::fmt;

use crate::host::LibcRefusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version([u32; 3]);

impl Version {
    /// The oldest and the newest whose source we have read.
    const OLDEST: Self = Self([1, 2, 3]);
    const NEWEST: Self = Self([1, 2, 6]);

    /// Also returns whether more follows the numbers, as in a snapshot taken after that release.
    pub(super) fn parse(text: &str) -> Option<(Self, bool)> {
        let numbers = text.split(['-', '_']).next()?;
        let parts: Option<Vec<u32>> = numbers.split('.').map(|part| part.parse().ok()).collect();
        Some((Self(parts?.try_into().ok()?), numbers != text))
    }

    pub(super) fn accept(text: &str, trust_newer: bool) -> Result<(), LibcRefusal> {
        let (oldest, newest) = (Self::OLDEST, Self::NEWEST);
        match Self::parse(text) {
            None => Err(LibcRefusal(format!("musl {text} is not a version we know"))),
            Some((version, _)) if version < oldest => {
                Err(LibcRefusal(format!("musl {text} is older than {oldest}")))
            }
            Some(found) if found > (newest, false) && !trust_newer => {
                Err(LibcRefusal::too_new("musl", text, newest))
            }
            Some(_) => Ok(()),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn only_versions_we_have_read_are_accepted() {
        for text in ["1.2.3", "1.2.4_git20230717", "1.2.5-git-12-g0123abc", "1.2.6"] {
            assert!(Version::accept(text, false).is_ok(), "{text}");
        }
        for (text, cause) in [
            ("1.2.2", "older than 1.2.3"),
            ("1.2.2_git20210101", "older than 1.2.3"),
            ("1.2.6-git-1-g0123abc", "newer than 1.2.6"),
            ("1.2.10", "RAWTHREAD_TRUST_LIBC=1"),
            ("1.2", "not a version"),
        ] {
            assert!(Version::accept(text, false).unwrap_err().0.contains(cause), "{text}");
        }
    }

    #[test]
    fn trust_admits_newer_versions_only() {
        assert!(Version::accept("1.3.0", true).is_ok());
        assert!(Version::accept("1.1.24", true).is_err());
    }
}
