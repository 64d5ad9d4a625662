//! glibc as the host.
//!
//! [`area`] does for a raw thread what `pthread_create` does for its own; read it first. The other
//! files are its steps.
//!
//! Symbols are looked up ([`library`]) and offsets are checked on a live control block ([`layout`])
//! before the first write. A static link differs only in how they are found, and in [`remains`].

#[cfg(target_feature = "crt-static")]
mod archive;
mod area;
mod control_block;
mod exiting;
mod fill;
mod keys;
mod layout;
mod leftovers;
mod library;
mod list;
mod lock;
mod lookups;
mod malloc_cache;
mod member;
mod messages;
mod placement;
mod probe;
mod remains;
mod rseq;
mod setuid;
#[cfg(not(target_feature = "crt-static"))]
mod shared;
#[cfg(stand_in)]
pub(super) mod standin;
mod threaded;
mod versions;

pub(crate) use probe::Glibc;
