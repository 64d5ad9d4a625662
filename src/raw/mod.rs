//! The parts of a thread, with no `std`, no allocation and no libc.
//!
//! | Part | What it is |
//! |---|---|
//! | [`clone`], [`clone3`], [`CloneFlags`] | The system call that makes a thread |
//! | [`Stack`], [`StackSizes`], [`Guard`] | A stack from `mmap`, with red and yellow zones |
//! | [`Handshake`] | The gate a new thread waits at |
//! | [`TidWord`] | The word the kernel clears when a thread is gone |
//! | [`SignalSet`], [`futex`], [`syscall`], [`linux`] | What those are built on |
//! | [`bare`] | All of the above, put together |
//!
//! Left out on purpose: thread-local storage. Its layout belongs to the libc, so it is the business
//! of the safe API.

#![cfg_attr(not(feature = "std"), allow(dead_code, reason = "the upper layers use these"))]

pub(crate) mod arch;
pub mod bare;
mod clone;
mod error;
mod flags;
pub mod futex;
mod guard;
mod handshake;
mod join;
mod layout;
#[doc(hidden)]
pub mod marks;
mod rules;
mod signal;
mod spin_credit;
pub(crate) mod stack;
pub(crate) mod syscall;
pub(crate) mod valgrind;

pub use arch::Entry;
pub use clone::{CloneArgs, clone, clone3};
pub use error::{Errno, Error, Step};
pub use flags::{Clone3Flags, CloneFlags};
pub use guard::{Guard, guard_regions_work};
pub use handshake::{Handshake, Phase, Verdict};
pub use join::TidWord;
#[cfg(any(stand_in, all(feature = "std", target_env = "musl")))]
pub(crate) use join::spin_until;
pub use layout::{StackLayout, StackSizes};
/// The kernel's own numbers and structures, for [`syscall`]: `__NR_getpid` and the like.
pub use linux_raw_sys::general as linux;
pub use rules::CloneCall;
pub use signal::SignalSet;
pub use stack::{Stack, page_size};
pub use syscall::{syscall, tid};
