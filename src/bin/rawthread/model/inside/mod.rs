//! What happens inside each step: the functions that ran, the fields of the control block that they
//! changed, and the kernel's work.
//!
//! A thread cannot be traced, stepped and left to the kernel all at once, so these come from three
//! runs of one program. Their system calls are the same, and by those they are laid side by side.

mod align;
mod convention;
mod fields;
mod functions;
mod kernel;
mod steps;
#[cfg(test)]
mod tests;

pub use align::align;
pub use convention::{Convention, Holding};
pub use fields::Field;
pub use functions::{Aside, Function};
pub use kernel::{KernelWork, kept_by_each, median_wait};
pub use steps::{Inside, Outline, from_instructions, from_kernel};
