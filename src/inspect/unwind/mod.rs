//! Turns a thread's registers and stack into the calls that led there.
//!
//! The library's thread dump and the command share this. It reads memory only through [`Memory`],
//! so a wrong table or a corrupt stack can cut a backtrace short, but cannot crash or hang the
//! caller. It allocates, and must not run in a signal handler.
//!
//! | A frame in | Is undone by |
//! |---|---|
//! | Code with unwind tables | The table's rule, which `gimli` reads: `table.rs`, `rule.rs` |
//! | The return from a signal handler | The registers that the kernel saved: `signal.rs` |
//! | Code without tables, such as musl | A search for the return address: `search.rs` |
//! | Generated code | The chain of frame pointers |
//!
//! `framehop` would do the first and the last. But 0.16 does not read the tables of aarch64 code that
//! signs its return addresses, never returns from an expression that loops, and silently takes the
//! frame pointer where it has no rule.

mod calls;
mod memory;
mod process;
mod registers;
mod rule;
mod search;
mod signal;
mod table;
mod walk;

pub use calls::{Call, call_before};
pub use memory::Memory;
pub use process::{Process, Site};
pub use registers::Registers;
pub use rule::Rule;
pub use table::{Section, Table};
pub use walk::backtrace;

#[cfg(test)]
mod tests;
