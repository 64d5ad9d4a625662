//! Walks the Java frames of a thread's stack.
//!
//! Whenever a thread leaves Java code, for the JVM or for a native method, it notes its last Java
//! frame in an anchor. From there each frame leads to its caller's:
//!
//! | Frame | Is known by | Its caller is found by |
//! |---|---|---|
//! | Interpreted | An address in the interpreter | The frame pointer |
//! | Compiled | An address in a blob of the code cache | The blob's size of frame |
//! | Entry, where the JVM called Java | The one address that such calls return to | The anchor that it saved |
//!
//! This follows `frame::sender` in HotSpot's `cpu/x86` and `cpu/aarch64`.

use anyhow::Result;

use super::classes::{Classes, Place};
use super::compiled::CodeCache;
use super::stream::Encoding;
use super::structs::{Field, Structs};
use crate::event::{Frame, Memory, Registers, Span};
use crate::target::bounded::{MOST_FRAMES, TOO_LARGE, pointer};

/// The slots of an interpreted frame, in words from its frame pointer. HotSpot's tables lack them.
const CALLERS_STACK_POINTER: i64 = -1;
const METHOD: i64 = -3;

const fn bytecode_slot(release: u64) -> i64 {
    match release {
        8 => -7,
        _ if cfg!(target_arch = "aarch64") => -9,
        _ => -8,
    }
}

/// Where `call_stub` keeps its `JavaCallWrapper`.
const CALL_WRAPPER: i64 = if cfg!(target_arch = "aarch64") { -8 } else { -6 };

pub struct Stacks {
    code_cache: CodeCache,
    bytecode_slot: i64,
    thread_anchor: u64,
    wrapper_anchor: u64,
    anchor_stack_pointer: Field,
    anchor_frame_pointer: Field,
    anchor_pc: Field,
    interpreter: Field,
    interpreter_start: Field,
    interpreter_size: Field,
    entry_return: Field,
}

/// A frame on the stack, which may stand for several Java frames or for none.
#[derive(Clone, Copy)]
struct Activation {
    pc: u64,
    stack_pointer: u64,
    frame_pointer: u64,
}

impl Stacks {
    pub fn new(structs: &Structs, release: u64) -> Result<Self> {
        Ok(Self {
            code_cache: CodeCache::new(structs, Encoding::of_release(release))?,
            bytecode_slot: bytecode_slot(release),
            thread_anchor: structs.offset("JavaThread::_anchor")?,
            wrapper_anchor: structs.offset("JavaCallWrapper::_anchor")?,
            anchor_stack_pointer: structs.field("JavaFrameAnchor::_last_Java_sp")?,
            anchor_frame_pointer: structs.field("JavaFrameAnchor::_last_Java_fp")?,
            anchor_pc: structs.field("JavaFrameAnchor::_last_Java_pc")?,
            interpreter: structs.field("AbstractInterpreter::_code")?,
            interpreter_start: structs.field("StubQueue::_stub_buffer")?,
            interpreter_size: structs.field("StubQueue::_buffer_limit")?,
            entry_return: structs.field("StubRoutines::_call_stub_return_address")?,
        })
    }

    /// The frames of the `JavaThread` at `thread`, innermost first, as far as they can be read.
    pub fn frames(&self, memory: &impl Memory, classes: &Classes, thread: u64) -> Vec<Frame> {
        let mut places = Vec::new();
        if let Some(last) = self.anchored(memory, thread + self.thread_anchor) {
            self.walk(memory, classes, last, &mut places);
        }
        named(memory, classes, places)
    }

    /// Those of a thread that is at any instruction of Java code, and so has no anchor.
    ///
    /// Which method that is in is certain, but not its line or what is inlined there. Its frame may
    /// be half built, so its callers count only if they lead all the way down.
    pub fn running_frames(
        &self,
        memory: &impl Memory,
        classes: &Classes,
        at: &Registers,
    ) -> Vec<Frame> {
        let innermost = || {
            let at = [at.instruction, at.stack_pointer, at.frame_pointer];
            let [pc, stack_pointer, frame_pointer] = at.map(|it| it % TOO_LARGE);
            let at = Activation { pc, stack_pointer, frame_pointer };
            Some(match self.interpreter(memory)?.contains(&pc) {
                true => (at.slot(memory, METHOD)?, at.caller_of_interpreted(memory)),
                false => {
                    let blob = self.code_cache.blob(memory, pc)?;
                    (
                        self.code_cache.method(memory, blob)?,
                        self.caller_of_compiled(memory, at, blob),
                    )
                }
            })
        };
        let Some((method, caller)) = innermost() else { return Vec::new() };
        let mut places = vec![Place { method, bytecode: None }];
        let outermost = caller.and_then(|caller| self.walk(memory, classes, caller, &mut places));
        if outermost.is_none() && places.len() < MOST_FRAMES {
            places.truncate(1);
        }
        named(memory, classes, places)
    }

