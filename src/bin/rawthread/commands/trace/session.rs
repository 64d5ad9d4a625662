//! One trace, from its facts to its report.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::lines::Lines;
use super::warnings::warnings;
use crate::capture::{Held, Snapshot, Tracer, Wake};
use crate::event::Tid;
use crate::model::{Keep, Recorder};
use crate::render::live;
use crate::report::{self, Builder, Trace, nanoseconds};

pub struct Session {
    command: Vec<String>,
    pid: Tid,
    pub is_attached: bool,
    /// Whether Ctrl-C or `--duration` has ended it.
    pub is_cut_short: bool,
    /// For `--follow`.
    lines: Option<Lines>,
    length: Duration,
    held: Held,
    unread_files: Vec<String>,
    recorder: Recorder,
    builder: Builder,
}

impl Session {
    /// For `command`, which runs as process `pid`.
    pub fn new(command: Vec<String>, pid: Tid, follows: bool) -> Self {
        Self {
            command,
            pid,
            is_attached: false,
            is_cut_short: false,
            held: Held::default(),
            lines: follows.then(Lines::default),
            length: Duration::ZERO,
            unread_files: Vec::new(),
            recorder: Recorder::new(Keep::Recognised),
            builder: Builder::default(),
        }
    }

    /// Has `tracer` deal with the next thing that happens before `until`, and records it.
    pub fn advance(&mut self, tracer: &mut Tracer, until: Option<Instant>) -> Result<Option<Wake>> {
        let retry = self.lines.as_mut().and_then(Lines::print_some);
        let wake = tracer.advance(until.into_iter().chain(retry).min())?;
        self.learn(tracer);
        Ok(wake)
    }

    /// Records the last look at whatever still runs.
    pub fn finish(&mut self, tracer: &mut Tracer) {
        (self.length, self.held) = tracer.finish();
        self.unread_files = tracer.inspector().warnings();
        self.learn(tracer);
    }

    /// Records a look that needed no tracer.
    pub fn take(&mut self, snapshot: Snapshot, unread_files: Vec<String>) {
        (self.length, self.held, self.unread_files) =
            (snapshot.length, snapshot.held, unread_files);
        snapshot.facts.into_iter().for_each(|fact| self.recorder.learn(fact));
    }

    fn learn(&mut self, tracer: &mut Tracer) {
        for fact in tracer.facts() {
            self.recorder.learn(fact);
        }
        for notice in self.recorder.notices() {
            if let Some(lines) = &mut self.lines {
                lines.push(&live::line(&notice, &mut self.builder));
            }
        }
    }

    /// `status` is `None` if the program runs on.
    pub fn report(self, status: Option<ExitStatus>) -> Trace {
        let Self { command, pid, length, unread_files, recorder, mut builder, .. } = self;
        self.lines.unwrap_or_default().print_all();
        let mut found = recorder.finish(length);
        let threads: Vec<_> = found.threads.by_ref().map(|it| builder.thread(&it)).collect();
        // A shell or a build may run many programs. The command's own crash is the one that counts.
        let crash = found.crashes.iter().find(|it| it.task.pid == pid).or(found.crashes.first());
        let failures = found.failures.iter();
        Trace {
            command,
            attached: self.is_attached.then_some(pid),
            exit_code: status.and_then(|status| status.code()),
            signal: status.and_then(|status| status.signal()),
            duration_ns: Some(nanoseconds(length)),
            is_snapshot: false,
            cut_short: self.is_cut_short,
            held: Some(report::Held {
                threads: self.held.threads as u64,
                duration_ns: nanoseconds(self.held.time),
            }),
            cpus: available_parallelism().ok().map(usize::from),
            broken_rules: Vec::new(),
            warnings: warnings(&found, &threads)
                .into_iter()
                .chain(unread_files)
                .map(Into::into)
                .collect(),
            crash: crash.map(|crash| builder.crash(crash)),
            failures: failures.map(|(it, child)| builder.failure(it, child.as_ref())).collect(),
            main_threads: found.main_threads.iter().map(|it| builder.thread(it)).collect(),
            threads,
        }
    }
}
