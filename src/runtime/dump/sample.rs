//! A copy of a thread's registers and stack, which the thread makes itself in a signal handler.
//!
//! Unwinding in the handler would be simpler, but the unwinder takes locks that the interrupted
//! thread may hold, and trusts tables that may be wrong at an arbitrary instruction.

#![allow(unsafe_code)]

use std::ops::Range;

use crate::overflow::{Registers, Watch, registers};

pub(super) const WORD: usize = size_of::<usize>();
pub(super) const MOST_WORDS: usize = (1 << 20) / WORD;

/// Where a thread was when the signal came.
#[derive(Clone, Default)]
pub(super) struct Position {
    pub(super) registers: Registers,
    /// The addresses that are worth copying.
    pub(super) stack: Range<usize>,
    /// The bytes of stack in use, if the thread was on its own.
    pub(super) used: Option<usize>,
}

impl Position {
    /// # Safety
    ///
    /// The caller is a signal handler on a thread in the registry, and `context` is its argument.
    pub(super) unsafe fn of(context: &libc::ucontext_t) -> Self {
        /// On x86_64 a function may keep data this far below the stack pointer.
        const BELOW: usize = 128;
        let registers = registers(context);
        let here = registers.stack_pointer;
        // SAFETY: the libc knows every thread in the registry, and the watch is not kept.
        let readable = unsafe { Watch::find() }.and_then(Watch::open_stack);
        let Some(readable) = readable.filter(|stack| stack.contains(&here)) else {
            return Self { registers, ..Self::default() };
        };
        let start = readable.start.max(here / WORD * WORD - BELOW);
        let stack = start..readable.end.min(start + MOST_WORDS * WORD);
        Self { registers, stack, used: Some(readable.end - here) }
    }

    pub(super) fn words(&self) -> usize {
        self.stack.len() / WORD
    }
}

/// A thread at one instant.
pub(super) struct Sample<'a> {
    pub(super) position: &'a Position,
    /// What `position.stack` held.
    pub(super) words: &'a [usize],
}

impl Sample<'_> {
    /// What the stack held at `address`, if that was copied.
    pub(super) fn word_at(&self, address: usize) -> Option<usize> {
        self.words.get(address.wrapping_sub(self.position.stack.start) / WORD).copied()
    }
}
