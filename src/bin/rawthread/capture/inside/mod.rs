//! Looks between and below the system calls of `explain`'s subject, which is a program of our own
//! that makes one thread at a time, each between two boundary calls.
//!
//! `single_step` follows both threads instruction by instruction. `kernel` lets them run, and reads
//! what the kernel's tracepoints say of them. Neither is meant for another program.

mod instruction;
mod kernel;
mod single_step;
mod subject;
mod tracepoint;

pub use kernel::Kernel;
pub use single_step::Stepper;
pub use subject::Subject;
