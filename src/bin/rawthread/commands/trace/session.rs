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
use crate::target::Inspector;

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
        const FOREIGN: &str =
            "A 32-bit program ran. Its calls are not decoded, so its threads are missing.";
        let Self { command, pid, mut recorder, mut inspector, mut builder, .. } = self;
        let length = self.start.map(|start| start.elapsed()).unwrap_or_default();
        recorder.leave(&mut inspector);
        await_joins(|| recorder.survey(&mut inspector));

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
                .chain(names.warnings().into_iter().map(Into::into))
                .collect(),
            crash: crash.map(|crash| builder.crash(crash, names)),
            failures: failures
                .map(|(it, child)| builder.failure(it, child.as_ref(), names))
                .collect(),
            threads: found.threads.map(|thread| builder.thread(&thread, names)).collect(),
        })
    }
}

/// A thread that has only just ended is not leaked: its joiner gets a moment to come. `survey` says
/// how many seem leaked.
///
/// Once joined, a control block may serve one new thread after another, and at each one's end it looks
/// leaked again. So it takes many surveys, and only the pauses count: a busy machine gets no fewer.
fn await_joins(mut survey: impl FnMut() -> usize) {
    const GRACE: Duration = Duration::from_millis(200);
    const PAUSE: Duration = Duration::from_millis(2);
    /// About what it takes to read a control block, so that many leaks do not prolong the wait.
    const PAUSE_PER_THREAD: Duration = Duration::from_micros(10);
    let mut paused = Duration::ZERO;
    while let leaks @ 1.. = survey()
        && paused < GRACE
    {
        let pause = (PAUSE + PAUSE_PER_THREAD.mul_f64(leaks as f64)).min(GRACE);
        thread::sleep(pause);
        paused += pause;
    }
}

/// In one write, since the program may be writing to the same place.
pub fn print_line(line: &str) {
    let mut bytes = AutoStream::new(Vec::new(), AutoStream::choice(&io::stderr()));
    let _ = writeln!(bytes, "{line}").and_then(|()| io::stderr().write_all(&bytes.into_inner()));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of surveys, if each finds `leaks` and the first takes `delay`.
    fn surveys(leaks: usize, mut delay: Duration) -> usize {
        let mut count = 0;
        await_joins(|| {
            thread::sleep(std::mem::take(&mut delay));
            count += 1;
            leaks
        });
        count
    }

    #[test]
    fn only_leaks_decide_the_number_of_surveys() {
        assert_eq!(surveys(0, Duration::ZERO), 1);
        assert!(surveys(1, Duration::from_millis(300)) >= 100);
        assert_eq!(surveys(100_000, Duration::ZERO), 2);
    }
}
