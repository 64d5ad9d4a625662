//! Walks a stopped thread's stack.
//!
//! A frame is undone by its module's rules. Where there are none, as in musl, its return address is
//! searched for; Go and generated code keep a chain of frame pointers instead.

use std::cell::RefCell;
use std::collections::HashMap;

use super::calls::callee;
use super::module::Module;
use super::rules::{Base, Rule};
use crate::event::{Code, Memory, Registers};
use crate::target::stopped::Stopped;

const MOST_FRAMES: usize = 64;

/// On aarch64 a return address may be signed, in the bits above these.
const ADDRESS_BITS: u64 = u64::MAX >> 16;

/// Go's functions that call on another stack. What lies above them there is left over.
const GO_SWITCHES: [&str; 4] =
    ["runtime.systemstack", "runtime.mcall", "runtime.mstart", "runtime.morestack"];

/// Says what is mapped where.
pub trait Layout {
    fn find(&mut self, address: u64) -> (Code, Option<&mut Module>);
}

pub struct Walk<'a, L> {
    layout: &'a mut L,
    memory: Pages<'a>,
}

/// Memory that is read a page at a time, since each read is a system call.
struct Pages<'a> {
    memory: &'a Stopped,
    read: RefCell<HashMap<u64, Vec<u8>>>,
}

impl<'a, L: Layout> Walk<'a, L> {
    pub fn new(layout: &'a mut L, memory: &'a Stopped) -> Self {
        Self { layout, memory: Pages { memory, read: RefCell::default() } }
    }

    /// An address inside each frame's current instruction, innermost first.
    pub fn frames(mut self, from: &Registers) -> Vec<Code> {
        let (mut frames, mut next) = (Vec::new(), Some(*from));
        while let Some(frame) = next.filter(|_| frames.len() < MOST_FRAMES) {
            frames.push(self.layout.find(frame.instruction).0);
            let is_above = |caller: &Registers| caller.stack_pointer >= frame.stack_pointer;
            next = self.caller(&frame).filter(is_above);
        }
        frames
    }

    /// The functions that the return addresses near the top of the stack followed calls of. Unlike a
    /// backtrace, this shows a function that has jumped to another.
    pub fn recent_callees(self, from: &Registers) -> Vec<Code> {
        const WORDS: usize = 32;
        let slots = (from.stack_pointer..).step_by(8).take(WORDS);
        let addresses = from.link.into_iter().chain(slots.filter_map(|it| self.memory.word(it)));
        let callees = addresses.filter_map(|address| {
            self.layout.find(address & ADDRESS_BITS).1?;
            Some(self.layout.find(callee(address & ADDRESS_BITS, &self.memory)?).0)
        });
        callees.collect()
    }

    fn caller(&mut self, frame: &Registers) -> Option<Registers> {
        let (code, Some(module)) = self.layout.find(frame.instruction) else {
            return self.by_frame_pointer(frame);
        };
        let moved =
            |address: u64| address.wrapping_add(frame.instruction).wrapping_sub(code.address);
        let symbol = module.symbols.find(code.address);
        let (function, name) = symbol.map_or((None, ""), |it| (Some(moved(it.address)), it.name));
        let changes_stacks = GO_SWITCHES.contains(&name.trim_end_matches(".abi0"));
        match module.rules.at(code.address) {
            _ if changes_stacks => None,
            Some(Rule::Outermost) => None,
            Some(Rule::Frame { base, offset, return_address, frame_pointer }) => {
                let base = match base {
                    Base::StackPointer => frame.stack_pointer,
                    Base::FramePointer => frame.frame_pointer,
                };
                let stack_pointer = base.wrapping_add_signed(offset);
                let saved = |offset| self.memory.word(stack_pointer.wrapping_add_signed(offset));
                let frame_pointer = frame_pointer.map_or(Some(frame.frame_pointer), saved)?;
                self.at(return_address.map_or(frame.link, saved)?, stack_pointer, frame_pointer)
            }
            None if !module.is_go => self.by_search(frame, function),
            None | Some(Rule::Computed) => self.by_frame_pointer(frame),
        }
    }

    /// The frame pointer points at its caller's, which the return address follows.
    fn by_frame_pointer(&self, frame: &Registers) -> Option<Registers> {
        let [frame_pointer, return_address] = self.memory.words(frame.frame_pointer)?;
        self.at(return_address, frame.frame_pointer + 16, frame_pointer)
    }

    /// A stack is full of old return addresses. The right one follows a call of this very function,
    /// which begins at `function`, or without a symbol not far before the instruction.
    fn by_search(&mut self, frame: &Registers, function: Option<u64>) -> Option<Registers> {
        const LONGEST_FUNCTION: u64 = 2048;
        const LARGEST_FRAME: u64 = 1024;
        let is_this_function = |start: u64| match function {
            Some(function) => start == function,
            None => frame.instruction.wrapping_sub(start) < LONGEST_FUNCTION,
        };
        let mut returns_from_here = |address: u64| {
            let address = address & ADDRESS_BITS;
            self.layout.find(address).1.is_some()
                && callee(address, &self.memory).is_some_and(is_this_function)
        };
        if let Some(link) = frame.link.filter(|&link| returns_from_here(link)) {
            return self.at(link, frame.stack_pointer, frame.frame_pointer);
        }
        let mut slots = (frame.stack_pointer..).step_by(8).take(LARGEST_FRAME as usize / 8);
        let slot =
            slots.find(|&slot| self.memory.word(slot).is_some_and(&mut returns_from_here))?;
        let frame_pointer = self.saved_frame_pointer(frame, slot);
        self.at(self.memory.word(slot)?, slot + 8, frame_pointer)
    }

    /// A function that uses the frame pointer for something else saves it just below its return
    /// address, in `slot`, among at most five other registers.
    fn saved_frame_pointer(&mut self, frame: &Registers, slot: u64) -> u64 {
        let below = (1..=6).map(|words| slot - 8 * words).filter(|&at| at >= frame.stack_pointer);
        let saved = below.filter_map(|at| self.memory.word(at));
        let mut candidates = saved.chain([frame.frame_pointer]).filter(|&value| value > slot);
        let begins_a_frame = |&value: &u64| {
            let return_address = self.memory.word(value.wrapping_add(8));
            return_address.is_some_and(|address| self.layout.find(address).1.is_some())
        };
        candidates.find(begins_a_frame).unwrap_or(frame.frame_pointer)
    }

    /// The frame that a call returns to, if `return_address` can be one.
    fn at(&self, return_address: u64, stack_pointer: u64, frame_pointer: u64) -> Option<Registers> {
        const LOWEST_CODE: u64 = 4096;
        let instruction = (return_address & ADDRESS_BITS).checked_sub(1)?;
        let frame = Registers { instruction, stack_pointer, frame_pointer, ..Registers::default() };
        (instruction >= LOWEST_CODE).then_some(frame)
    }
}

impl Memory for Pages<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        const PAGE: u64 = 4096;
        let (start, offset) = (address / PAGE * PAGE, (address % PAGE) as usize);
        if offset + buffer.len() > PAGE as usize {
            return self.memory.read(address, buffer);
        }
        let mut read = self.read.borrow_mut();
        let page = read.entry(start).or_insert_with(|| {
            let mut page = vec![0; PAGE as usize];
            let length = self.memory.read(start, &mut page);
            page.truncate(length);
            page
        });
        let Some(bytes) = page.get(offset..offset + buffer.len()) else { return 0 };
        buffer.copy_from_slice(bytes);
        bytes.len()
    }
}
