//! The releases of glibc that we accept, and how their control blocks differ.

use crate::host::LibcRefusal;

/// The N of glibc 2.N.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(pub(super) u32);

impl Version {
    /// Before this, threads lived in a separate library with other rules.
    pub(super) const OLDEST: Self = Self(34);
    /// The newest whose source we have read. A release can change a protocol with no visible sign.
    pub(super) const NEWEST: Self = Self(44);

    pub(super) fn accept(text: &str, trust_newer: bool) -> Result<Self, LibcRefusal> {
        let mut numbers = text.split('.').map_while(|part| part.parse().ok()).fuse();
        let version = match [numbers.next(), numbers.next(), numbers.next()] {
            // 2.N.9000 is on its way to the next release.
            [Some(2), Some(minor), Some(9000)] => Self(minor + 1),
            [Some(2), Some(minor), _] => Self(minor),
            _ => return Err(LibcRefusal(format!("glibc {text} is not a version we know"))),
        };
        let (Self(oldest), Self(newest)) = (Self::OLDEST, Self::NEWEST);
        if version < Self::OLDEST {
            Err(LibcRefusal(format!("glibc {text} is older than 2.{oldest}")))
        } else if version > Self::NEWEST && !trust_newer {
            Err(LibcRefusal::too_new("glibc", text, format_args!("2.{newest}")))
        } else {
            Ok(version)
        }
    }
}

/// How the control block is laid out from one release until the next in [`RULES`].
pub(super) struct Rules {
    since: Version,
    /// The distances allowed from `setxid_futex` to `schedparam`.
    pub(super) futex_to_schedparam: &'static [usize],
    pub(super) marker: Marker,
    /// Whether the kernel clears `joinstate` at a thread's end, in place of `tid`.
    pub(super) has_join_state: bool,
}

const RULES: [Rules; 4] = [
    // An unused word follows the futex, unless its removal was backported.
    Rules::new(34, &[20, 28], Marker::FLAG, false),
    Rules::new(36, &[20], Marker::FLAG, false),
    Rules::new(42, &[20], Marker::MODE, false),
    Rules::new(43, &[20], Marker::MODE, true),
];

impl Rules {
    const fn new(since: u32, gaps: &'static [usize], marker: Marker, has_join_state: bool) -> Self {
        Self { since: Version(since), futex_to_schedparam: gaps, marker, has_join_state }
    }

    pub(super) fn of(version: Version) -> &'static Self {
        RULES.iter().rfind(|rules| rules.since <= version).unwrap_or(&RULES[0])
    }
}

/// The field that says whose stack a thread runs on. Offsets count from `report_events`.
#[derive(Clone, Copy)]
pub(super) struct Marker {
    pub(super) offset: usize,
    /// Its value for a stack that is not glibc's.
    pub(super) user_stack: u8,
    /// The futex follows, so it moves with the marker's width.
    pub(super) setxid_futex: usize,
}

impl Marker {
    /// `bool user_stack`.
    pub(super) const FLAG: Self = Self { offset: 1, user_stack: 1, setxid_futex: 11 };
    /// `enum stack_mode`.
    pub(super) const MODE: Self = Self { offset: 3, user_stack: 2, setxid_futex: 19 };
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn only_versions_we_have_read_are_accepted() {
        assert_eq!(Version::accept("2.34", false).unwrap(), Version(34));
        assert_eq!(Version::accept("2.42.9000", false).unwrap(), Version(43));
        assert_eq!(Version::accept("2.44", false).unwrap(), Version(44));
        for (text, cause) in [
            ("2.33", "older than 2.34"),
            ("2.45", "RAWTHREAD_TRUST_LIBC=1"),
            ("2.44.9000", "newer than 2.44"),
            ("3.0", "not a version"),
        ] {
            assert!(Version::accept(text, false).unwrap_err().0.contains(cause), "{text}");
        }
    }

    #[test]
    fn trust_admits_newer_versions_only() {
        assert_eq!(Version::accept("2.45", true).unwrap(), Version(45));
        assert!(Version::accept("2.31", true).is_err());
    }
}
