//! What is worth keeping between one look at a traced thread and the next.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::code::Modules;
use super::limits::Refusals;
use super::page_map::PageMaps;
use super::runtimes::{Guest, Runtimes};
use crate::event::{Backtrace, Code, Frame, Frames, Task, Tid};

#[derive(Default)]
pub struct Inspector {
    pub(super) modules: Modules,
    is_nameless: bool,
    /// Thousands of threads may come from one place, and share its frames.
    frames: HashMap<Backtrace, Frames>,
    mixed_frames: HashSet<Frames>,
    runtimes: Runtimes,
    functions: HashMap<Code, Option<Arc<Frame>>>,
    pub(super) page_maps: PageMaps,
    pub(super) refusals: Refusals,
    /// For each process: whether it has code that detaches, and the size of its libraries then.
    pub(super) may_detach: HashMap<Tid, (bool, Option<u64>)>,
}

impl Inspector {
    /// One that gives no frames, and so reads no debug information.
    pub fn nameless() -> Self {
        Self { is_nameless: true, ..Self::default() }
    }

    pub fn frames(&mut self, backtrace: &Backtrace) -> Frames {
        if self.is_nameless {
            return Frames::default();
        }
        let name = || backtrace.iter().flat_map(|&code| self.modules.frames(code)).collect();
        self.frames.entry(backtrace.clone()).or_insert_with(name).clone()
    }

    /// The same, with the Java or Python frames that `task` has in place of the runtime's own.
    pub(super) fn mixed_frames(&mut self, task: Task, backtrace: &Backtrace) -> Frames {
        let others = self.guest(task).and_then(|mut it| it.frames(backtrace));
        self.mix(backtrace, others)
    }

    /// As many of the native frames as `others` says, and then those others.
    pub(super) fn mix(
        &mut self,
        backtrace: &Backtrace,
        others: Option<(usize, Vec<Frame>)>,
    ) -> Frames {
        let Some((native, others)) = others else { return self.frames(backtrace) };
        let frames: Frames =
            self.frames(&backtrace[..native].into()).iter().cloned().chain(others).collect();
        self.mixed_frames.get(&frames).cloned().unwrap_or_else(|| {
            self.mixed_frames.insert(frames.clone());
            frames
        })
    }

    pub(super) fn guest(&mut self, task: Task) -> Option<Guest<'_>> {
        self.runtimes.of(task, &self.modules)
    }

    /// The function that begins at `code`.
    pub fn function(&mut self, code: Code) -> Option<Arc<Frame>> {
        if self.is_nameless {
            return None;
        }
        let name = || self.modules.frames(code).pop().map(Arc::new);
        self.functions.entry(code).or_insert_with(name).clone()
    }

    /// The function's name as the linker knows it. This is quick: it reads no debug information.
    pub fn symbol(&self, code: Code) -> Option<&str> {
        self.modules.symbol(code)
    }

    pub fn is_go(&self, code: Code) -> bool {
        self.modules.is_go(code)
    }

    /// Sentences on the programs, libraries and runtimes that could not be read.
    pub fn warnings(&self) -> Vec<String> {
        self.modules.warnings().into_iter().chain(self.runtimes.warnings.iter().cloned()).collect()
    }

    /// Says that process `pid` runs another program, or is gone.
    pub fn forget(&mut self, pid: Tid) {
        self.modules.forget(pid);
        self.runtimes.forget(pid);
        self.page_maps.forget(pid);
        self.may_detach.remove(&pid);
    }
}
