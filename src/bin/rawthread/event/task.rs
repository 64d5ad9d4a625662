//! A thread of another process, and where it stands.

use std::sync::Arc;

use super::call::Tid;

/// A thread, and the process that it is part of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Task {
    pub pid: Tid,
    pub tid: Tid,
}

/// An instruction, by an address that is the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    /// The source's number for the program or library. `None` for generated code.
    pub module: Option<usize>,
    /// As the module's file counts addresses; without a module, as the process does.
    pub address: u64,
}

/// An instruction in each frame, innermost first.
pub type Backtrace = Arc<[Code]>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    pub instruction: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    /// The return address, on aarch64.
    pub link: Option<u64>,
    pub thread_pointer: u64,
    /// Where Go's `clone` keeps the function that the child is to call.
    pub go_entry: u64,
    /// Where rawthread's does, and on aarch64 glibc's.
    pub entry: u64,
}
