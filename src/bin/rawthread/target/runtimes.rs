//! Notices a JVM or a CPython in a process, and asks it about a thread.
//!
//! A runtime is known by a variable that it exports. Only modules that have been on some thread's
//! stack are looked at, so other programs pay next to nothing.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use nix::unistd::Pid;

use super::code::Modules;
use super::java::Jvm;
use super::proc::tids_by_namespace;
use super::python::Python;
use super::stopped::Stopped;
use crate::event::{Awaited, Code, Frame, Language, Registers, Task, Tid, Wait};

#[derive(Default)]
pub struct Runtimes {
    processes: HashMap<Tid, Process>,
    /// Sentences on the runtimes that cannot be read.
    pub warnings: BTreeSet<String>,
}

/// The runtimes of one process.
#[derive(Default)]
struct Process {
    jvm: Found<Jvm>,
    python: Found<Python>,
    /// Known to be so. In a container, a process has other tids for its threads than we do.
    shares_our_tids: bool,
}

#[derive(Default)]
enum Found<T> {
    #[default]
    NotYet,
    Unreadable,
    /// With the index of its module.
    Readable(Box<T>, usize),
}

/// One thread, as its process's runtimes know it.
pub struct Guest<'a> {
    process: &'a mut Process,
    memory: Stopped,
    tid: Tid,
}

type Open<T> = fn(&Stopped, &mut dyn FnMut(&str) -> Option<u64>) -> Result<T>;

impl Runtimes {
    /// `None` if the thread's process has no runtime that we can read.
    pub fn of(&mut self, task: Task, modules: &Modules) -> Option<Guest<'_>> {
        let process = self.processes.entry(task.pid).or_default();
        let java = process.jvm.look(task, modules, &["gHotSpotVMStructs"], Jvm::open);
        let signs = ["_PyRuntime", "_Py_CheckRecursionLimit"];
        let python = process.python.look(task, modules, &signs, Python::open);
        for (language, outcome) in [("Java", java), ("Python", python)] {
            self.warnings.extend(outcome.err().map(|reason| {
                format!("{language} frames and names are missing, since this {language} cannot be read: {reason}.")
            }));
        }
        if process.jvm.get().is_none() && process.python.get().is_none() {
            return None;
        }
        let mut tid = task.tid;
        if !process.shares_our_tids {
            let tids = tids_by_namespace(task.tid)?;
            (tid, process.shares_our_tids) = (*tids.last().unwrap_or(&tid), tids.len() < 2);
        }
        Some(Guest { process, memory: Stopped(Pid::from_raw(task.tid)), tid })
    }

    /// Says that process `pid` runs another program, or is gone.
    pub fn forget(&mut self, pid: Tid) {
        self.processes.remove(&pid);
    }
}

impl<T> Found<T> {
    /// Opens the runtime, once a module that exports one of the `signs` has turned up.
    fn look(&mut self, task: Task, modules: &Modules, signs: &[&str], open: Open<T>) -> Result<()> {
        let Self::NotYet = self else { return Ok(()) };
        let Some((module, _)) = signs.iter().find_map(|it| modules.variable(task.pid, it)) else {
            return Ok(());
        };
        *self = Self::Unreadable;
        let mut exports = |name: &str| Some(modules.variable(task.pid, name)?.1);
        let runtime = open(&Stopped(Pid::from_raw(task.tid)), &mut exports)?;
        *self = Self::Readable(Box::new(runtime), module);
        Ok(())
    }

    fn get(&mut self) -> Option<(&mut T, usize)> {
        if let Self::Readable(runtime, module) = self { Some((runtime, *module)) } else { None }
    }
}

impl Guest<'_> {
    /// The Java or Python frames that the thread's native `backtrace` leads into, and how much of
    /// that comes before them. The rest of it only shows the runtime at work.
    pub fn frames(&mut self, backtrace: &[Code]) -> Option<(usize, Vec<Frame>)> {
        let Self { process, memory, tid } = self;
        let first_in = |module| backtrace.iter().position(|code| code.module == module);
        // All Java code is generated, the interpreter too.
        let java = process
            .jvm
            .get()
            .and_then(|(jvm, _)| Some((first_in(None)?, jvm.frames(memory, *tid))));
        let python = process.python.get().and_then(|(python, module)| {
            Some((first_in(Some(module))?, python.frames(memory, *tid)))
        });
        let both = java.into_iter().chain(python).filter(|(_, frames)| !frames.is_empty());
        both.min_by_key(|&(native, _)| native)
    }

    /// The Java frames of a thread that was stopped in the middle of Java code.
    pub fn running_frames(&mut self, registers: &Registers) -> Option<Vec<Frame>> {
        let frames = self.process.jvm.get()?.0.running_frames(&self.memory, registers);
        Some(frames).filter(|frames| !frames.is_empty())
    }

    /// What the thread, which sleeps with these Java or Python `frames`, waits for; and its owner.
    pub fn wait(&mut self, frames: &[Frame], has_timeout: bool) -> Option<(Wait, Option<Tid>)> {
        let Self { process, memory, tid } = self;
        let (mut wait, owner) = match frames.first()?.language? {
            Language::Java => {
                let is_join = |it: &Frame| it.function.as_deref() == Some("java.lang.Thread.join");
                process.jvm.get()?.0.wait(memory, *tid, frames.iter().take(4).any(is_join))?
            }
            Language::Python => process.python.get()?.0.join(memory, *tid)?,
        };
        // One of a monitor's waiters looks again now and then, but none ever gives up.
        wait.has_timeout = has_timeout && wait.on != Awaited::Monitor;
        Some((wait, owner))
    }

    /// The registers of the native code that called the thread's outermost Java frame.
    pub fn java_entry(&mut self) -> Option<Registers> {
        self.process.jvm.get()?.0.entry(&self.memory, self.tid)
    }

    pub fn java_state(&mut self, java_thread: u64) -> Option<&'static str> {
        self.process.jvm.get()?.0.state(&self.memory, java_thread)
    }

    /// The name that the program has for the thread. The kernel has 15 bytes of it, or none.
    pub fn name(&mut self) -> Option<String> {
        let Self { process, memory, tid } = self;
        let java = process.jvm.get().and_then(|(jvm, _)| jvm.thread_name(memory, *tid));
        java.or_else(|| process.python.get()?.0.thread_name(memory, *tid))
    }

    /// That of the thread that this one is creating. A JVM's has none yet.
    pub fn child_name(&mut self) -> Option<String> {
        self.process.python.get()?.0.child_name(&self.memory, self.tid)
    }
}
