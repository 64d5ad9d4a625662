//! Which thread brought its process down, and whether it had run out of stack.

use std::sync::Arc;
use std::time::Duration;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

use super::memory_map::MemoryMap;
use crate::event::{Backtrace, Delivery, Signals, Task, Tracee};

/// The signals that a thread brings on itself.
const CRASHES: [i32; 7] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS];

#[derive(Clone, Debug)]
pub struct Crash {
    pub at: Duration,
    pub task: Task,
    pub name: Option<String>,
    pub program: Option<Arc<str>>,
    /// The signal that ended the process, or whose handler did.
    pub signal: i32,
    /// The signal that began it. Rust's handler, for one, answers a `SIGSEGV` with a `SIGABRT`.
    pub first_signal: i32,
    pub address: Option<u64>,
    pub is_overflow: bool,
    pub frames: Backtrace,
}

/// The signal that a thread's handler is at work on. Most handlers return, and then it was nothing.
#[derive(Debug, Default)]
pub struct Fault(Option<Box<Crash>>);

impl Fault {
    /// Takes note of a signal, and returns the crash if it is the end of the process.
    pub fn deliver(
        &mut self,
        at: Duration,
        delivery: Delivery,
        map: Option<&MemoryMap>,
        thread: &mut Tracee,
    ) -> Option<Crash> {
        let Delivery { signal, address, is_from_outside } = delivery;
        if is_from_outside || !CRASHES.contains(&signal) {
            return None;
        }
        let state = thread.inspect.signals(thread.task)?;
        let is_in_handler =
            |earlier: &Crash| state.blocked.contains(Signals::of(&[earlier.signal]));
        // A handler may raise its signal again. So does the kernel, if it finds no room to call one.
        let is_repeat = |earlier: &Crash| earlier.signal == signal && address.is_none();
        let crash = match self.0.take() {
            Some(earlier) if is_in_handler(&earlier) || is_repeat(&earlier) => {
                Crash { signal, ..*earlier }
            }
            _ => {
                let registers = thread.registers()?;
                let overflows =
                    |address| is_overflow(address, registers.stack_pointer, map, thread);
                Crash {
                    at,
                    task: thread.task,
                    name: None,
                    program: None,
                    signal,
                    first_signal: signal,
                    address,
                    is_overflow: [SIGSEGV, SIGBUS].contains(&signal)
                        && address.is_some_and(overflows),
                    frames: thread.inspect.backtrace(thread.task, &registers),
                }
            }
        };
        if state.harmless.contains(Signals::of(&[signal])) {
            self.0 = Some(Box::new(crash));
            return None;
        }
        Some(crash)
    }

    /// The thread returns from a handler.
    pub fn clear(&mut self) {
        self.0 = None;
    }

    /// The thread ends its process. That is a crash if it does so from the handler.
    pub fn exit(&mut self, thread: &Tracee) -> Option<Crash> {
        let crash = self.0.take()?;
        let blocked = thread.inspect.signals(thread.task)?.blocked;
        blocked.contains(Signals::of(&[crash.signal])).then_some(*crash)
    }
}

/// A main thread has no map, and a large frame can step over a guard. Both show by the stack pointer.
fn is_overflow(address: u64, pointer: u64, map: Option<&MemoryMap>, thread: &Tracee) -> bool {
    /// How far below the stack pointer code touches memory, to see whether it may grow.
    const PROBE: u64 = 64 << 10;
    const LARGEST_FRAME: u64 = 1 << 30;
    let is_probe = (pointer.saturating_sub(PROBE)..pointer).contains(&address);
    let is_in_frame = (pointer..pointer.saturating_add(LARGEST_FRAME)).contains(&address);
    let has_left_stack =
        || !thread.is_readable(pointer) || map.is_some_and(|map| map.is_below_stack(pointer));
    map.is_some_and(|map| map.is_guard(address))
        || !thread.is_readable(address) && (is_probe || is_in_frame && has_left_stack())
}
