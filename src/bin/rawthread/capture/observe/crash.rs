//! Which thread brought its process down, and whether it had run out of stack.

use std::time::Duration;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

use crate::capture::event::Delivery;
use crate::event::{Crash, Memory, Registers, Signals, Span};
use crate::target::{SignalState, Tracee};

/// The signals that a thread brings on itself.
const CRASHES: [i32; 7] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS];

/// The last such signal that a thread's handler was given. Most handlers return, or jump out, and
/// then it was nothing.
#[derive(Debug, Default)]
pub struct Handled(Option<Box<Fault>>);

#[derive(Debug)]
struct Fault {
    at: Duration,
    signal: i32,
    address: Option<u64>,
    is_overflow: bool,
    registers: Registers,
}

impl Handled {
    /// Takes note of a signal, and returns the crash if it is the end of the process. `stack` is
    /// the thread's, if its size is fixed.
    pub fn deliver(
        &mut self,
        at: Duration,
        delivery: Delivery,
        stack: Option<&Span>,
        thread: &mut Tracee,
    ) -> Option<Crash> {
        let Delivery { signal, address, is_from_outside } = delivery;
        if is_from_outside || !CRASHES.contains(&signal) {
            return None;
        }
        let (state, registers) = (thread.signals()?, thread.registers()?);
        // A handler may raise its signal again. So does the kernel, if it finds no room to call one.
        let is_repeat = |earlier: &Fault| {
            let is_here = place(&earlier.registers) == place(&registers);
            earlier.signal == signal && address.is_none() && is_here
        };
        let fault = match self.0.take() {
            Some(it) if is_repeat(&it) || it.is_being_handled(state, thread) => *it,
            _ => {
                let overflows =
                    |address| is_overflow(address, registers.stack_pointer, stack, thread);
                let is_overflow =
                    [SIGSEGV, SIGBUS].contains(&signal) && address.is_some_and(overflows);
                Fault { at, signal, address, is_overflow, registers }
            }
        };
        if state.harmless.contains(Signals::of(&[signal])) {
            self.0 = Some(Box::new(fault));
            return None;
        }
        Some(fault.into_crash(signal, thread))
    }

    /// The thread ends its process with `status`. To report a failure from the handler is to crash.
    pub fn exit(&mut self, status: u8, thread: &mut Tracee) -> Option<Crash> {
        let fault = self.0.take().filter(|_| status != 0)?;
        let signal = fault.signal;
        let is_crash = fault.is_being_handled(thread.signals()?, thread);
        is_crash.then(|| fault.into_crash(signal, thread))
    }
}

impl Fault {
    /// Whether the handler has neither returned nor jumped out. Then the registers that the kernel
    /// saved for its return still lie above the stack pointer.
    fn is_being_handled(&self, state: SignalState, thread: &mut Tracee) -> bool {
        /// More than a handler's frames take, also those of one that prints a backtrace.
        const REACH: usize = 256 << 10;
        // Its signal is blocked, unless it was reset: by the handler, or by a fault in the handler.
        let signal = Signals::of(&[self.signal]);
        let may_be = state.blocked.contains(signal) || !state.harmless.contains(signal);
        let Some(now) = thread.registers().filter(|_| may_be) else { return false };
        let mut above = vec![[0; 8]; REACH / 8];
        thread.read(now.stack_pointer / 8 * 8, above.as_flattened_mut());
        let is_saved =
            above.windows(2).any(|pair| pair == place(&self.registers).map(u64::to_ne_bytes));
        // On the thread's own stack they may be left over, in the midst of a later, larger frame.
        let depth = self.registers.stack_pointer.wrapping_sub(now.stack_pointer);
        let may_be_stale = !self.is_overflow && depth < REACH as u64;
        is_saved && (!may_be_stale || thread.is_called_from(self.registers.instruction))
    }

    /// The frames that led to the fault are still there, since its handler has not left them.
    fn into_crash(self, last_signal: i32, thread: &mut Tracee) -> Crash {
        Crash {
            at: self.at,
            task: thread.task,
            name: thread.name(),
            program: thread.program(),
            signal: last_signal,
            first_signal: self.signal,
            address: self.address,
            is_overflow: self.is_overflow,
            frames: thread.frames_from(&self.registers),
        }
    }
}

/// In the order in which both processors' signal frames have the two.
fn place(registers: &Registers) -> [u64; 2] {
    [registers.stack_pointer, registers.instruction]
}

/// It is the stack `pointer` that tells. A stray pointer may hit the guard of a stack that is nearly
/// empty, and a large frame may step over it.
fn is_overflow(address: u64, pointer: u64, stack: Option<&Span>, thread: &Tracee) -> bool {
    /// How far below the stack pointer any code may write.
    const RED_ZONE: u64 = 1 << 10;
    /// How far below it some runtimes touch memory, to see whether there is room.
    const PROBE: u64 = 128 << 10;
    const LARGEST_FRAME: u64 = 1 << 30;
    let used = stack.map_or(PROBE, |stack| stack.end.saturating_sub(pointer));
    let reach = (used / 4).clamp(RED_ZONE, PROBE);
    let is_just_below = (pointer.saturating_sub(reach)..pointer).contains(&address);
    let is_in_frame = (pointer..pointer.saturating_add(LARGEST_FRAME)).contains(&address);
    let has_leapt = stack.is_some_and(|stack| pointer < stack.start && address < stack.start);
    let has_left_stack = || has_leapt || !thread.is_readable(pointer);
    !thread.is_readable(address) && (is_just_below || is_in_frame && has_left_stack())
}
