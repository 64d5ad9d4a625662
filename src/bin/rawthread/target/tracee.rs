//! Questions about one traced thread.
//!
//! Whatever cannot be found out, as when the thread has been killed, is `None` or empty. Those that
//! take registers need the thread to be stopped.

use std::fs;
use std::sync::Arc;

use nix::errno::Errno;
use nix::unistd::Pid;
use rawthread::inspect::limits::Process;
use rawthread::raw::marks;

use super::control_block::ControlBlock;
use super::detaching::{detaches, joins, may_detach};
use super::inspector::Inspector;
use super::proc::{Fields, thread_name};
use super::stopped::Stopped;
use crate::event::{
    Backtrace, Call, Circumstances, Code, Frame, Frames, Memory, Registers, Signals, Span, Task,
    Tid, What,
};

/// One thread, and the means to inspect it.
pub struct Tracee<'a> {
    pub task: Task,
    pub inspect: &'a mut Inspector,
}

#[derive(Clone, Copy, Debug)]
pub struct SignalState {
    pub blocked: Signals,
    /// Those that are caught or ignored.
    pub harmless: Signals,
}

impl Tracee<'_> {
    pub(super) fn stopped(&self) -> Stopped {
        Stopped(Pid::from_raw(self.task.tid))
    }

    pub fn registers(&self) -> Option<Registers> {
        self.stopped().registers()
    }

    /// The number and the arguments of the call that it was woken from.
    pub fn interrupted_call(&self) -> Option<(u64, [u64; 6])> {
        self.stopped().interrupted_call()
    }

    /// The name that `ps` would show.
    pub fn name(&self) -> Option<String> {
        thread_name(self.task.tid)
    }

    /// The name that Java or Python has for it.
    pub fn full_name(&mut self) -> Option<String> {
        self.inspect.guest(self.task)?.name()
    }

    /// The same for the thread that it is creating.
    pub fn childs_full_name(&mut self) -> Option<String> {
        self.inspect.guest(self.task)?.child_name()
    }

    /// The id that the thread knows itself by, which in a container is not the one that we do.
    pub fn own_tid(&self) -> Tid {
        Fields::status(self.task.tid).and_then(|status| status.own_tid()).unwrap_or(self.task.tid)
    }

    /// The path of the executable.
    pub fn program(&self) -> Option<Arc<str>> {
        let path = fs::read_link(format!("/proc/{}/exe", self.task.tid)).ok()?;
        Some(path.to_string_lossy().into())
    }

    pub fn signals(&self) -> Option<SignalState> {
        let status = Fields::status(self.task.tid)?;
        let harmless = Signals(status.signals("SigCgt")?.0 | status.signals("SigIgn")?.0);
        Some(SignalState { blocked: status.signals("SigBlk")?, harmless })
    }

    /// How far the main thread's stack may grow. `None` if there is no limit.
    pub fn stack_limit(&self) -> Option<u64> {
        Process::of(self.task.tid)?.stack_limit()
    }

    /// The pages of `span` that have been touched, cut to it, from low to high.
    pub fn resident(&mut self, span: &Span) -> Option<Vec<Span>> {
        self.inspect.page_maps.of(self.task)?.resident(span)
    }

    pub fn code_at(&mut self, address: u64) -> Code {
        self.inspect.modules.code_at(self.task, address)
    }

    /// The function that begins at `address`.
    pub fn function_at(&mut self, address: u64) -> Option<Arc<Frame>> {
        let code = self.code_at(address);
        self.inspect.function(code)
    }

    /// The native calls that led to `registers`, not yet named.
    pub(super) fn backtrace_from(&mut self, registers: &Registers) -> Backtrace {
        let (memory, page_map) = (self.stopped(), self.inspect.page_maps.of(self.task));
        self.inspect.modules.backtrace(self.task, registers, &memory, page_map)
    }

    /// The calls that led to `registers`.
    pub fn frames_from(&mut self, registers: &Registers) -> Frames {
        let backtrace = self.backtrace_from(registers);
        self.inspect.frames(&backtrace)
    }

    /// The native calls that led to the system call that the thread is in, not yet named.
    pub fn backtrace(&mut self) -> Backtrace {
        let Some(mut registers) = self.registers() else { return Backtrace::default() };
        // What follows a `clone` is shared by two threads, so no unwind table can describe it.
        registers.instruction = registers.instruction.wrapping_sub(1);
        self.backtrace_from(&registers)
    }

    /// Whether one of its frames stands at `address`, as one does that a signal has interrupted there.
    pub fn is_called_from(&mut self, address: u64) -> bool {
        let (Some(registers), place) = (self.registers(), self.code_at(address)) else {
            return false;
        };
        let backtrace = self.backtrace_from(&registers);
        backtrace.iter().skip(1).any(|code| *code == place)
    }

    /// The native calls that led to `registers` earlier, when its stack was as `memory` has it.
    pub fn backtrace_in(&mut self, registers: &Registers, memory: &impl Memory) -> Backtrace {
        self.inspect.modules.backtrace(self.task, registers, memory, None)
    }

    /// Where the process has the symbol `name`, in a module whose file's name is wanted.
    pub fn address_of(&mut self, is_wanted: impl Fn(&str) -> bool, name: &str) -> Option<u64> {
        self.inspect.modules.address_of(self.task, is_wanted, name)
    }

    /// The frames of a thread that is creating another, given its [`backtrace`](Self::backtrace).
    pub fn callers(&mut self, backtrace: &Backtrace) -> Frames {
        let backtrace = self.inspect.modules.without_guesses(backtrace);
        self.inspect.mixed_frames(self.task, &backtrace)
    }

    /// The same for any thread in a call, and on below its Java frames, where the JVM called them.
    pub fn whole_stack(&mut self) -> Frames {
        let backtrace = self.backtrace();
        let upper = self.callers(&backtrace);
        let has_java = upper.iter().any(|frame| frame.language.is_some());
        let entry =
            self.inspect.guest(self.task).filter(|_| has_java).and_then(|mut it| it.java_entry());
        let lower = entry.map(|registers| self.frames_from(&registers)).unwrap_or_default();
        upper.iter().chain(&*lower).cloned().collect()
    }

    /// The state of the `JavaThread` at `address`, in this thread's JVM.
    pub fn java_state(&mut self, address: u64) -> Option<&'static str> {
        self.inspect.guest(self.task)?.java_state(address)
    }

    /// Whether the code at `address` is that with which rawthread clones or starts a thread.
    pub fn is_rawthreads(&self, address: u64) -> bool {
        let (mut code, mark) = ([0; marks::CLONE_REACH], marks::CLONE.to_ne_bytes());
        self.read(address, &mut code);
        code.windows(mark.len()).any(|bytes| bytes == mark)
    }

    /// What it does to another thread, if it is seen to be inside `pthread_join` or `pthread_detach`.
    pub fn joins_or_detaches(&mut self) -> Option<What> {
        let registers = self.registers()?;
        let (memory, page_map) = (self.stopped(), self.inspect.page_maps.of(self.task));
        let calls = self.inspect.modules.recent_calls(self.task, &registers, &memory, page_map);
        let name = |code| self.inspect.symbol(code).unwrap_or_default();
        if calls.iter().any(|call| detaches(name(call.caller)) || detaches(name(call.callee))) {
            return Some(What::Detached);
        }
        calls.iter().any(|call| joins(name(call.callee))).then_some(What::Joined)
    }

    /// `false` only if no code of the process detaches a thread.
    pub fn may_detach(&mut self) -> bool {
        let Task { pid, tid } = self.task;
        // It may have loaded a library that does.
        let code_size = || Fields::status(tid)?.bytes("VmLib");
        let known = self.inspect.may_detach.get(&pid);
        if known.is_none_or(|&(may, size)| !may && size != code_size()) {
            let size = code_size();
            self.inspect.may_detach.insert(pid, (may_detach(tid), size));
        }
        self.inspect.may_detach[&pid].0
    }

    /// How the process stands, which has just been refused `call`.
    pub fn circumstances(&mut self, call: &Call) -> Circumstances {
        self.inspect.refusals.circumstances(self.task, call)
    }

    /// The control block at the top of `span`, if that is a stack that a libc mapped.
    pub fn control_block_below(&mut self, span: Span) -> Option<ControlBlock> {
        let top = span.end.saturating_sub(ControlBlock::REACH).max(span.start)..span.end;
        // To read a page that was never touched would bring it in.
        let pages = self.resident(&top)?;
        pages.iter().rev().find_map(|page| ControlBlock::within(page, self))
    }

    /// The same for a stack that begins where `span` does, and ends anywhere in it.
    pub fn control_block_above(&mut self, span: Span) -> Option<ControlBlock> {
        const LARGEST_STACK: u64 = 256 << 20;
        const MOST_PAGES: usize = 2048;
        let end = span.end.min(span.start.saturating_add(LARGEST_STACK));
        let pages = self.resident(&(span.start..end))?;
        pages.iter().take(MOST_PAGES).find_map(|page| ControlBlock::within(page, self))
    }

    /// Whether the kernel keeps the process from us, as it does one that is not dumpable.
    pub fn is_closed_to_us(&self) -> bool {
        self.stopped().refusal_at(0) == Some(Errno::EPERM)
    }

    /// Whether nothing readable is at `address`, in a process whose memory we can read.
    pub fn faults_at(&self, address: u64) -> bool {
        self.stopped().refusal_at(address) == Some(Errno::EFAULT)
    }

    pub fn is_readable(&self, address: u64) -> bool {
        self.bytes::<1>(address).is_some()
    }
}

impl Memory for Tracee<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.stopped().read(address, buffer)
    }
}
