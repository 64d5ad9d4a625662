//! One trace, from its events to its report.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::thread;
use std::time::{Duration, Instant};

use anstream::AutoStream;

use crate::event::{Event, Tid};
use crate::model::{Keep, Recorder};
use crate::render::live;
use crate::report::{Builder, Report, Trace, nanoseconds};
use crate::source::Inspector;

pub struct Session {
    command: Vec<String>,
    pid: Tid,
    pub is_attached: bool,
    follows: bool,
    /// When the events' clock began.
    start: Option<Instant>,
    recorder: Recorder,
    inspector: Inspector,
    builder: Builder,
}

impl Session {
    /// For `command`, which runs as process `pid`.
    pub fn new(command: Vec<String>, pid: Tid, follows: bool) -> Self {
        Self {
            command,
            pid,
            is_attached: false,
            follows,
            start: None,
            recorder: Recorder::new(Keep::Recognised),
            inspector: Inspector::default(),
            builder: Builder::default(),
        }
    }

    /// `tell` takes the lines of `--follow`. It must not wait for a reader, since the program would.
    pub fn observe(&mut self, event: Event, mut tell: impl FnMut(String)) {
        self.start.get_or_insert_with(|| Instant::now() - event.at);
        self.recorder.observe(event, &mut self.inspector);
        for notice in self.recorder.notices().filter(|_| self.follows) {
            tell(live::line(&notice, &mut self.builder, &mut self.inspector));
        }
    }

    /// `status` is `None` if the program runs on.
    pub fn report(self, status: Option<ExitStatus>) -> Report {
        /// A thread that has only just ended is not leaked: its joiner gets this long to come.
        const GRACE: Duration = Duration::from_millis(200);
        const FOREIGN: &str =
            "A 32-bit program ran. Its calls are not decoded, so its threads are missing.";
        let Self { command, pid, mut recorder, mut inspector, mut builder, .. } = self;
        let length = self.start.map(|start| start.elapsed()).unwrap_or_default();
        let left = Instant::now();
        recorder.leave(&mut inspector);
        while recorder.survey(&mut inspector) && left.elapsed() < GRACE {
            thread::sleep(left.elapsed() / 4);
        }

        let found = recorder.finish(length);
        let names = &mut inspector;
        // A shell or a build may run many programs. The command's own crash is the one that counts.
        let crash = found.crashes.iter().find(|it| it.task.pid == pid).or(found.crashes.first());
        let failures = found.failures.iter();
        let others = found.crashes.len().saturating_sub(1);
        let others =
            (others > 0).then(|| format!("Other processes that crashed: {others}.").into());
        Report::Trace(Trace {
            command,
            attached: self.is_attached.then_some(pid),
            exit_code: status.and_then(|status| status.code()),
            signal: status.and_then(|status| status.signal()),
            duration_ns: Some(nanoseconds(length)),
            warnings: found
                .saw_foreign_calls
                .then(|| FOREIGN.into())
                .into_iter()
                .chain(others)
                .collect(),
            crash: crash.map(|crash| builder.crash(crash, names)),
            failures: failures
                .map(|(it, child)| builder.failure(it, child.as_ref(), names))
                .collect(),
            threads: found.threads.map(|thread| builder.thread(&thread, names)).collect(),
        })
    }
}

/// In one write, since the program may be writing to the same place.
pub fn print_line(line: &str) {
    let mut bytes = AutoStream::new(Vec::new(), AutoStream::choice(&io::stderr()));
    let _ = writeln!(bytes, "{line}").and_then(|()| io::stderr().write_all(&bytes.into_inner()));
}
