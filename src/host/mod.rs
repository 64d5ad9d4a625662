//! The host: the libc that our threads become members of.
//!
//! [`Libc`] is all that the layers above know of it. Only the folder of each libc knows that libc's
//! private layout.

mod contract;
mod glibc;
mod lazy_key;
mod refusal;
mod sanitizer;

pub(crate) use contract::{ANNEX, Block, Libc};
#[cfg(stand_in)]
pub(crate) use glibc::standin::*;
pub(crate) use lazy_key::{LASTING, LazyKey};
pub(crate) use refusal::Refusal;

/// The libc that this build makes threads for.
pub(crate) use glibc::Glibc as Host;
