//! Settings from the environment.

#![allow(unsafe_code)]

use std::env;
use std::ffi::OsString;

/// The variable `name`, unless the program has privileges that whoever set it may lack: it is
/// set-user-id or set-group-id, or has file capabilities.
pub(crate) fn setting(name: &str) -> Option<OsString> {
    // SAFETY: getauxval has no preconditions.
    let privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    if privileged { None } else { env::var_os(name) }
}
