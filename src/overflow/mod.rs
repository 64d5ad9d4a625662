//! Surviving a stack overflow.
//!
//! A thread that runs into its yellow zone is let in and marked. Its next poll, a
//! [`checkpoint`](crate::checkpoint) or a [`check`], delivers a [`StackOverflow`], and the zone is
//! closed again once the thread is back above it. Code that never polls runs on into the red zone,
//! which ends the process with a report.
//!
//! Nothing unwinds or jumps out of the signal handler: that would skip destructors, and could leave
//! `malloc` locked.
//!
//! A thread that blocks `SIGSEGV` is killed by an overflow with no report, as any thread is, so
//! [`catch`] unblocks it. glibc blocks it for a moment as it starts a process or a pthread, so code
//! that does either deep in a recursion should first see that
//! [`stack::remaining`](crate::stack::remaining) is 32 KiB or more.
//!
//! ```
//! use rawthread::{checkpoint, overflow};
//!
//! fn depth(n: u64) -> u64 {
//!     checkpoint();
//!     if n == 0 { 0 } else { std::hint::black_box(depth(n - 1)) + 1 }
//! }
//!
//! rawthread::spawn(|| {
//!     assert!(overflow::catch(|| depth(u64::MAX)).is_err());
//!     assert_eq!(overflow::catch(|| depth(10)), Ok(10));
//! })
//! .join()
//! .unwrap();
//! ```

mod handler;
mod mask;
mod protection;
mod recover;
mod redeliver;
mod report;
mod signal;
mod signal_stack;
mod watch;
mod zones;

pub use handler::handle_fault;
pub(crate) use handler::install_handler;
pub(crate) use protection::Protection;
pub use recover::{StackOverflow, catch, check, critical};
pub(crate) use recover::{contained, deliver};
pub(crate) use signal::{Handler, Registers, action, call_handler, registers};
pub(crate) use signal_stack::SignalStack;
pub(crate) use watch::Watch;
pub(crate) use zones::NoZones;
