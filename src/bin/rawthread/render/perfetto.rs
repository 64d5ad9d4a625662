//! The report in the Trace Event format, which ui.perfetto.dev and chrome://tracing open.
//!
//! A thread's track has a slice for its life. Each call is a slice on the track of whoever made it,
//! named for its step, and an arrow leads from each clone to its child.

use std::collections::HashSet;
use std::io::{Result, Write};

use serde::Serialize;
use serde_json::{Value, json};

use super::frames::{self, file_name};
use super::json;
use super::threads::DELAY;
use crate::event::{Tid, signal_name};
use crate::model::StepKind;
use crate::report::{FailureReport, Frames, Report, ThreadReport};

#[derive(Default, Serialize)]
struct Event<'a> {
    name: &'a str,
    cat: &'a str,
    /// What sort of event it is.
    ph: &'a str,
    /// In microseconds.
    ts: f64,
    pid: Tid,
    tid: Tid,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<f64>,
    /// The same at both ends of an arrow.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<usize>,
    #[serde(skip_serializing_if = "Value::is_null")]
    args: Value,
}

struct Events<'a> {
    out: &'a mut dyn Write,
    written: usize,
    named_processes: HashSet<Tid>,
}

pub fn write(out: &mut dyn Write, report: &Report) -> Result<()> {
    write!(out, r#"{{"displayTimeUnit":"ns","otherData":{{"note":"{DELAY}"}},"traceEvents":["#)?;
    let mut events = Events { out, written: 0, named_processes: HashSet::new() };
    let (threads, failures, length, command, crash) = match report {
        Report::Explanation(it) => (&it.threads[..], &it.failures[..], 0, None, None),
        Report::SideBySide(it) => (&it.threads[..], &[][..], 0, None, None),
        Report::Trace(it) => (
            &it.threads[..],
            &it.failures[..],
            it.length(),
            Some(&*it.command[0]),
            it.crash.as_ref(),
        ),
    };
    for thread in threads {
        let kind = thread.kind.map(|kind| kind.title());
        events.name_process(thread.pid, kind.or(thread.program.as_deref()).or(command))?;
        events.thread(thread, length)?;
    }
    for failure in failures {
        events.name_process(failure.pid, failure.program.as_deref())?;
        events.failure(failure)?;
    }
    if let Some(crash) = crash {
        events.name_process(crash.pid, crash.program.as_deref())?;
        let name = format!("crash: {}", signal_name(crash.first_signal));
        let args = json!({"address": crash.address, "overflow": crash.overflow, "in": lines(&crash.frames)});
        events.push(Event {
            name: &name,
            cat: "crash",
            ph: "i",
            args,
            ..at(crash.pid, crash.tid, crash.time_ns)
        })?;
    }
    writeln!(out, "\n]}}")
}

impl Events<'_> {
    fn push(&mut self, event: Event) -> Result<()> {
        writeln!(self.out, "{}", if self.written > 0 { "," } else { "" })?;
        self.written += 1;
        json::write(self.out, &event)
    }

    fn name_process(&mut self, pid: Tid, program: Option<&str>) -> Result<()> {
        let Some(program) = program.filter(|_| self.named_processes.insert(pid)) else {
            return Ok(());
        };
        self.name("process_name", pid, pid, file_name(program))?;
        self.name("thread_name", pid, pid, "main")
    }

    fn name(&mut self, name: &str, pid: Tid, tid: Tid, value: &str) -> Result<()> {
        self.push(Event {
            name,
            cat: "name",
            ph: "M",
            args: json!({"name": value}),
            ..at(pid, tid, 0)
        })
    }

    /// A thread that outlived the trace is drawn up to `length`.
    fn thread(&mut self, thread: &ThreadReport, length: u64) -> Result<()> {
        let ThreadReport { pid, tid, .. } = *thread;
        let (began, name) = (thread.began(), thread.name.as_deref().unwrap_or("thread"));
        self.name("thread_name", pid, tid, name)?;
        let args = json!({
            "creator": thread.creator,
            "start_routine": frames::start_routine(thread),
            "created_at": lines(&thread.created_at),
            "fate": thread.fate,
            "stack_used": thread.stack_used,
            "stack_used_bound": thread.stack_used_bound,
            "stack_size": thread.stack_size,
        });
        let life = thread.lifetime_ns.unwrap_or(length.saturating_sub(began));
        let name = thread.start_routine.as_deref().unwrap_or(name);
        self.push(Event { name, cat: "thread", args, ..slice(pid, tid, began, Some(life)) })?;

        for step in &thread.steps {
            let (name, cat) = (&*step.name, "step");
            if let Some(began) = step.time_ns.filter(|_| step.kind() == Some(StepKind::Run)) {
                self.push(Event { name, cat, ..slice(pid, tid, began, step.duration_ns) })?;
                continue;
            }
            for call in &step.calls {
                let args = json!({"call": call.text, "for_thread": tid});
                self.push(Event {
                    name,
                    cat,
                    args,
                    ..slice(pid, call.tid, call.time_ns, call.duration_ns)
                })?;
            }
        }
        let Some(creator) = thread.creator else { return Ok(()) };
        let (name, cat, id) = ("clone", "clone", Some(self.written));
        self.push(Event { name, cat, ph: "s", id, ..at(pid, creator, began) })?;
        self.push(Event { name, cat, ph: "f", id, ..at(pid, tid, began) })
    }

    fn failure(&mut self, failure: &FailureReport) -> Result<()> {
        let name = format!("creation failed: {} from {}", failure.errno, failure.call);
        let created_at = lines(&failure.created_at);
        let args = json!({"call": failure.text, "limit": failure.limit, "created_at": created_at});
        let moment = at(failure.pid, failure.creator, failure.time_ns);
        self.push(Event { name: &name, cat: "failure", ph: "i", args, ..moment })
    }
}

fn at(pid: Tid, tid: Tid, nanoseconds: u64) -> Event<'static> {
    Event { pid, tid, ts: nanoseconds as f64 / 1e3, ..Event::default() }
}

fn slice(pid: Tid, tid: Tid, began: u64, nanoseconds: Option<u64>) -> Event<'static> {
    Event { ph: "X", dur: Some(nanoseconds.unwrap_or(0) as f64 / 1e3), ..at(pid, tid, began) }
}

fn lines(frames: &Frames) -> String {
    frames::chain(&frames::place(frames))
}
