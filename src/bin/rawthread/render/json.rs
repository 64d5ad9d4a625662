//! The report as JSON. `docs/command-line.md` documents every field, and none may go away.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;

use serde::Serialize;
use serde_json::ser::Formatter;
use serde_json::{Serializer, Value, json};

use super::call::describe;
use crate::event::{AltStack, Call, Op, Tid};
use crate::machine::Machine;
use crate::model::{Part, Step, Thread};
use crate::report::Kind;
use crate::report::{Explanation, Report, Spawn, Trace};

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let mut json = Serializer::with_formatter(&mut *out, Printable);
    match report {
        Report::Explanation(explanation) => ExplanationJson::new(explanation).serialize(&mut json),
        Report::Trace(trace) => TraceJson::new(trace).serialize(&mut json),
    }?;
    writeln!(out)
}

/// JSON demands escapes only below U+0020, but a terminal acts on U+009B and U+202E too.
struct Printable;

impl Formatter for Printable {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let is_unprintable = |it: char| it > '~' && it.escape_debug().len() > 1;
        let mut written = 0;
        for (at, found) in text.match_indices(is_unprintable) {
            out.write_all(&text.as_bytes()[written..at])?;
            found.encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            written = at + found.len();
        }
        out.write_all(&text.as_bytes()[written..])
    }
}

#[derive(Serialize)]
struct ExplanationJson<'a> {
    machine: &'a Machine,
    refused: Vec<Value>,
    threads: Vec<SpawnJson<'a>>,
}

#[derive(Serialize)]
struct SpawnJson<'a> {
    kind: Kind,
    spawn: &'static str,
    untraced_ns: u128,
    #[serde(flatten)]
    thread: ThreadJson<'a>,
}

#[derive(Serialize)]
struct TraceJson<'a> {
    command: &'a [String],
    exit_code: Option<i32>,
    signal: Option<i32>,
    warnings: &'a [&'a str],
    threads: Vec<ThreadJson<'a>>,
}

#[derive(Serialize)]
struct ThreadJson<'a> {
    tid: Tid,
    pid: Tid,
    creator: Tid,
    name: Option<&'a str>,
    runtime: Option<&'static str>,
    flags: Vec<String>,
    stack_size: Option<u64>,
    guard_size: Option<u64>,
    lifetime_ns: Option<u128>,
    stack_pointer: Option<u64>,
    thread_pointer: Option<u64>,
    memory: Vec<PartJson>,
    steps: Vec<StepJson>,
}

#[derive(Serialize)]
struct PartJson {
    name: &'static str,
    start: u64,
    size: u64,
}

#[derive(Serialize)]
struct StepJson {
    name: &'static str,
    lane: &'static str,
    why: &'static str,
    calls: Vec<CallJson>,
    omitted_calls: u64,
}

#[derive(Serialize)]
struct CallJson {
    name: &'static str,
    tid: Tid,
    time_ns: u128,
    size: Option<u64>,
    result: Option<i64>,
    text: String,
}

impl<'a> ExplanationJson<'a> {
    fn new(Explanation { machine, shown, refused }: &'a Explanation) -> Self {
        let entry = |kind, spawn, Spawn { thread, untraced }: &'a Spawn| SpawnJson {
            kind,
            spawn,
            untraced_ns: untraced.as_nanos(),
            thread: ThreadJson::new(thread),
        };
        let threads = shown.iter().flat_map(|shown| {
            [entry(shown.kind, "first", &shown.first), entry(shown.kind, "warm", &shown.warm)]
        });
        let refused = refused.iter().map(|(kind, reason)| json!({"kind": kind, "reason": reason}));
        Self { machine, refused: refused.collect(), threads: threads.collect() }
    }
}

impl<'a> TraceJson<'a> {
    fn new(trace: &'a Trace) -> Self {
        Self {
            command: &trace.command,
            exit_code: trace.status.and_then(|status| status.code()),
            signal: trace.status.and_then(|status| status.signal()),
            warnings: &trace.warnings,
            threads: trace.threads.iter().map(ThreadJson::new).collect(),
        }
    }
}

impl<'a> ThreadJson<'a> {
    fn new(thread: &'a Thread) -> Self {
        let first = thread.first_instruction.as_ref();
        let memory = thread.map.parts().iter().map(|(part, span)| PartJson {
            name: part.name(),
            start: span.start,
            size: span.end - span.start,
        });
        Self {
            tid: thread.tid,
            pid: thread.pid,
            creator: thread.creator,
            name: thread.name.as_deref(),
            runtime: thread.is_hotspot.then_some("hotspot"),
            flags: thread.request.flags.names(),
            stack_size: thread.map.size(Part::Stack),
            guard_size: thread.map.guard_size(),
            lifetime_ns: thread.lifetime.map(|lifetime| lifetime.as_nanos()),
            stack_pointer: first.map(|first| first.stack_pointer),
            thread_pointer: first.map(|first| first.thread_pointer),
            memory: memory.collect(),
            steps: thread.steps.iter().map(|step| StepJson::new(step, thread)).collect(),
        }
    }
}

impl StepJson {
    fn new(step: &Step, thread: &Thread) -> Self {
        Self {
            name: step.kind.name(),
            lane: step.lane.name(),
            why: step.kind.why(),
            calls: step.calls.iter().map(|call| CallJson::new(call, thread)).collect(),
            omitted_calls: step.omitted,
        }
    }
}

impl CallJson {
    fn new(call: &Call, thread: &Thread) -> Self {
        let span = match &call.op {
            Op::Clone(request) => request.stack_bottom.map(|bottom| bottom..request.stack_top),
            Op::AltStack(AltStack::Set(span)) => Some(span.clone()),
            _ => call.span(),
        };
        let result = |outcome| match outcome {
            Ok(value) => value as i64,
            Err(errno) => -i64::from(errno),
        };
        Self {
            name: call.op.name(),
            tid: call.tid,
            time_ns: call.at.as_nanos(),
            size: span.map(|span| span.end - span.start),
            result: call.outcome.map(result),
            text: describe(call, thread),
        }
    }
}
