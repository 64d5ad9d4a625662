//! What this program runs on.

#![allow(unsafe_code)]

use std::fmt;

use nix::sys::utsname::uname;
use rawthread::raw::page_size;
use serde::{Deserialize, Serialize};

use crate::units;

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub kernel: String,
    pub architecture: String,
    pub libc: String,
    pub page_size: u64,
}

impl Machine {
    pub fn this() -> nix::Result<Self> {
        Ok(Self {
            kernel: uname()?.release().to_string_lossy().into_owned(),
            architecture: std::env::consts::ARCH.to_owned(),
            libc: libc_name(),
            page_size: page_size() as u64,
        })
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, architecture, libc, page_size } = self;
        write!(f, "Linux {kernel} on {architecture}, {libc}, {} pages", units::size(*page_size))
    }
}

#[cfg(target_env = "gnu")]
fn libc_name() -> String {
    // SAFETY: glibc returns a constant string.
    let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
    let linking = if cfg!(target_feature = "crt-static") { " (static)" } else { "" };
    format!("glibc {}{linking}", version.to_string_lossy())
}

#[cfg(target_env = "musl")]
fn libc_name() -> String {
    if cfg!(target_feature = "crt-static") { "musl (static)" } else { "musl" }.to_owned()
}