    /// Where the JVM called the thread's outermost Java frame from.
    pub fn entry(&self, memory: &impl Memory, classes: &Classes, thread: u64) -> Option<Registers> {
        let last = self.anchored(memory, thread + self.thread_anchor)?;
        let stub = self.walk(memory, classes, last, &mut Vec::new())?.frame_pointer;
        let Activation { pc, stack_pointer, frame_pointer } =
            Activation::saved(memory, stub, stub + 16)?;
        let instruction = pc.checked_sub(1)?;
        Some(Registers { instruction, stack_pointer, frame_pointer, ..Registers::default() })
    }

    /// Returns the outermost entry frame, unless one before it makes no sense or is too far.
    fn walk(
        &self,
        memory: &impl Memory,
        classes: &Classes,
        mut at: Activation,
        places: &mut Vec<Place>,
    ) -> Option<Activation> {
        let (interpreter, entry_return) =
            (self.interpreter(memory)?, self.entry_return.get(memory)?);
        for _ in 0..2 * MOST_FRAMES {
            let slot = |index| at.slot(memory, index);
            let caller = if at.pc == entry_return {
                let earlier = self.anchored(memory, slot(CALL_WRAPPER)? + self.wrapper_anchor);
                let Some(earlier) = earlier else { return Some(at) };
                earlier
            } else if interpreter.contains(&at.pc) {
                places.push(classes.place(memory, slot(METHOD)?, slot(self.bytecode_slot)?)?);
                at.caller_of_interpreted(memory)?
            } else {
                let blob = self.code_cache.blob(memory, at.pc)?;
                places.extend(self.code_cache.places(memory, blob, at.pc, at.stack_pointer)?);
                self.caller_of_compiled(memory, at, blob)?
            };
            at = Some(caller).filter(|_| places.len() < MOST_FRAMES)?;
        }
        None
    }

    fn interpreter(&self, memory: &impl Memory) -> Option<Span> {
        let queue = self.interpreter.get(memory)?;
        let start = self.interpreter_start.of(memory, queue)?;
        Some(start..start + self.interpreter_size.of(memory, queue)?)
    }

    fn caller_of_compiled(
        &self,
        memory: &impl Memory,
        at: Activation,
        blob: u64,
    ) -> Option<Activation> {
        let end = at.stack_pointer + self.code_cache.frame_size(memory, blob)?;
        Activation::saved(memory, end.checked_sub(16)?, end)
    }

    /// `None` if the thread has no Java frame, or is running one.
    fn anchored(&self, memory: &impl Memory, anchor: u64) -> Option<Activation> {
        let stack_pointer = self.anchor_stack_pointer.of(memory, anchor)?;
        let pushed_by_call = stack_pointer.checked_sub(8)?;
        let pc = match self.anchor_pc.of(memory, anchor)? {
            0 => pointer(memory, pushed_by_call)?,
            pc => pc,
        };
        let frame_pointer = self.anchor_frame_pointer.of(memory, anchor)?;
        Some(Activation { pc, stack_pointer, frame_pointer })
    }
}

fn named(memory: &impl Memory, classes: &Classes, places: Vec<Place>) -> Vec<Frame> {
    places.into_iter().take(MOST_FRAMES).map_while(|place| classes.frame(memory, place)).collect()
}

impl Activation {
    fn slot(self, memory: &impl Memory, index: i64) -> Option<u64> {
        pointer(memory, self.frame_pointer.checked_add_signed(index * 8)?)
    }

    fn caller_of_interpreted(self, memory: &impl Memory) -> Option<Self> {
        Self::saved(memory, self.frame_pointer, self.slot(memory, CALLERS_STACK_POINTER)?)
    }

    /// Every frame begins with its caller's frame pointer and the return address, here at `pair`.
    fn saved(memory: &impl Memory, pair: u64, stack_pointer: u64) -> Option<Self> {
        /// aarch64 may sign a return address in the bits above these. And compiled code may keep
        /// any number in the frame pointer.
        const ADDRESS: u64 = (1 << 48) - 1;
        let [frame_pointer, pc] = [pair, pair + 8].map(|at| Some(memory.word(at)? & ADDRESS));
        Some(Self { pc: pc?, stack_pointer, frame_pointer: frame_pointer? })
    }
}
