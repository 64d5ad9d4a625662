//! Shows the unwinder a stopped thread.

use std::collections::HashMap;

use rawthread::inspect::unwind::{
    self, Call, Memory as _, Process, Site, call_before, code_address,
};

use super::modules::{Modules, Place};
use crate::event::{Backtrace, Code, Memory, Registers, Task};

const MOST_FRAMES: usize = 64;
const PAGE: u64 = 4096;

struct View<'a, M> {
    modules: &'a mut Modules,
    task: Task,
    memory: &'a M,
    /// Each read is a system call, so we take whole pages. One that cannot be read is empty.
    pages: HashMap<u64, Vec<u8>>,
}

impl Modules {
    /// The calls that led to `from`.
    pub fn backtrace(&mut self, task: Task, from: &Registers, memory: &impl Memory) -> Backtrace {
        let &Registers { instruction, stack_pointer, frame_pointer, link, .. } = from;
        let from = unwind::Registers { instruction, stack_pointer, frame_pointer, link };
        let addresses = unwind::backtrace(&mut self.view(task, memory), from, MOST_FRAMES);
        addresses.into_iter().map(|address| self.code_in_visit(task, address)).collect()
    }

    /// Whether `backtrace` ends where its thread began, or is as long as one can be.
    pub fn is_whole(&mut self, backtrace: &[Code]) -> bool {
        let Some(&Code { module: Some(module), address }) = backtrace.last() else { return false };
        backtrace.len() == MOST_FRAMES
            || matches!(self.loaded[module].site(address, 0), Site::Outermost)
    }

    /// The caller and the callee, for each return address near the top of the stack. Unlike a
    /// backtrace, this shows a function that has jumped to another.
    pub fn recent_calls(
        &mut self,
        task: Task,
        from: &Registers,
        memory: &impl Memory,
    ) -> Vec<(Code, Code)> {
        const WORDS: u64 = 32;
        let mut view = self.view(task, memory);
        let slots = (0..WORDS).map(|index| from.stack_pointer.wrapping_add(8 * index));
        let words: Vec<_> =
            from.link.into_iter().chain(slots.map_while(|it| view.word(it))).collect();
        let ends = |address| match call_before(&mut view, address)? {
            Call::Direct(callee) if !matches!(view.site(address), Site::Data) => {
                Some((address - 1, callee))
            }
            _ => None,
        };
        let calls: Vec<_> = words.into_iter().filter_map(code_address).filter_map(ends).collect();
        let mut code = |address| self.code_in_visit(task, address);
        calls.into_iter().map(|(caller, callee)| (code(caller), code(callee))).collect()
    }

    fn view<'a, M>(&'a mut self, task: Task, memory: &'a M) -> View<'a, M> {
        self.begin_visit();
        View { modules: self, task, memory, pages: HashMap::new() }
    }
}

impl<M: Memory> unwind::Memory for View<'_, M> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let (start, offset) = (address / PAGE * PAGE, (address % PAGE) as usize);
        if offset + buffer.len() > PAGE as usize {
            return (self.memory.read(address, buffer) == buffer.len()).then_some(());
        }
        let page = self.pages.entry(start).or_insert_with(|| {
            let mut page = vec![0; PAGE as usize];
            let length = self.memory.read(start, &mut page);
            page.truncate(length);
            page
        });
        buffer.copy_from_slice(page.get(offset..offset + buffer.len())?);
        Some(())
    }
}

impl<M: Memory> Process for View<'_, M> {
    fn site(&mut self, address: u64) -> Site {
        match self.modules.place(self.task, address) {
            Some(Place::Module(module, bias)) => {
                self.modules.loaded[module].site(address.wrapping_sub(bias), bias)
            }
            Some(Place::Generated) => Site::Chained,
            None => Site::Data,
        }
    }

    fn is_known_code(&mut self, address: u64) -> bool {
        self.modules.is_known_code(self.task.pid, address)
    }
}
