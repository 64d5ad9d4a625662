//! Answers the model's questions about traced threads.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::mem;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::unistd::Pid;
use rawthread::raw::page_size;

use super::code::Modules;
use super::limits::Refusals;
use super::proc::{Fields, thread_name};
use super::stopped::Stopped;
use crate::event::{
    Backtrace, Call, Circumstances, Code, Inspect, Memory, Registers, SignalState, Signals, Span,
    Task, Tid,
};
use crate::report::{Frame, Symbolise};

#[derive(Default)]
pub struct Inspector {
    modules: Modules,
    page_maps: HashMap<Tid, File>,
    refusals: Refusals,
}

impl Inspector {
    /// Sentences on the programs and libraries that could not be read.
    pub fn warnings(&self) -> Vec<String> {
        self.modules.warnings()
    }
}

impl Inspect for Inspector {
    fn read(&self, task: Task, address: u64, buffer: &mut [u8]) -> usize {
        stopped(task).read(address, buffer)
    }

    fn registers(&self, task: Task) -> Option<Registers> {
        stopped(task).registers()
    }

    fn name(&self, task: Task) -> Option<String> {
        thread_name(task.tid)
    }

    fn program(&self, task: Task) -> Option<String> {
        let path = fs::read_link(format!("/proc/{}/exe", task.tid)).ok()?;
        Some(path.to_string_lossy().into_owned())
    }

    fn signals(&self, task: Task) -> Option<SignalState> {
        let status = Fields::status(task.tid)?;
        let harmless = Signals(status.signals("SigCgt")?.0 | status.signals("SigIgn")?.0);
        Some(SignalState { blocked: status.signals("SigBlk")?, harmless })
    }

    fn resident(&mut self, task: Task, span: &Span) -> Option<Vec<Span>> {
        const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
        const GUARD_REGION: u64 = 1 << 58;
        /// Each page has an entry, and a stack may be given terabytes that it never uses.
        const MOST_PAGES: u64 = 1 << 22;
        let page_map = match self.page_maps.entry(task.pid) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(room) => {
                room.insert(File::open(format!("/proc/{}/pagemap", task.tid)).ok()?)
            }
        };
        let page = page_size() as u64;
        let end = span.end.div_ceil(page);
        let pages = (span.start / page).max(end.saturating_sub(MOST_PAGES))..end;
        let mut entries = vec![[0; 8]; pages.clone().count()];
        page_map.read_exact_at(entries.as_flattened_mut(), pages.start * 8).ok()?;
        let touched = pages.zip(entries).filter(|&(_, entry)| {
            let entry = u64::from_ne_bytes(entry);
            entry & PRESENT_OR_SWAPPED != 0 && entry & GUARD_REGION == 0
        });
        let cut = |(index, _)| span.start.max(index * page)..span.end.min((index + 1) * page);
        Some(touched.map(cut).collect())
    }

    fn backtrace(&mut self, task: Task, registers: &Registers) -> Backtrace {
        self.modules.backtrace(task, registers, &stopped(task))
    }

    fn recent_callees(&mut self, task: Task, registers: &Registers) -> Vec<Code> {
        self.modules.recent_callees(task, registers, &stopped(task))
    }

    fn code_at(&mut self, task: Task, address: u64) -> Code {
        self.modules.code_at(task, address)
    }

    fn symbol(&self, code: Code) -> Option<&str> {
        self.modules.symbol(code)
    }

    fn is_go(&self, code: Code) -> bool {
        self.modules.is_go(code)
    }

    fn circumstances(&mut self, task: Task, call: &Call) -> Circumstances {
        self.refusals.circumstances(task, call)
    }

    fn take_delay(&mut self) -> Duration {
        mem::take(&mut self.modules.delay)
    }

    fn forget(&mut self, pid: Tid) {
        self.modules.forget(pid);
        self.page_maps.remove(&pid);
    }
}

impl Symbolise for Inspector {
    fn frames(&mut self, code: Code) -> Vec<Frame> {
        self.modules.frames(code)
    }
}

fn stopped(task: Task) -> Stopped {
    Stopped(Pid::from_raw(task.tid))
}
