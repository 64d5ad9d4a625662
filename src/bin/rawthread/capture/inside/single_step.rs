//! Follows a creator and its child one instruction at a time.
//!
//! Only one of the two moves at any moment, and it goes on until it would sleep on a futex. So each
//! run takes the same way, and whatever changes in the control block was changed by the thread that
//! moved.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::{iter, mem};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::instruction::{self, BREAKPOINT, Exit, Kind, PAST_BREAKPOINT, SYSTEM_CALL_LENGTH};
use super::subject::{Finished, Subject, enter_call, finish_call, is_gone, resume};
use crate::event::{
    BlockAtClone, Both, CloneRequest, Flow, Instruction, Memory, Op, Registers, Span, Stepped,
    SteppedCall, Track,
};
use crate::model::BOUNDARY;
use crate::target::stopped::Stopped;

/// How many instructions are followed from one system call to the next. A step takes some 15 µs.
/// Unoptimised, our own spawn needs the larger number.
const LONGEST_STRETCH: usize = if cfg!(debug_assertions) { 20_000 } else { 12_000 };

pub struct Stepper {
    subject: Subject,
    /// Unlike `process_vm_writev`, this may write to code.
    memory: File,
    kinds: HashMap<u64, Kind>,
    /// Where the control block lies from the thread pointer, if it is to be watched.
    extent: Option<Range<i64>>,
    /// The latest control block, and what it held when we last looked.
    block: Option<(Span, Vec<u8>)>,
    /// The spawn in hand, but for its tracks.
    stepped: Stepped,
}

struct Thread {
    tid: Pid,
    track: Track,
    state: State,
}

enum State {
    Runs,
    /// It has entered this call, and would sleep in it.
    Waits(Op),
    Done,
}

impl Stepper {
    pub fn new(subject: Subject, control_block: Option<Range<i64>>) -> Result<Self> {
        let memory =
            File::options().read(true).write(true).open(format!("/proc/{}/mem", subject.pid))?;
        let (kinds, block, stepped) = Default::default();
        Ok(Self { subject, memory, kinds, extent: control_block, block, stepped })
    }

    pub fn pid(&self) -> Pid {
        self.subject.pid
    }

    /// Follows the next spawn and join, from the boundary before it to the one after.
    pub fn next_spawn(&mut self) -> Result<Stepped> {
        self.subject.pass_boundaries(1)?;
        self.subject.hold_children()?;
        self.changes();
        let mut creator = Thread::new(self.subject.pid);
        let mut child = None;
        loop {
            let mut has_moved = self.take_turn(&mut creator, &mut child)?;
            let child = child.as_mut().context("the process made no thread")?;
            has_moved |= self.take_turn(child, &mut None)?;
            if matches!((&creator.state, &child.state), (State::Done, State::Done)) {
                let boundary = creator.track.calls.pop();
                creator.track.changed_last =
                    boundary.map(|it| it.changed_before).unwrap_or_default();
                let tracks = Both { creator: creator.track, child: mem::take(&mut child.track) };
                return Ok(Stepped { tracks, ..mem::take(&mut self.stepped) });
            }
            ensure!(has_moved, "each thread waits for the other");
        }
    }

    /// Runs `thread` until it is done or would sleep. Says whether it could move at all.
    fn take_turn(&mut self, thread: &mut Thread, child: &mut Option<Thread>) -> Result<bool> {
        let mut op = match &thread.state {
            State::Runs => self.step_to_call(thread)?,
            State::Waits(op) if !would_sleep(thread.tid, op) => op.clone(),
            _ => return Ok(false),
        };
        while !would_sleep(thread.tid, &op) {
            if let Op::Clone(request) = &op {
                self.before_clone(request);
            }
            let finished = finish_call(thread.tid)?;
            let changed = self.changes_after_clone();
            let call = thread.track.calls.last_mut().context("the thread is in no call")?;
            call.changed_by_kernel = changed;
            match (op, finished) {
                (Op::Other(BOUNDARY, _), _) | (_, Finished::Exited) => {
                    thread.state = State::Done;
                    return Ok(true);
                }
                // The last thread's block is gone, and fresh memory has taken its place.
                (Op::Map { length, .. }, Finished::Returned(Some(start))) => {
                    self.block.take_if(|(span, _)| (start..start + length).contains(&span.start));
                }
                (_, Finished::Cloned(tid)) => {
                    self.stepped.registers = named_registers(tid)?;
                    *child = Some(Thread::new(tid));
                }
                _ => {}
            }
            op = self.step_to_call(thread)?;
        }
        thread.state = State::Waits(op);
        Ok(true)
    }

    /// Only the clone says where the control block is. What was there before is either the last
    /// thread's block or fresh memory.
    fn before_clone(&mut self, request: &CloneRequest) {
        let is_repeat = self.stepped.request.replace(request.clone()).is_some();
        let Some(Range { start, end }) = self.extent.clone().filter(|_| !is_repeat) else { return };
        let span = request.tls.wrapping_add_signed(start)..request.tls.wrapping_add_signed(end);
        self.block.take_if(|(known, _)| *known != span);
        self.block.get_or_insert((span.clone(), vec![0; (end - start) as usize]));
        let changed = self.changes();
        let bytes = self.block.iter().flat_map(|(_, bytes)| bytes).copied().collect();
        self.stepped.control_block = Some(BlockAtClone { span, bytes, changed });
    }

