//! Linux threads from the raw `clone` system call, on x86_64 and aarch64.
//!
//! rawthread does itself what `pthread_create` does: it maps a stack, builds the thread's libc
//! state and calls `clone`. Any closure runs safely on the result, and the API is `std::thread`'s.
//!
//! ```
//! # #[cfg(feature = "std")] {
//! use rawthread as thread;
//!
//! let worker = thread::spawn(|| format!("hello from {}", thread::current().tid()));
//! println!("{}", worker.join().unwrap());
//! # }
//! ```
#![cfg_attr(
    feature = "std",
    doc = "
| To | See |
|---|---|
| Make a thread now and start it later | [`Builder::create`], [`Builder::create_scoped`] |
| Set its CPUs, priority, signals, stack or working directory before it runs | [`Builder`] |
| Change its CPUs or priority later | [`Thread::set_affinity`], [`Thread::set_nice`], [`Thread::set_policy`] |
| See its name in a panic message | [`show_names_in_panics`] |
| Survive a stack overflow | [`overflow`], [`checkpoint`], [`try_checkpoint`], [`stack`], [`attach`] |
| Join with a time limit | [`JoinHandle::join_timeout`] |
| Interrupt, suspend or stop threads | [`Thread::interrupt`], [`Thread::suspend`], [`stop_the_world`], [`stop_threads`] |
| Find their pointers, for a collector | [`Thread::roots`] |
| See what they are doing | [`threads`], [`dump`], [`add_hooks`] |
| Make threads with no `std` and no libc | [`raw`] |
"
)]
//!
//! The safe API needs the `std` feature and glibc 2.34 to 2.44 or musl 1.2.3 to 1.2.6, linked either
//! way. The `cli` feature builds the `rawthread` command. Both are on by default, so a library user
//! wants `default-features = false, features = ["std"]`.
//!
//! With any other libc, or under a sanitizer, `spawn` returns an error. The feature `pthread-fallback`
//! has `pthread_create` start the thread there instead, and `spawn_method` tells which way is in use.

#![cfg_attr(not(feature = "std"), no_std)]
#![deny(unsafe_code)]

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("rawthread needs Linux on x86_64 or aarch64");

// The layers. Each uses only those before it. To see how a thread is made, start at `native`.

pub mod raw;

#[cfg(feature = "std")]
#[doc(hidden)]
pub mod inspect;

#[cfg(feature = "std")]
mod process;

#[cfg(feature = "std")]
mod host;

#[cfg(feature = "std")]
pub mod overflow;

#[cfg(feature = "std")]
mod native;

#[cfg(feature = "std")]
mod runtime;

#[cfg(feature = "std")]
mod thread;

#[cfg(stand_in)]
#[doc(hidden)]
pub mod standin;

#[cfg(feature = "std")]
#[doc(no_inline)]
pub use std::thread::{AccessError, LocalKey, Result, available_parallelism, panicking, yield_now};

#[cfg(feature = "std")]
pub use {
    inspect::limits::{Limit, LimitKind},
    native::Policy,
    raw::{Guard, Step},
    runtime::api::*,
    thread::*,
};

/// Runs the README's example as a doctest.
#[cfg(all(doctest, feature = "std"))]
#[doc = include_str!("../README.md")]
struct Readme;
