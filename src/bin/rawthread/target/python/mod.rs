//! Python frames and the names of Python threads, read out of a running CPython.
//!
//! ```text
//! _PyRuntime -> interpreters -> thread states -> frames -> code: function, file, table of lines
//!                                                       -> self, in Thread's own methods: _name
//! ```
//!
//! The memory may hold anything, so every loop and length has a bound, and each object must be of
//! the type that we expect.

mod layout;
mod lines;
mod objects;
#[cfg(test)]
mod tests;

use std::iter;

use anyhow::{Context, Result, ensure};

use self::layout::Layout;
use self::objects::Objects;
use super::bounded::{MOST_FRAMES, number, pointer};
use super::control_block::tid_of;
use super::roster::{Roster, linked};
use crate::event::{Awaited, Frame, Language, Memory, Tid, Wait};

/// A little more than Python's own limit on recursion.
const DEEPEST: usize = 1024;

/// One process's CPython.
pub struct Python {
    objects: Objects,
    runtime: u64,
    /// The state of each thread, by its tid.
    threads: Roster,
}

impl Python {
    /// `exports` gives the address of a symbol of CPython's. The error says why it cannot be read.
    pub fn open(
        memory: &impl Memory,
        exports: &mut dyn FnMut(&str) -> Option<u64>,
    ) -> Result<Self> {
        ensure!(exports("PyExc_EncodingWarning").is_some(), "it is older than 3.10");
        let runtime = exports("_PyRuntime").context("it does not export _PyRuntime")?;
        let layout = Layout::find(memory, runtime, exports("Py_Version"))?;
        Ok(Self { objects: Objects { layout }, runtime, threads: Roster::default() })
    }

    /// The Python frames of the thread `tid`, which is stopped or asleep, innermost first.
    /// Each `tid` here is the thread's as its own process knows it.
    pub fn frames(&mut self, memory: &impl Memory, tid: Tid) -> Vec<Frame> {
        // A thread may have been missed while the list was changing, or before its first frame.
        let state = self.state(memory, tid).or_else(|| {
            self.threads.forget();
            self.state(memory, tid)
        });
        let frames = self.stack(memory, state).map_while(|frame| self.frame(memory, frame));
        // From 3.13, a frame of this name may come between a constructor and its caller.
        frames.filter(|frame| frame.file.as_deref() != Some("__init__")).take(MOST_FRAMES).collect()
    }

    /// The `name` of the `threading.Thread` that `tid` runs.
    pub fn thread_name(&mut self, memory: &impl Memory, tid: Tid) -> Option<String> {
        let state = self.state(memory, tid);
        self.name_in(memory, self.stack(memory, state).last()?, "_bootstrap")
    }

    /// The `name` of the `threading.Thread` that `tid` is starting.
    pub fn child_name(&mut self, memory: &impl Memory, tid: Tid) -> Option<String> {
        let state = self.state(memory, tid);
        self.name_in(memory, self.stack(memory, state).next()?, "start")
    }

    /// The join that `tid` is in, and the thread that it waits for.
    pub fn join(&mut self, memory: &impl Memory, tid: Tid) -> Option<(Wait, Option<Tid>)> {
        let state = self.state(memory, tid);
        let mut innermost = self.stack(memory, state).take(2);
        let thread = innermost.find_map(|frame| self.thread_in(memory, frame, "join"))?;
        let id = self.objects.attribute(memory, thread, "_native_id")?;
        Some((Wait::new(Awaited::Join, thread), Some(self.objects.small_int(memory, id)?)))
    }

    /// `self._name`, if `frame` is that of `Thread`'s `method`.
    fn name_in(&self, memory: &impl Memory, frame: u64, method: &str) -> Option<String> {
        let thread = self.thread_in(memory, frame, method)?;
        self.objects.text(memory, self.objects.attribute(memory, thread, "_name")?)
    }

    /// `self` itself.
    fn thread_in(&self, memory: &impl Memory, frame: u64, method: &str) -> Option<u64> {
        let Frame { function, file, .. } = self.frame(memory, frame)?;
        if *function? != *method || !file?.ends_with("/threading.py") {
            return None;
        }
        reference(memory, frame + self.objects.layout.frame.locals)
    }

