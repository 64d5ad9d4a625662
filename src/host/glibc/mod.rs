//! glibc as the host.
//!
//! [`area`] does for a raw thread what `pthread_create` does for its own; read it first. The other
//! files are its steps.
//!
//! Symbols are looked up ([`library`]) and offsets are checked on a live control block ([`layout`])
//! before the first write. A static link differs only in how they are found.
//!
//! All of that allocates nothing and makes only the system calls of a first `pthread_create`: under
//! the stand-in, the heap may be full by then, or a sandbox closed.

#[cfg(target_feature = "crt-static")]
mod archive;
mod area;
mod control_block;
mod executable;
mod exiting;
mod fill;
mod hidden;
mod keys;
mod layout;
mod library;
mod list;
mod lock;
mod member;
mod namespaces;
mod placement;
mod probe;
mod random;
mod rseq;
mod setuid;
mod shadow_stack;
#[cfg(not(target_feature = "crt-static"))]
mod shared;
#[cfg(stand_in)]
pub(super) mod standin;
mod threaded;
mod tls;
mod versions;

pub(crate) use probe::Glibc;
