//! Questions about a traced thread. The source answers them, so that the model makes no call.

use std::sync::Arc;
use std::time::Duration;

use super::call::{Call, Memory, Span, Tid};
use super::circumstances::Circumstances;
use super::signals::Signals;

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

#[derive(Clone, Copy, Debug)]
pub struct SignalState {
    pub blocked: Signals,
    /// Those that are caught or ignored.
    pub harmless: Signals,
}

/// Whatever cannot be found out, as when the thread has been killed, is `None` or empty.
pub trait Inspect {
    fn read(&self, task: Task, address: u64, buffer: &mut [u8]) -> usize;
    /// The thread must be stopped.
    fn registers(&self, task: Task) -> Option<Registers>;
    /// The name that `ps` would show.
    fn name(&self, task: Task) -> Option<String>;
    /// The path of the executable.
    fn program(&self, task: Task) -> Option<String>;
    fn signals(&self, task: Task) -> Option<SignalState>;
    /// The pages of `span` that have been touched, cut to it, from low to high.
    fn resident(&mut self, task: Task, span: &Span) -> Option<Vec<Span>>;
    /// The calls that led to `registers`.
    fn backtrace(&mut self, task: Task, registers: &Registers) -> Backtrace;
    /// The functions that the innermost few frames were entered by, and perhaps some earlier ones.
    fn recent_callees(&mut self, task: Task, registers: &Registers) -> Vec<Code>;
    fn code_at(&mut self, task: Task, address: u64) -> Code;
    /// The function's name as the linker knows it. This is quick: it reads no debug information.
    fn symbol(&self, code: Code) -> Option<&str>;
    fn is_go(&self, code: Code) -> bool;
    /// How the process stands, which has just been refused `call`.
    fn circumstances(&mut self, task: Task, call: &Call) -> Circumstances;
    /// The time spent reading programs and libraries since this was last called.
    fn take_delay(&mut self) -> Duration;
    /// Says that process `pid` has mapped new code, runs another program, or is gone.
    fn forget(&mut self, pid: Tid);
}

/// One thread, and the means to inspect it.
pub struct Tracee<'a> {
    pub task: Task,
    pub inspect: &'a mut dyn Inspect,
}

impl Tracee<'_> {
    pub fn registers(&self) -> Option<Registers> {
        self.inspect.registers(self.task)
    }

    pub fn name(&self) -> Option<String> {
        self.inspect.name(self.task)
    }

    pub fn code_at(&mut self, address: u64) -> Code {
        self.inspect.code_at(self.task, address)
    }

    /// The backtrace of a thread that is stopped in a system call.
    pub fn callers(&mut self) -> Backtrace {
        let Some(mut registers) = self.registers() else { return Backtrace::default() };
        // What follows a `clone` is shared by two threads, so no unwind table can describe it.
        registers.instruction = registers.instruction.wrapping_sub(1);
        self.inspect.backtrace(self.task, &registers)
    }

    pub fn is_readable(&self, address: u64) -> bool {
        self.bytes::<1>(address).is_some()
    }
}

impl Memory for Tracee<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.inspect.read(self.task, address, buffer)
    }
}
