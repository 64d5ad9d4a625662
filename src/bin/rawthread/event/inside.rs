//! What one thread of `explain`'s subject and its creator did between system calls, and what the
//! kernel did within them. The process is gone by the time that the model reads these.

use std::collections::HashMap;

use super::call::{CloneRequest, Span};

/// The same thing for each of the two threads.
#[derive(Debug, Default)]
pub struct Both<T> {
    pub creator: T,
    pub child: T,
}

/// One spawn and join, instruction by instruction.
#[derive(Debug, Default)]
pub struct Stepped {
    pub tracks: Both<Track>,
    pub request: Option<CloneRequest>,
    pub control_block: Option<BlockAtClone>,
    /// The child's, by name, before its first instruction. The first four are the instruction
    /// pointer, the stack pointer, the thread pointer and the result of the clone.
    pub registers: Vec<(String, u64)>,
    /// What lies at each instruction's address, if that was asked for.
    pub places: HashMap<u64, Place>,
}

/// What one thread ran.
#[derive(Debug, Default)]
pub struct Track {
    pub instructions: Vec<Instruction>,
    pub calls: Vec<SteppedCall>,
    /// The addresses in the control block whose bytes changed after the last call.
    pub changed_last: Vec<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    /// Before it ran.
    pub stack_pointer: u64,
    pub flow: Flow,
}

/// Where an instruction goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next one, or by a jump.
    Plain,
    Call,
    Return,
    /// Unwatched up to the next system call, since the thread spins until the other one acts.
    Spin,
    /// Unwatched up to the next system call, since it has run too long without one.
    Cut,
}

#[derive(Debug, Default)]
pub struct SteppedCall {
    pub name: &'static str,
    /// `None` for the calls whose arguments have a type of their own.
    pub first_argument: Option<u64>,
    /// How many instructions had run, this call's included.
    pub after: usize,
    /// The addresses in the control block whose bytes the thread changed since its last call.
    pub changed_before: Vec<u64>,
    /// Those that the kernel changed in this one.
    pub changed_by_kernel: Vec<u64>,
}

/// The child's control block, as its creator handed it to the kernel.
#[derive(Debug)]
pub struct BlockAtClone {
    pub span: Span,
    pub bytes: Vec<u8>,
    /// The addresses whose bytes had been changed since the spawn began.
    pub changed: Vec<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Place {
    /// The file's name, without its folder.
    pub module: String,
    /// As the file counts addresses.
    pub offset: u64,
    /// Outermost first: more than one where functions were inlined, and none without a symbol.
    pub functions: Vec<String>,
    /// Whether the file's debug information was found.
    pub has_lines: bool,
}

/// What the kernel did for one spawn and join.
#[derive(Debug, Default)]
pub struct Watched {
    pub events: Both<Vec<KernelEvent>>,
    /// The child's, if it was watched.
    pub thread_pointer: Option<u64>,
}

#[derive(Debug)]
pub struct KernelEvent {
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    pub at: u64,
    pub act: KernelAct,
    /// The kernel's functions, innermost first.
    pub callers: Vec<String>,
}

#[derive(Debug)]
pub enum KernelAct {
    /// The thread began this system call.
    Call(&'static str),
    PageFault {
        address: u64,
    },
    /// An object from a cache of its kind, which newer kernels name.
    Object {
        cache: Option<String>,
        bytes: u64,
    },
    /// An object from `kmalloc`.
    Memory {
        asked: u64,
        bytes: u64,
    },
    Pages {
        bytes: u64,
    },
    /// A new thread was put in a CPU's queue, by code that ran on the CPU `from`.
    Queued {
        cpu: u64,
        from: u64,
    },
    Exit,
}