    fn state(&mut self, memory: &impl Memory, tid: Tid) -> Option<u64> {
        const NEXT_THREAD: u64 = 8;
        let (layout, runtime) = (&self.objects.layout, self.runtime);
        // Until a new thread runs, its state may have its creator's id, but it has no frame.
        let id = |state| {
            top_frame(memory, layout, state)?;
            tid_of(pointer(memory, state + layout.thread_id)?, memory)?.try_into().ok()
        };
        let interpreters =
            linked(memory, runtime + layout.first_interpreter, layout.next_interpreter);
        let states =
            interpreters.flat_map(|it| linked(memory, it + layout.first_thread, NEXT_THREAD));
        self.threads.find(tid as u64, id, || states)
    }

    /// The addresses of the thread's frames.
    fn stack(&self, memory: &impl Memory, state: Option<u64>) -> impl Iterator<Item = u64> {
        /// From 3.12, a frame with this owner or a higher one only marks a call from C.
        const NOT_PYTHON: u64 = 3;
        let layout = &self.objects.layout;
        let top = state.and_then(|state| top_frame(memory, layout, state));
        let caller =
            move |frame: &u64| pointer(memory, frame + layout.frame.caller).filter(|&it| it != 0);
        let owner = match (layout.minor, layout.has_gil) {
            (..12, _) => None,
            (12 | 13, _) => Some(70),
            (_, true) => Some(74),
            (_, false) => Some(78),
        };
        let is_python = move |frame: &u64| {
            owner.and_then(|at| number(memory, frame + at, 1)).is_none_or(|it| it < NOT_PYTHON)
        };
        iter::successors(top, caller).take(2 * DEEPEST).filter(is_python)
    }

    fn frame(&self, memory: &impl Memory, frame: u64) -> Option<Frame> {
        let (objects, layout) = (&self.objects, &self.objects.layout);
        let code = reference(memory, frame + layout.frame.code)?;
        objects.is_a(memory, code, c"code")?;
        let text = |offset| objects.text(memory, objects.field(memory, code, offset)?);
        let offset = self.instruction(memory, frame, code);
        Some(Frame {
            function: Some(text(layout.code.name)?.into()),
            file: text(layout.code.file).map(Into::into),
            line: offset.and_then(|offset| self.line(memory, code, offset)),
            module: None,
            address: 0,
            language: Some(Language::Python),
        })
    }

    /// How many bytes into its code `frame` has come.
    fn instruction(&self, memory: &impl Memory, frame: u64, code: u64) -> Option<u64> {
        const WHICH_COPY: u64 = 72;
        let layout = &self.objects.layout;
        let at = frame + layout.frame.instruction;
        let start = match (layout.minor, layout.has_gil) {
            (10, _) => return Some(2 * number(memory, at, 4)?),
            // Each thread runs a copy of its own, and the code has an array of them.
            (14.., false) => {
                let copies = self.objects.field(memory, code, layout.code.instructions)?;
                pointer(memory, copies + 8 + 8 * number(memory, frame + WHICH_COPY, 4)?)?
            }
            _ => code + layout.header() + layout.code.instructions,
        };
        pointer(memory, at)?.checked_sub(start)
    }

    fn line(&self, memory: &impl Memory, code: u64, offset: u64) -> Option<u32> {
        let (objects, layout) = (&self.objects, &self.objects.layout);
        let table = objects.bytes(memory, objects.field(memory, code, layout.code.lines)?)?;
        let first = memory.int(code + layout.header() + layout.code.first_line)?;
        let find = if layout.minor == 10 { lines::from_pairs } else { lines::from_locations };
        (i64::from(first) + find(&table, offset)?).try_into().ok()
    }
}

fn top_frame(memory: &impl Memory, layout: &Layout, state: u64) -> Option<u64> {
    let word = pointer(memory, state + layout.thread_frame)?;
    // These two keep it in a `_PyCFrame`, on the C stack.
    let frame = match layout.minor {
        11 => pointer(memory, word + 8)?,
        12 => pointer(memory, word)?,
        _ => word,
    };
    (frame != 0).then_some(frame)
}

/// From 3.14, a frame's references have tags in their lowest bits.
fn reference(memory: &impl Memory, address: u64) -> Option<u64> {
    Some(pointer(memory, address)? & !3)
}
