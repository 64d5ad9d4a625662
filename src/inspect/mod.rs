//! Reads a process, this one or another. The library and the command both need that.
//!
//! It is public only so that the command can reach it, and is no part of the library's API.

pub mod limits;
pub mod unwind;
