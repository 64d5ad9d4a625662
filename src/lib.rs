//! Linux threads from the raw `clone` system call.

#![cfg_attr(not(feature = "std"), no_std)]

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("rawthread needs Linux on x86_64 or aarch64");

pub mod raw;
