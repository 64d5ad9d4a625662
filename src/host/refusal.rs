//! Saying no to a libc.

use std::fmt::Display;

use crate::process::environment;

/// Why we will not build threads for this libc.
#[derive(Debug)]
pub(crate) struct LibcRefusal(pub(crate) String);

impl LibcRefusal {
    /// A release can change a protocol with no visible sign.
    pub(super) fn too_new(libc: &str, found: &str, newest: impl Display) -> Self {
        Self(format!(
            "{libc} {found} is newer than {newest}, the last one checked \
             (RAWTHREAD_TRUST_LIBC=1 accepts it, at your own risk)"
        ))
    }
}

/// Whether the user has asked us to accept a release that is [too new](LibcRefusal::too_new).
pub(super) fn trusts_newer() -> bool {
    environment::setting("RAWTHREAD_TRUST_LIBC").is_some_and(|value| value == "1")
}

/// Refuses a libc whose `what` is not where or what we expect.
pub(super) fn check(holds: bool, what: &str) -> Result<(), LibcRefusal> {
    let libc = if cfg!(target_env = "musl") { "musl" } else { "glibc" };
    holds
        .then_some(())
        .ok_or_else(|| LibcRefusal(format!("this {libc}'s {what} is not as expected")))
}
