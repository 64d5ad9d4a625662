//! Runs the command, and reads its JSON as the docs describe it.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;

use serde::Deserialize;
use textwrap::core::display_width;

use crate::support::{self, Outcome, command_line, fixture, run};

#[derive(Debug, Deserialize)]
pub struct Report {
    pub threads: Vec<Thread>,
    #[serde(default)]
    pub main_threads: Vec<Thread>,
    #[serde(default)]
    pub warnings: Vec<String>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub failures: Vec<Failure>,
    pub crash: Option<Crash>,
    #[serde(default)]
    pub groups: Vec<Group>,
    #[serde(default)]
    pub deadlocks: Vec<Vec<u32>>,
}

#[derive(Debug, Deserialize)]
pub struct Group {
    pub name: String,
    pub tids: Vec<u32>,
    pub alive: usize,
    pub peak_alive: usize,
    pub trend: Option<String>,
    pub created_at: Vec<Frame>,
    pub stack_advice: serde_json::Value,
}

#[derive(Debug, Deserialize)]
pub struct Failure {
    pub creator: u32,
    pub call: String,
    pub errno: String,
    pub limit: Option<String>,
    pub remedy: Option<String>,
    pub created_at: Vec<Frame>,
    pub thread: Option<Thread>,
}

#[derive(Debug, Deserialize)]
pub struct Crash {
    pub tid: u32,
    pub pid: u32,
    pub signal: i32,
    pub address: Option<u64>,
    pub overflow: bool,
    pub frames: Vec<Frame>,
}

#[derive(Debug, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<usize>,
    pub module: Option<String>,
    pub address: u64,
    pub language: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Thread {
    pub tid: u32,
    pub pid: u32,
    pub creator: Option<u32>,
    pub name: Option<String>,
    pub made_by: Option<String>,
    pub start_routine: Option<String>,
    pub start_frame: Option<Frame>,
    pub created_at: Vec<Frame>,
    pub fate: Option<String>,
    pub unjoined: bool,
    pub released: bool,
    pub watched: bool,
    pub stack_used: Option<u64>,
    pub stack_used_bound: Option<String>,
    pub kind: Option<String>,
    pub spawn: Option<String>,
    pub runtime: Option<String>,
    pub flags: Vec<String>,
    pub stack_size: Option<u64>,
    pub guard_size: Option<u64>,
    pub lifetime_ns: Option<u64>,
    pub stack_pointer: Option<u64>,
    pub thread_pointer: Option<u64>,
    pub cpu_ns: Option<u64>,
    pub state: Option<String>,
    pub frames: Vec<Frame>,
    pub wait: serde_json::Value,
    pub waits_for: Option<u32>,
    pub memory: Vec<Part>,
    pub steps: Vec<Step>,
}

#[derive(Debug, Deserialize)]
pub struct Part {
    pub name: String,
    pub start: u64,
    pub size: u64,
}

#[derive(Debug, Deserialize)]
pub struct Step {
    pub name: String,
    pub lane: String,
    pub why: String,
    pub duration_ns: Option<u64>,
    pub calls: Vec<Call>,
    pub omitted_calls: u64,
}

#[derive(Debug, Deserialize)]
pub struct Call {
    pub name: String,
    pub size: Option<u64>,
    pub text: String,
}

impl Report {
    #[track_caller]
    pub fn parse(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_else(|error| panic!("{error} in {json:?}"))
    }

    pub fn named(&self, name: &str) -> Vec<&Thread> {
        self.threads.iter().filter(|thread| thread.name.as_deref() == Some(name)).collect()
    }

    /// The names of the threads of each deadlock, in alphabetical order.
    pub fn deadlocked(&self) -> Vec<Vec<&str>> {
        let name = |tid: &u32| self.threads.iter().find(|it| it.tid == *tid)?.name.as_deref();
        let names = |cycle: &Vec<u32>| cycle.iter().map(|tid| name(tid).unwrap()).collect();
        let mut cycles: Vec<Vec<_>> = self.deadlocks.iter().map(names).collect();
        cycles.iter_mut().for_each(|names| names.sort_unstable());
        cycles.sort_unstable();
        cycles
    }

    pub fn names(&self) -> Vec<&str> {
        self.threads.iter().map(|thread| thread.name.as_deref().unwrap()).collect()
    }
}

impl Thread {
    pub fn step(&self, name: &str) -> Option<&Step> {
        self.steps.iter().find(|step| step.name == name)
    }

    pub fn calls(&self, lane: &str) -> impl Iterator<Item = &Call> {
        self.steps.iter().filter(move |step| step.lane == lane).flat_map(|step| &step.calls)
    }

    #[track_caller]
    pub fn part(&self, name: &str) -> std::ops::Range<u64> {
        let part = self.memory.iter().find(|part| part.name == name);
        let part = part.unwrap_or_else(|| panic!("no {name} in {self:#x?}"));
        part.start..part.start + part.size
    }
}

/// The functions among `frames` that have a name.
pub fn functions(frames: &[Frame]) -> Vec<&str> {
    frames.iter().filter_map(|frame| frame.function.as_deref()).collect()
}

/// One of the programs in `cli_cases.c`.
pub fn case(arguments: &str) -> Command {
    case_of(fixture("cli_cases"), arguments)
}

/// The same, from another build of it.
pub fn case_of(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split(' '));
    command
}

/// Runs `rawthread` with `arguments`.
pub fn rawthread(arguments: &[&str]) -> Outcome {
    run(command_line().args(arguments))
}

/// `rawthread trace` with `options`, for `command`.
pub fn tracing(command: &Command, options: &[&str]) -> Command {
    let mut tracer = command_line();
    tracer.arg("trace").args(options).arg("--").arg(command.get_program()).args(command.get_args());
    tracer.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    tracer
}

/// Traces `command` to its end.
pub fn trace(command: &Command) -> (Report, Outcome) {
    trace_with(command, &[])
}

pub fn trace_with(command: &Command, options: &[&str]) -> (Report, Outcome) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let outcome = run(&mut tracing(
        command,
        &[options, &["--json", "-o", file.path().to_str().unwrap()]].concat(),
    ));
    let json = fs::read_to_string(file.path()).unwrap();
    assert!(!json.is_empty(), "{outcome}");
    (Report::parse(&json), outcome)
}

/// The calls with which strace saw a thread made.
pub fn thread_clones(trace: &support::Trace) -> Vec<&support::Call> {
    let made_one = |call: &&support::Call| {
        call.args.contains("CLONE_THREAD") && call.result.parse::<u32>().is_ok()
    };
    trace.calls.iter().filter(made_one).collect()
}

#[track_caller]
pub fn assert_fits(text: &str) {
    for line in text.lines() {
        assert!(display_width(line) <= 100, "too wide: {line}");
        assert!(!line.contains(char::is_control), "not plain: {line:?}");
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    let unwrapped = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(unwrapped.contains(part), "no {part:?} in\n{text}");
    }
}
