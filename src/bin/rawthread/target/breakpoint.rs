//! Records one thread's calls of one function, without stopping it.
//!
//! It is a hardware breakpoint through `perf_event_open`. That writes nothing to the program, sends it
//! no signal, and goes away with a killed tracer. The kernel copies the registers and the top of the
//! stack into a buffer, which we read at the thread's next stop.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

use nix::unistd::Pid;
use perf_event::data::Record;
use perf_event::{Builder, SampleFlag, Sampler, events};

use super::stopped::Stopped;
use crate::event::{Memory, Registers, Tid};

/// Each takes a descriptor and locked memory, which the rest of the trace must not run out of.
const MOST_BREAKPOINTS: usize = 64;
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// A thread that makes more calls than this without a stop is repeating itself. They are lost.
pub const MOST_HITS: usize = 4;
const STACK_COPY: u32 = 15 << 10;
const BUFFER: usize = MOST_HITS * (16 << 10);

/// The numbers in Linux's `asm/perf_regs.h`, in rising order: the second argument, the frame pointer,
/// the link register if there is one, the stack pointer and the instruction.
const REGISTERS: &[u32] =
    if cfg!(target_arch = "x86_64") { &[4, 6, 7, 8] } else { &[1, 29, 30, 31, 32] };

pub struct Breakpoint {
    tid: Tid,
    sampler: Sampler,
}

/// A thread as it was at the function's first instruction. Memory that was not copied is read as it
/// is now.
pub struct Hit {
    pub registers: Registers,
    pub second_argument: u64,
    stack: Vec<u8>,
    rest: Stopped,
}

impl Breakpoint {
    pub fn set(tid: Tid, function: u64) -> io::Result<Self> {
        if OPEN.load(Relaxed) >= MOST_BREAKPOINTS {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let counter = Builder::new(events::Breakpoint::execute(function))
            .observe_pid(tid)
            .enabled(true)
            .sample_period(1)
            .sample(SampleFlag::REGS_USER | SampleFlag::STACK_USER)
            .sample_regs_user(REGISTERS.iter().map(|number| 1 << number).sum())
            .sample_stack_user(STACK_COPY)
            .build()?;
        let sampler = counter.sampled(BUFFER)?;
        OPEN.fetch_add(1, Relaxed);
        Ok(Self { tid, sampler })
    }

    /// The oldest that has not been taken.
    pub fn next_hit(&mut self) -> Option<Hit> {
        loop {
            let record = self.sampler.next_record()?;
            let Ok(Record::Sample(sample)) = record.parse_record() else { continue };
            let [second_argument, frame_pointer, ref link @ .., stack_pointer, instruction] =
                *sample.regs_user()?.regs
            else {
                continue;
            };
            let (link, unread) = (link.first().copied(), Registers::default());
            return Some(Hit {
                registers: Registers { instruction, stack_pointer, frame_pointer, link, ..unread },
                second_argument,
                stack: sample.stack_user()?.to_vec(),
                rest: Stopped(Pid::from_raw(self.tid)),
            });
        }
    }
}

impl Drop for Breakpoint {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}

impl fmt::Debug for Breakpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Breakpoint({})", self.tid)
    }
}

impl Memory for Hit {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let length = self.rest.read(address, buffer);
        for (byte, address) in buffer[..length].iter_mut().zip(address..) {
            let offset = address.wrapping_sub(self.registers.stack_pointer);
            *byte = self.stack.get(offset as usize).copied().unwrap_or(*byte);
        }
        length
    }
}
