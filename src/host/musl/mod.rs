//! musl as the host.
//!
//! [`area`] does for a raw thread what `pthread_create` does for its own; read it first. The other
//! files are its steps.
//!
//! musl has had one layout in all the [`versions`] that we accept, so [`layout`] declares it, and
//! [`probe`] holds it against the calling thread before the first write.

#[cfg(target_feature = "crt-static")]
mod archive;
mod area;
mod exit;
mod layout;
mod list;
mod probe;
#[cfg(not(target_feature = "crt-static"))]
mod shared;
mod size;
mod tls;
mod versions;

pub(crate) use probe::Musl;
