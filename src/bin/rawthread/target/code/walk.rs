//! Shows the unwinder a stopped thread.

use std::collections::HashMap;

use rawthread::inspect::unwind::{self, Process, Site, call_before};

use super::modules::{Modules, Place};
use crate::event::{Backtrace, Code, Memory, Registers, Task};
use crate::target::page_map::PageMap;

const MOST_FRAMES: usize = 64;
const PAGE: u64 = 4096;

pub struct Call {
    pub caller: Code,
    pub callee: Code,
}

struct View<'a, M> {
    modules: &'a mut Modules,
    task: Task,
    memory: &'a M,
    page_map: Option<&'a PageMap>,
    /// Each read is a system call, so we take whole pages. One that cannot be read is empty.
    pages: HashMap<u64, Vec<u8>>,
}

impl Modules {
    /// The calls that led to `from`. `page_map` is that of `memory`, unless some of that is a copy.
    pub fn backtrace(
        &mut self,
        task: Task,
        from: &Registers,
        memory: &impl Memory,
        page_map: Option<&PageMap>,
    ) -> Backtrace {
        let addresses =
            unwind::backtrace(&mut self.view(task, memory, page_map), registers(from), MOST_FRAMES);
        addresses.into_iter().map(|address| self.code_in_visit(task, address)).collect()
    }

    /// Whether `backtrace` ends where its thread began, or is as long as one can be.
    pub fn is_whole(&mut self, backtrace: &[Code]) -> bool {
        let Some(&Code { module: Some(module), address }) = backtrace.last() else { return false };
        backtrace.len() == MOST_FRAMES
            || matches!(self.loaded[module].site(address, 0), Site::Outermost)
    }

    /// Without the frames that were only guessed on the way out of a libc that has no tables. Where it
    /// has no symbols either, the search for a caller cannot tell an old return address from a live one.
    pub fn without_guesses(&mut self, backtrace: &[Code]) -> Backtrace {
        let mut site = |code: &Code| Some(self.loaded[code.module?].site(code.address, 0));
        let out = backtrace.iter().position(|code| matches!(site(code), Some(Site::Described(_))));
        let mut is_guess = |&(at, code): &(usize, &Code)| {
            (1..out.unwrap_or(0)).contains(&at)
                && code.module == backtrace[0].module
                && matches!(site(code), Some(Site::Undescribed { function: None }))
        };
        backtrace.iter().enumerate().filter(|it| !is_guess(it)).map(|(_, &code)| code).collect()
    }

    /// The functions that the innermost frames have called. Unlike a backtrace, this shows a function
    /// that has jumped to another.
    pub fn recent_calls(
        &mut self,
        task: Task,
        from: &Registers,
        memory: &impl Memory,
        page_map: Option<&PageMap>,
    ) -> Vec<Call> {
        const FRAMES: usize = 5;
        let mut view = self.view(task, memory, page_map);
        let callers = unwind::backtrace(&mut view, registers(from), FRAMES).into_iter().skip(1);
        let ends = |at: u64| Some([at, call_before(&mut view, at.wrapping_add(1))?.callee()?]);
        let calls: Vec<_> = callers.filter_map(ends).collect();
        let calls = calls.into_iter().map(|ends| ends.map(|it| self.code_in_visit(task, it)));
        calls.map(|[caller, callee]| Call { caller, callee }).collect()
    }

    fn view<'a, M>(
        &'a mut self,
        task: Task,
        memory: &'a M,
        page_map: Option<&'a PageMap>,
    ) -> View<'a, M> {
        self.begin_visit();
        View { modules: self, task, memory, page_map, pages: HashMap::new() }
    }
}

fn registers(from: &Registers) -> unwind::Registers {
    let &Registers { instruction, stack_pointer, frame_pointer, link, .. } = from;
    unwind::Registers { instruction, stack_pointer, frame_pointer, link }
}

impl<M: Memory> View<'_, M> {
    /// As much of the page at `start` as can be read without a trace in the process.
    fn page(&mut self, start: u64) -> &[u8] {
        self.pages.entry(start).or_insert_with(|| {
            // The unwinder follows guesses, and any word on a stack may be one. To read a page that
            // was never touched would bring it in, and in a stack it would count as used.
            let is_code = self.modules.is_known_code(self.task.pid, start);
            if !is_code && self.page_map.is_some_and(|it| it.is_untouched(start)) {
                return Vec::new();
            }
            let mut page = vec![0; PAGE as usize];
            let length = self.memory.read(start, &mut page);
            page.truncate(length);
            page
        })
    }
}

impl<M: Memory> unwind::Memory for View<'_, M> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let offset = (address % PAGE) as usize;
        let (here, rest) = buffer.split_at_mut(buffer.len().min(PAGE as usize - offset));
        here.copy_from_slice(self.page(address / PAGE * PAGE).get(offset..offset + here.len())?);
        if rest.is_empty() {
            return Some(());
        }
        self.read(address.checked_add(here.len() as u64)?, rest)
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
