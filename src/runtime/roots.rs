//! What a held thread may have pointers in.

#![allow(unsafe_code)]

use std::ops::Range;

use super::identity::Thread;
use crate::raw::arch::{self, Position};

impl Thread {
    /// Its registers and live stack, for a conservative collector. `None` unless it is held at a
    /// safepoint by a stop or by [`suspend`](Self::suspend).
    ///
    /// In nested [`blocking`](crate::blocking) regions they are those at the start of the outermost.
    /// Before its closure, after it, and from [`enter_blocking`](crate::enter_blocking) to the end of that
    /// region, a thread has zeroes and an empty stack. The caller of a stop has roots too, as they were
    /// at that call, if it is among [`threads`](crate::threads).
    ///
    /// ```
    /// use std::{hint::black_box, time::Duration};
    ///
    /// let (send, receive) = std::sync::mpsc::channel();
    /// let mutator = rawthread::spawn(move || {
    ///     let object = black_box(Box::new(7));
    ///     send.send(&raw const *object as usize).unwrap();
    ///     while !rawthread::interrupted() {
    ///         rawthread::checkpoint();
    ///     }
    ///     *object
    /// });
    /// let (address, thread) = (receive.recv().unwrap(), mutator.thread());
    /// assert!(thread.roots().is_none());
    ///
    /// let is_in_use = rawthread::stop_the_world(Duration::MAX, || {
    ///     let roots = thread.roots().unwrap();
    ///     // SAFETY: the thread is held until this closure ends.
    ///     unsafe { roots.words() }.any(|word| word == address)
    /// });
    /// assert!(is_in_use.unwrap());
    /// thread.interrupt();
    /// assert_eq!(mutator.join().unwrap(), 7);
    /// ```
    pub fn roots(&self) -> Option<Roots> {
        let inner = self.inner();
        // What is left of a thread in the child of a fork may still say that it is held.
        if inner.stayed_in_parent() || !(inner.safepoint.is_held() || inner.is_stopper()) {
            return None;
        }
        let (position, layout) = (inner.position.get(), self.stack_layout()?);
        let (at, top) = (position.stack_pointer, layout.usable().end);
        let (stack, other_stack) = match at {
            0 => (top..top, None),
            _ if (layout.yellow_zone().start..top).contains(&at) => (at..top, None),
            _ => (layout.usable(), Some(at)),
        };
        Some(Roots { position, stack, other_stack })
    }
}

/// Where a held thread keeps its local variables. From [`Thread::roots`].
///
/// It is only numbers, and holds nothing: once the thread goes on they are out of date, and once it
/// has ended the stack may be unmapped.
///
/// Pointers elsewhere are the collector's to find: in thread-locals, on the heap (where a closure lies
/// until it starts, and a result until it is joined), and in the frames that run inside a
/// [`blocking`](crate::blocking) region. An optimiser may keep only a pointer into an object, or just
/// past it.
#[derive(Clone, Debug)]
pub struct Roots {
    position: Position,
    stack: Range<usize>,
    other_stack: Option<usize>,
}

impl Roots {
    /// The callee-saved registers, as they were when the thread reached the safepoint. The others hold
    /// nothing across a call.
    ///
    /// They are `rbx`, `r12` to `r15` and `rbp` on x86_64; `x19` to `x29` and `d8` to `d15` on
    /// aarch64. A function that uses one has saved its caller's value on the [`stack`](Self::stack).
    pub fn registers(&self) -> &[usize] {
        &self.position.registers
    }

    /// The addresses from the thread's stack pointer at the safepoint to the top of its stack. Both
    /// ends are aligned to a word.
    pub fn stack(&self) -> Range<usize> {
        self.stack.clone()
    }

    /// The stack pointer, if it was outside the thread's own stack: on a coroutine's, or a signal
    /// stack.
    ///
    /// Only the owner of that stack knows its top, and so must scan it. How much of the thread's own
    /// is live is not known then, so [`stack`](Self::stack) is all of it.
    pub fn other_stack(&self) -> Option<usize> {
        self.other_stack
    }

    /// The registers, and then each word of the stack.
    ///
    /// Use this and not a slice: a stack has bytes that were never initialised, and a thread in a
    /// blocking region may write to it, either of which makes a read in Rust undefined.
    ///
    /// # Safety
    ///
    /// The thread stays held from the call of [`Thread::roots`] until the last word has been read.
    pub unsafe fn words(&self) -> impl Iterator<Item = usize> {
        // SAFETY: a held thread cannot end or detach, so its stack stays mapped.
        let read = |address| unsafe { arch::peek(address) };
        self.registers().iter().copied().chain(self.stack().step_by(size_of::<usize>()).map(read))
    }
}
