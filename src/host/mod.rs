//! The host: the libc that our threads become members of.
//!
//! [`Libc`] is all that the layers above know of it. Only the folder of each libc knows that libc's
//! private layout.

#[cfg(target_env = "musl")]
mod cancellation;
mod contract;
#[cfg(not(target_env = "musl"))]
mod glibc;
pub(crate) mod handler_word;
mod lazy_key;
#[cfg(target_env = "musl")]
mod musl;
mod refusal;
mod sanitizer;

pub(crate) use contract::{ANNEX, Block, Libc};
#[cfg(stand_in)]
pub(crate) use glibc::standin::*;
pub(crate) use lazy_key::LazyKey;
pub(crate) use refusal::Refusal;

/// The libc that this build makes threads for.
#[cfg(not(target_env = "musl"))]
pub(crate) use glibc::Glibc as Host;
#[cfg(target_env = "musl")]
pub(crate) use musl::Musl as Host;
