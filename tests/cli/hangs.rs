//! `snapshot`, and the same look at the end of a trace.

pub mod host_tools;

use std::fs;
use std::io::BufReader;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal::{self, SIGCONT, SIGINT, SIGSTOP};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::report::{Report, assert_fits, assert_has, functions, rawthread, tracing};
use crate::signals::line;
use crate::support::{Case, cases, fixture, until};

pub const CASES: &[Case] = cases![
    a_snapshot_follows_each_wait_and_harms_nothing,
    a_snapshot_fits_a_screen_and_opens_with_the_deadlocks,
    a_stopped_process_is_read_and_stays_stopped,
    a_trace_that_is_interrupted_says_the_same,
    a_snapshot_of_nothing_is_an_error,
];

/// A program that has printed a line, and runs until its input ends.
pub struct Hung {
    process: Child,
    pub pid: String,
    /// The rest of that line, if it begins with the process's id.
    said: String,
}

impl Hung {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = line(&mut BufReader::new(process.stdout.as_mut().unwrap()));
        let id = process.id().to_string();
        let (pid, said) = line.split_once(' ').unwrap_or((&id, ""));
        Self { pid: pid.to_owned(), said: said.to_owned(), process }
    }

    /// `cli_hangs.c`, under `command`.
    pub fn fixture(command: &mut Command) -> Self {
        let hung = Self::start(command);
        hung.await_all("S");
        hung
    }

    /// Waits until every thread but the spinner has the `state`.
    fn await_all(&self, state: &str) {
        until(|| {
            let mut tasks = fs::read_dir(format!("/proc/{}/task", self.pid)).unwrap().flatten();
            tasks.all(|task| {
                let stat = fs::read_to_string(task.path().join("stat")).unwrap_or_default();
                stat.contains("(spinner)") || stat.contains(&format!(") {state} "))
            })
        });
    }

    fn send(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid.parse().unwrap()), signal).unwrap();
    }

    pub fn snapshot(&self) -> Report {
        Report::parse(&rawthread(&["snapshot", &self.pid, "--json"]).success().stdout)
    }

    pub fn assert_unharmed(mut self) {
        drop(self.process.stdin.take());
        assert_eq!(self.process.wait().unwrap().code(), Some(0));
    }

    fn check_deadlocks(&self, report: &Report) {
        let pairs: Vec<_> = self.said.split(' ').map(|kind| vec![kind, kind]).collect();
        assert_eq!(report.deadlocked(), pairs);
        for thread in report.named("recursive") {
            let frame =
                thread.frames.iter().find(|it| it.function.as_deref() == Some("take_mutex"));
            let source = include_str!("../fixtures/cli_hangs.c").lines();
            let text = source.skip(frame.unwrap().line.unwrap() - 1).take(1).collect::<String>();
            assert!(text.contains("pthread_mutex_lock"), "{text}");
        }
    }
}

pub fn hangs() -> Command {
    Command::new(fixture("cli_hangs"))
}

fn a_snapshot_follows_each_wait_and_harms_nothing() {
    let hung = Hung::fixture(hangs().arg("spins"));
    // The first look interrupts the timed waits, which then go on under another name.
    for _ in 0..2 {
        let report = hung.snapshot();
        hung.check_deadlocks(&report);
        let [a, b] = report.named("timed")[..] else { panic!() };
        assert_eq!([a.waits_for, b.waits_for], [Some(b.tid), Some(a.tid)]);
        let owners: Vec<_> = report.named("recursive").iter().map(|it| Some(it.tid)).collect();
        assert!(report.named("queued").iter().all(|it| owners.contains(&it.waits_for)));
        let orphan = report.named("orphan")[0];
        assert!(orphan.waits_for.is_none() && orphan.wait["is_abandoned"] == true, "{orphan:#?}");
        for thread in report.named("by-hand") {
            assert!(thread.waits_for.is_none() && thread.wait["on"] == "word", "{thread:#?}");
        }
        let spinner = report.named("spinner")[0];
        assert_eq!(
            (spinner.state.as_deref(), functions(&spinner.frames)[0]),
            (Some("running"), "spin")
        );
        let readers =
            [(&report.main_threads[0], "main"), (report.named("poller")[0], "poll_nothing")];
        for (thread, caller) in readers {
            // On aarch64 their calls must not be interrupted, and their callers are in a register.
            let is_left_alone = cfg!(target_arch = "aarch64") && !thread.frames.is_empty();
            assert!(is_left_alone || functions(&thread.frames).contains(&caller), "{thread:#?}");
        }
        let pools: Vec<_> = report.groups.iter().map(|it| (&*it.name, it.alive)).take(2).collect();
        assert_eq!(pools, [("http-80-exec-*", 70), ("db*", 30)]);
        hung.await_all("S");
    }
    hung.assert_unharmed();
}

