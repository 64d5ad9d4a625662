//! The record of the released API. If this stops compiling, so would a user's program.
//!
//! Add to it what a release adds, and change nothing that is there. `.ci/lint` compiles it with each
//! set of features.

#![allow(dead_code, reason = "most checks are made by compiling them")]
#![allow(clippy::type_complexity, reason = "signatures are spelled out")]

mod checks;
mod raw;
#[cfg(feature = "std")]
mod safe;
