//! What the unwinder asks about a process's code.

use super::memory::Memory;
use super::rule::Rule;

/// What lies at an address, and so how to find the caller of a frame that is there.
#[derive(Clone, Debug)]
pub enum Site {
    /// Code that an unwind table describes.
    Described(Rule),
    /// Compiled code that none describes.
    Undescribed {
        /// Where its function begins, if a symbol says.
        function: Option<u64>,
    },
    /// Code that is likely to keep a chain of frame pointers, as generated code does.
    Chained,
    /// Code that has no caller.
    Outermost,
    /// No code at all.
    Data,
}

/// The process whose thread is being unwound.
pub trait Process: Memory {
    /// What lies at `address`.
    fn site(&mut self, address: u64) -> Site;

    /// Whether `address` is already known to be code. It is asked of guesses, and must be quick.
    fn is_known_code(&mut self, address: u64) -> bool;
}
