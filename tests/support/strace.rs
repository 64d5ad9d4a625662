//! Runs a command under the real `strace -f` and parses the log.

use std::collections::HashMap;
use std::process::Command;
use std::{fmt, fs};

use super::{Outcome, run, tool};

/// One system call, or one signal (named `SIGSEGV`, say, with its details as `args`).
#[derive(Clone, Debug)]
pub struct Call {
    pub tid: u32,
    pub name: String,
    pub args: String,
    pub result: String,
}

/// A traced run. Calls are in the order they began.
pub struct Trace {
    pub calls: Vec<Call>,
    pub outcome: Outcome,
}

/// Runs `command` under `strace -f` with more `options`.
pub fn strace(command: &Command, options: &[&str]) -> Trace {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut strace = tool("strace");
    strace.args(["-f", "-qq", "-o"]).arg(log.path()).args(options);
    strace.arg(command.get_program()).args(command.get_args());
    strace.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let outcome = run(&mut strace);
    let calls = parse(&fs::read_to_string(log.path()).unwrap());
    Trace { calls, outcome }
}

/// In the traced program: leaves a harmless call in the trace that carries `label`.
pub fn mark(label: &str) {
    let _ = fs::read_link(format!("/@{label}"));
}

impl Call {
    /// Whether [`mark`] made this call.
    pub fn is_mark(&self, label: &str) -> bool {
        self.args.contains(&format!("\"/@{label}\""))
    }
}

impl Trace {
    /// Where [`mark`] was called with `label`.
    #[track_caller]
    pub fn position(&self, label: &str) -> usize {
        let found = self.calls.iter().position(|call| call.is_mark(label));
        found.unwrap_or_else(|| panic!("no mark {label:?} in\n{self}"))
    }

    /// The calls of all threads between two marks.
    #[track_caller]
    pub fn between(&self, from: &str, to: &str) -> &[Call] {
        &self.calls[self.position(from) + 1..self.position(to)]
    }

    /// The calls named `name`.
    pub fn named(&self, name: &str) -> Vec<&Call> {
        self.calls.iter().filter(|call| call.name == name).collect()
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for call in &self.calls {
            writeln!(f, "{} {}({}) = {}", call.tid, call.name, call.args, call.result)?;
        }
        self.outcome.fmt(f)
    }
}

fn parse(log: &str) -> Vec<Call> {
    // strace splits a call over two lines when another thread's call comes in between.
    let mut lines: Vec<(u32, String)> = Vec::new();
    let mut unfinished: HashMap<u32, usize> = HashMap::new();
    for line in log.lines() {
        let (tid, text) = line.split_once(' ').unwrap();
        let (tid, text) = (tid.parse().unwrap(), text.trim_start());
        if let Some(start) = text.strip_suffix(" <unfinished ...>") {
            unfinished.insert(tid, lines.len());
            lines.push((tid, start.to_owned()));
        } else if let Some((_, rest)) = text.split_once(" resumed>") {
            if let Some(index) = unfinished.remove(&tid) {
                lines[index].1.push_str(rest);
            }
        } else {
            lines.push((tid, text.to_owned()));
        }
    }
    lines.iter().filter_map(|(tid, text)| parse_call(*tid, text)).collect()
}

fn parse_call(tid: u32, text: &str) -> Option<Call> {
    let (name, args, result) = if let Some(signal) = text.strip_prefix("--- ") {
        let (name, details) = signal.split_once(' ')?;
        (name, details, "")
    } else {
        let (name, rest) = text.split_once('(').filter(|_| !text.starts_with("+++"))?;
        let (args, result) = rest.rsplit_once(" = ").unwrap_or((rest, "?"));
        let args = args.trim_end();
        (name, args.strip_suffix(')').unwrap_or(args), result)
    };
    let [name, args, result] = [name, args, result].map(str::to_owned);
    Some(Call { tid, name, args, result })
}
