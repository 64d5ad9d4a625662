//! Reads threads, flags and addresses out of a trace.

use std::ops::Range;
use std::process::Command;

use crate::support::{Call, Trace, example, strace};

pub const FIVE_FLAGS: &str = "CLONE_VM|CLONE_FS|CLONE_FILES|CLONE_SIGHAND|CLONE_THREAD";
pub const NINE_FLAGS: &str = "CLONE_VM|CLONE_FS|CLONE_FILES|CLONE_SIGHAND|CLONE_THREAD|\
    CLONE_SYSVSEM|CLONE_SETTLS|CLONE_PARENT_SETTID|CLONE_CHILD_CLEARTID";

/// Traces an example that is to succeed.
#[track_caller]
pub fn traced(name: &str, arguments: &[&str], options: &[&str]) -> Trace {
    let trace = strace(Command::new(example(name)).args(arguments), options);
    assert!(trace.outcome.status.success(), "{trace}");
    // The harness shows this if the test fails.
    eprintln!("{trace}");
    trace
}

/// An option that holds `calls` up, so that a thread that should wait for them but does not is seen.
pub fn slow(calls: &str) -> String {
    format!("--inject={calls}:delay_enter=50ms")
}

impl Trace {
    /// The main thread's tid.
    pub fn pid(&self) -> u32 {
        self.calls[0].tid
    }

    /// The calls that made a thread.
    pub fn clones(&self) -> Vec<&Call> {
        self.calls.iter().filter(|call| call.is_clone()).collect()
    }

    /// The call that made the only thread.
    #[track_caller]
    pub fn only_clone(&self) -> &Call {
        let [clone] = self.clones()[..] else { panic!("not one clone") };
        clone
    }

    /// The calls of one thread.
    pub fn of(&self, tid: u32) -> Vec<&Call> {
        self.calls.iter().filter(|call| call.tid == tid).collect()
    }

    /// Their names, less the futex calls, which depend on timing.
    pub fn names(&self, tid: u32) -> Vec<&str> {
        self.of(tid).into_iter().map(|call| &*call.name).filter(|name| *name != "futex").collect()
    }

    /// Where `tid` first calls `name` with arguments that contain `text`.
    #[track_caller]
    pub fn first(&self, tid: u32, name: &str, text: &str) -> usize {
        let is_it = |call: &Call| call.tid == tid && call.name == name && call.args.contains(text);
        self.calls.iter().position(is_it).unwrap_or_else(|| panic!("no {name}({text}) by {tid}"))
    }

    /// The mapping that `clone`'s stack is in.
    #[track_caller]
    pub fn stack_of(&self, clone: &Call) -> Range<usize> {
        let top = number(clone.field("child_stack"));
        let earlier = self.calls.iter().take_while(|call| !std::ptr::eq(*call, clone));
        let stacks = earlier.filter(|call| call.name == "mmap" && call.args.contains("MAP_STACK"));
        let ranges = stacks.map(|mmap| (number(&mmap.result), number(mmap.argument(1))));
        let ranges = ranges.map(|(start, length)| start..start + length);
        ranges.filter(|range| range.contains(&(top - 1))).last().expect("a mapped stack")
    }
}

impl Call {
    /// Whether this is a `clone` or `clone3` that neither failed nor had to be restarted.
    pub fn is_clone(&self) -> bool {
        self.name.starts_with("clone") && !self.result.contains('E')
    }

    /// The tid that a `clone` returned.
    #[track_caller]
    pub fn child(&self) -> u32 {
        number(&self.result) as u32
    }

    #[track_caller]
    pub fn argument(&self, index: usize) -> &str {
        self.args.split(", ").nth(index).unwrap()
    }

    /// The value that strace shows as `name=value`.
    pub fn try_field(&self, name: &str) -> Option<&str> {
        let mut parts = self.args.split([' ', ',', '{', '}']);
        parts.find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
    }

    #[track_caller]
    pub fn field(&self, name: &str) -> &str {
        self.try_field(name).unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }
}

/// The decimal or hexadecimal number that `text` begins with.
#[track_caller]
pub fn number(text: &str) -> usize {
    let text = text.split(' ').next().unwrap();
    let parsed = text.strip_prefix("0x").map_or(text.parse(), |hex| usize::from_str_radix(hex, 16));
    parsed.unwrap_or_else(|_| panic!("{text:?} is not a number"))
}

/// A range as strace shows it in `munmap` or `mprotect`.
pub fn span(range: &Range<usize>) -> String {
    format!("{:#x}, {}", range.start, range.len())
}