    /// Steps `thread` until it has entered its next system call.
    fn step_to_call(&mut self, thread: &mut Thread) -> Result<Op> {
        let (tid, Track { instructions, calls, .. }) = (thread.tid, &mut thread.track);
        let limit = instructions.len() + LONGEST_STRETCH;
        loop {
            let Registers { instruction: address, stack_pointer, .. } = registers(tid)?;
            let at = |flow| Instruction { address, stack_pointer, flow };
            match self.kind_at(address) {
                Kind::SystemCall => break,
                _ if instructions.len() >= limit => break instructions.push(at(Flow::Cut)),
                Kind::Steppable(Flow::Spin) => break instructions.push(at(Flow::Spin)),
                Kind::Steppable(flow) => {
                    ensure!(!is_gone(resume(tid, ptrace::step)?), "the process ended early");
                    instructions.push(at(flow));
                }
                Kind::Unsteppable(exits) => {
                    let count = self.run_through(tid, address, &exits)?;
                    instructions.extend(iter::repeat_n(at(Flow::Plain), count));
                }
            }
        }
        let op = enter_call(tid)?;
        let Registers { instruction, stack_pointer, .. } = registers(tid)?;
        let address = instruction - SYSTEM_CALL_LENGTH;
        instructions.push(Instruction { address, stack_pointer, flow: Flow::Plain });
        let (changed_before, changed_by_kernel) = (self.changes_after_clone(), Vec::new());
        let first_argument = if let Op::Other(_, [first, ..]) = op { Some(first) } else { None };
        calls.push(SteppedCall {
            name: op.name(),
            first_argument,
            after: instructions.len(),
            changed_before,
            changed_by_kernel,
        });
        Ok(op)
    }

    fn kind_at(&mut self, address: u64) -> Kind {
        let read = || {
            // Near the end of a mapping there is less to read, and no less than the instruction.
            let mut code = [0; size_of::<instruction::Bytes>()];
            let _ = self.memory.read_at(&mut code, address);
            instruction::kind(&code)
        };
        self.kinds.entry(address).or_insert_with(read).clone()
    }

    /// Runs from `address` to a breakpoint at one of `exits`. Says how many instructions that was.
    fn run_through(&self, tid: Pid, address: u64, exits: &[Exit]) -> Result<usize> {
        let place = |exit: &Exit| address.wrapping_add_signed(exit.to);
        let mut covered = Vec::new();
        for at in exits.iter().map(place) {
            let mut code = [0; BREAKPOINT.len()];
            self.memory.read_exact_at(&mut code, at)?;
            self.memory.write_all_at(BREAKPOINT, at)?;
            covered.push((at, code));
        }
        resume(tid, ptrace::cont)?;
        // Backwards, since two exits may be one place.
        covered.iter().rev().try_for_each(|(at, code)| self.memory.write_all_at(code, *at))?;
        let reached = registers(tid)?.instruction - PAST_BREAKPOINT;
        #[cfg(target_arch = "x86_64")]
        ptrace::setregs(tid, libc::user_regs_struct { rip: reached, ..ptrace::getregs(tid)? })?;
        match exits.iter().find(|exit| place(exit) == reached) {
            Some(exit) => Ok(exit.instructions),
            None => bail!("the thread stopped at {reached:#x}, where it has no breakpoint"),
        }
    }

    fn changes_after_clone(&mut self) -> Vec<u64> {
        if self.stepped.request.is_some() { self.changes() } else { Vec::new() }
    }

    /// The addresses in the control block whose bytes have changed since the last look.
    fn changes(&mut self) -> Vec<u64> {
        let Some((span, bytes)) = &mut self.block else { return Vec::new() };
        let before = bytes.clone();
        // What has been unmapped stays as it was.
        Stopped(self.subject.pid).read(span.start, bytes);
        let pairs = span.clone().zip(before.iter().zip(&*bytes));
        pairs.filter(|(_, (before, now))| before != now).map(|(address, _)| address).collect()
    }
}

impl Thread {
    fn new(tid: Pid) -> Self {
        Self { tid, track: Track::default(), state: State::Runs }
    }
}

fn registers(tid: Pid) -> Result<Registers> {
    Stopped(tid).registers().context("cannot read the thread's registers")
}

#[cfg(target_arch = "x86_64")]
fn named_registers(tid: Pid) -> Result<Vec<(String, u64)>> {
    let all = ptrace::getregs(tid)?;
    macro_rules! named {
        ($($name:ident)*) => { vec![$((stringify!($name).to_owned(), all.$name)),*] };
    }
    Ok(named!(rip rsp fs_base rax rbx rdx rsi rdi rbp r8 r9 r10 r12 r13 r14 r15))
}

#[cfg(target_arch = "aarch64")]
fn named_registers(tid: Pid) -> Result<Vec<(String, u64)>> {
    const NT_PRSTATUS: usize = 1;
    let Registers { instruction, stack_pointer, thread_pointer, .. } = registers(tid)?;
    let special = [("pc", instruction), ("sp", stack_pointer), ("tpidr_el0", thread_pointer)];
    let general = Stopped(tid).register_set::<31>(NT_PRSTATUS).into_iter().flatten();
    let general = general.enumerate().map(|(number, value)| (format!("x{number}"), value));
    Ok(special.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(general).collect())
}

fn would_sleep(tid: Pid, op: &Op) -> bool {
    matches!(op, Op::Futex(futex) if futex.waits() && Stopped(tid).int(futex.word) == Some(futex.value as i32))
}
