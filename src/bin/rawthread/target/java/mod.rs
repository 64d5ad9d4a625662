//! Java frames and the names of Java threads, read out of a running HotSpot JVM.
//!
//! Nothing runs in the JVM for this, and nothing is written to it. It is all done by reading its
//! memory, as the JDK's serviceability agent does.
//!
//! ```text
//! tid --threads--> JavaThread --stack, compiled--> method, bytecode --classes--> Frame
//!                             --heap, zgc--------> name
//!                             --locks------------> the thread that it waits for
//! ```
//!
//! `structs` has the offsets that these need, from the JVM itself. The memory may hold anything, so
//! every loop and length has a bound, and what makes no sense is `None`.

mod classes;
mod compiled;
mod heap;
mod locks;
mod stack;
mod stream;
mod structs;
#[cfg(test)]
mod tests;
mod threads;
mod zgc;

use anyhow::Result;

use self::classes::Classes;
use self::heap::Heap;
use self::locks::{Locks, Reader};
use self::stack::Stacks;
use self::stream::Encoding;
use self::structs::{Exports, Structs};
use self::threads::Threads;
use super::bounded::TOO_LARGE;
use crate::event::{Frame, Memory, Registers, Tid, Wait};

/// One process's JVM.
pub struct Jvm {
    structs: Structs,
    threads: Threads,
    classes: Classes,
    stacks: Stacks,
    /// Frames and names can do without these.
    locks: Option<Locks>,
    /// Learnt when the first name is asked for.
    heap: Option<Heap>,
}

impl Jvm {
    /// The error says what this JVM lacks.
    pub fn open(memory: &impl Memory, exports: Exports) -> Result<Self> {
        let structs = Structs::read(memory, exports)?;
        let release = structs.release(memory)?;
        Ok(Self {
            threads: Threads::new(&structs)?,
            classes: Classes::new(&structs, Encoding::of_release(release))?,
            stacks: Stacks::new(&structs, release)?,
            locks: Locks::new(&structs).ok(),
            heap: None,
            structs,
        })
    }

    /// The Java frames of a thread that is stopped or asleep outside Java code, innermost first.
    /// `tid` is the thread's as its own process knows it.
    pub fn frames(&mut self, memory: &impl Memory, tid: Tid) -> Vec<Frame> {
        // A thread may have been missed while the list was changing.
        let thread = self.threads.find(memory, tid).or_else(|| {
            self.threads.roster.forget();
            self.threads.find(memory, tid)
        });
        let Some(thread) = thread else { return Vec::new() };
        without_glue(self.stacks.frames(memory, &self.classes, thread))
    }

    /// The same for a thread that was stopped inside Java code. The innermost has no line.
    pub fn running_frames(&self, memory: &impl Memory, registers: &Registers) -> Vec<Frame> {
        without_glue(self.stacks.running_frames(memory, &self.classes, registers))
    }

    /// What a sleeping thread waits for, and the tid of the thread that holds it.
    pub fn wait(
        &mut self,
        memory: &impl Memory,
        tid: Tid,
        is_joining: bool,
    ) -> Option<(Wait, Option<Tid>)> {
        let thread = self.threads.find(memory, tid)?;
        self.learn_heap(memory);
        let Self { threads, classes, .. } = &*self;
        let (locks, heap) = (self.locks.as_ref()?, self.heap.as_ref()?);
        let (wait, owner) =
            Reader { memory, locks, heap, classes, threads }.wait(thread, is_joining)?;
        // A thread owns a monitor a moment before it stops wanting it.
        let owner = owner.filter(|&owner| owner != thread || is_joining);
        Some((wait, owner.and_then(|owner| threads.tid_of(memory, owner))))
    }

    /// The registers from which to unwind the native frames below the Java ones.
    pub fn entry(&mut self, memory: &impl Memory, tid: Tid) -> Option<Registers> {
        self.stacks.entry(memory, &self.classes, self.threads.find(memory, tid)?)
    }

    /// How far the `JavaThread` at `thread` is through the handshake. JDK 8 does not say.
    pub fn state(&self, memory: &impl Memory, thread: u64) -> Option<&'static str> {
        let os_thread =
            self.threads.os_thread.of(memory, Some(thread).filter(|&it| it < TOO_LARGE)?)?;
        let state = self.structs.field("OSThread::_state").ok()?.of(memory, os_thread)?;
        let is_it = |name: &&str| self.structs.constant(name).is_ok_and(|it| it as u64 == state);
        ["ALLOCATED", "INITIALIZED", "RUNNABLE"].into_iter().find(is_it)
    }

    /// The whole name, of which the kernel has only 15 bytes.
    pub fn thread_name(&mut self, memory: &impl Memory, tid: Tid) -> Option<String> {
        let thread = self.threads.find(memory, tid)?;
        self.learn_heap(memory);
        self.heap.as_ref()?.thread_name(memory, thread)
    }

    fn learn_heap(&mut self, memory: &impl Memory) {
        if self.heap.is_none() {
            self.heap = Heap::new(memory, &self.structs, &self.classes).ok();
        }
    }
}

fn without_glue(mut frames: Vec<Frame>) -> Vec<Frame> {
    frames.retain(|frame| !frame.function.as_deref().is_some_and(is_glue));
    frames
}

/// Whether the JVM put `function` between a caller and its callee, for a lambda, a method handle or
/// reflection. It replaces such code as a program warms up, so one call would have several stacks.
/// Java's own `StackWalker` leaves these out too.
fn is_glue(function: &str) -> bool {
    let is_in = |package| function.starts_with(package);
    let has = |part| function.contains(part);
    has("$$Lambda")
        || is_in("java.lang.invoke.") && (has(".LambdaForm$") || has("$Holder."))
        || (is_in("jdk.internal.reflect.") || is_in("sun.reflect.")) && has("Accessor")
}
