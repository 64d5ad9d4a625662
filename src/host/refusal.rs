//! Saying no to a libc.

/// Why we will not build threads for this libc.
#[derive(Debug)]
pub(crate) struct Refusal(pub(crate) String);

/// Refuses a libc whose `what` is not where or what we expect.
pub(super) fn check(holds: bool, what: &str) -> Result<(), Refusal> {
    let libc = if cfg!(target_env = "musl") { "musl" } else { "glibc" };
    holds.then_some(()).ok_or_else(|| Refusal(format!("this {libc}'s {what} is not as expected")))
}
