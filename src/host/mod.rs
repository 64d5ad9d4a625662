//! The host: the libc that our threads become members of.
//!
//! [`Libc`] is all that the layers above know of it. Only the folder of each libc knows that libc's
//! private layout.

#[cfg(any(target_env = "musl", feature = "pthread-fallback"))]
mod cancellation;
mod contract;
#[cfg(feature = "pthread-fallback")]
mod fallback;
#[cfg(not(target_env = "musl"))]
mod glibc;
pub(crate) mod handler_word;
mod lazy_key;
mod linked;
#[cfg(target_env = "musl")]
mod musl;
mod objects;
mod refusal;
mod sanitizer;
mod signals;

pub(crate) use contract::{Area, Dtv, Libc, RECORD_SIZE, StackOrigin};
#[cfg(stand_in)]
pub(crate) use glibc::standin::*;
pub(crate) use lazy_key::LazyKey;
pub(crate) use refusal::LibcRefusal;
pub(crate) use signals::HeldSignals;

/// The libc that this build knows from the inside.
#[cfg(not(target_env = "musl"))]
pub(crate) use glibc::Glibc as Known;
#[cfg(target_env = "musl")]
pub(crate) use musl::Musl as Known;

/// What makes this build's threads.
#[cfg(not(feature = "pthread-fallback"))]
pub(crate) use Known as Host;
#[cfg(feature = "pthread-fallback")]
pub(crate) use fallback::Either as Host;