fn a_snapshot_fits_a_screen_and_opens_with_the_deadlocks() {
    let hung = Hung::fixture(&mut hangs());
    let saved = tempfile::NamedTempFile::new().unwrap();
    let path = saved.path().to_str().unwrap();
    rawthread(&["snapshot", &hung.pid, "--json", "-o", path]).success();
    let show = |options: &[&str]| rawthread(&[&["show", path], options].concat()).success().stdout;
    let text = show(&[]);
    assert_fits(&text);
    let (findings, rest) = text.split_once("Pools").unwrap();
    assert!(findings.lines().any(|it| it.starts_with("Deadlock: 2 threads wait")), "{text}");
    assert!(rest.lines().count() < 60, "{text}");
    let merged = r#"100 threads "http-80-exec-*", "db*": sleeping in"#;
    assert_has(
        rest,
        &["the main thread", "70 sleeping", merged, r#"3 threads "queued" wait for the mutex"#],
    );
    for whole in [show(&["-v"]), show(&["--html"])] {
        assert_has(
            &whole,
            &[r#"3 threads "by-hand" wait on the word at 0x"#, "whose owner has ended"],
        );
    }
    hung.assert_unharmed();
}

fn a_stopped_process_is_read_and_stays_stopped() {
    let hung = Hung::fixture(&mut hangs());
    hung.send(SIGSTOP);
    hung.await_all("T");
    let report = hung.snapshot();
    hung.check_deadlocks(&report);
    assert!(report.threads.iter().all(|it| it.state.as_deref() == Some("stopped")));
    hung.await_all("T");
    hung.send(SIGCONT);
}

fn a_trace_that_is_interrupted_says_the_same() {
    let saved = tempfile::NamedTempFile::new().unwrap();
    let path = saved.path().to_str().unwrap();
    let mut ignoring = Command::new("sh");
    ignoring.args(["-c", "trap '' INT; exec \"$0\""]).arg(fixture("cli_hangs"));
    // One dies of the signal. The other runs on, and is read as it does.
    for (command, signal) in [(hangs(), Some(SIGINT as i32)), (ignoring, None)] {
        let mut hung = Hung::fixture(&mut tracing(&command, &["--json", "-o", path]));
        kill(Pid::from_raw(hung.process.id() as i32), SIGINT).unwrap();
        until(|| fs::read_to_string(path).unwrap().ends_with('\n'));
        let report = Report::parse(&fs::read_to_string(path).unwrap());
        assert!(report.signal == signal && report.crash.is_none(), "{:?}", report.crash);
        hung.check_deadlocks(&report);
        assert_has(
            &rawthread(&["show", path]).success().stdout,
            &["Deadlock", "Summary", "Pools", "Stacks"],
        );
        drop(hung.process.stdin.take());
        hung.process.wait().unwrap();
    }
}

fn a_snapshot_of_nothing_is_an_error() {
    let outcome = rawthread(&["snapshot", "2000000000"]);
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");
    assert_has(&outcome.stderr, &["there is no process 2000000000"]);
}
