//! `trace -p`: a process that runs already, and must run on.

use std::fs;
use std::io::{BufReader, Read, Write};
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::Signal::{self, SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP};
use nix::sys::signal::kill;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use rawthread::raw::page_size;

use crate::answers::assert_fate_is_as_named;
use crate::report::{Report, assert_has, case, rawthread};
use crate::signals::line;
use crate::support::{Case, cases, command_line, scaled, until};

pub const CASES: &[Case] = cases![
    lists_old_threads_and_follows_new_ones,
    workers_that_replace_older_ones_do_not_pile_up,
    leaves_after_its_duration,
    leaves_on_any_signal,
    reports_the_end_of_the_process,
    a_process_may_have_lost_its_main_thread,
    a_stopped_process_stays_stopped,
    comes_and_goes_while_threads_do,
    a_reader_who_stalls_holds_nothing_up,
    says_why_it_cannot_attach,
];

/// The `server` of `cli_cases.c`.
struct Server {
    process: Child,
    output: BufReader<ChildStdout>,
    pid: String,
}

/// `rawthread trace -p --follow --json`, which has met the server's first two threads.
struct Tracer {
    process: Child,
    lines: BufReader<ChildStderr>,
}

impl Server {
    fn start(arguments: &str) -> Self {
        // It then aborts if its `epoll_wait` returns, which only on x86_64 can be prevented.
        Self::spawn(case(arguments).envs(cfg!(target_arch = "x86_64").then_some(("STRICT", "1"))))
    }

    fn spawn(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap());
        Self { pid: line(&mut output), process, output }
    }

    fn order(&mut self, letter: u8) {
        self.process.stdin.as_ref().unwrap().write_all(&[letter]).unwrap();
        assert_eq!(line(&mut self.output), self.pid);
    }

    /// The field of each thread's status.
    fn statuses(&self, name: &str) -> Vec<String> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.pid)).unwrap().flatten();
        let statuses = tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
        let field = |status: String| {
            Some(status.lines().find_map(|it| it.strip_prefix(name))?.trim().to_owned())
        };
        statuses.filter_map(field).collect()
    }

    fn trace_for(&self, duration: &str) -> Report {
        let arguments = ["trace", "-p", &self.pid, "--duration", duration, "--json", "-o", "-"];
        Report::parse(&rawthread(&arguments).success().stdout)
    }

    fn attach(&self) -> Tracer {
        let mut command = command_line();
        command.args(["trace", "-p", &self.pid, "--follow", "--json", "-o", "-"]);
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut tracer = Tracer { lines: BufReader::new(process.stderr.take().unwrap()), process };
        (0..2).for_each(|_| tracer.expect("found thread"));
        tracer
    }

    fn assert_unharmed(mut self) {
        assert!(self.statuses("TracerPid:").iter().all(|tracer| tracer == "0"));
        self.order(b'j');
        assert_eq!(self.process.wait().unwrap().code(), Some(7));
    }
}

impl Tracer {
    #[track_caller]
    fn expect(&mut self, words: &str) {
        assert_has(&line(&mut self.lines), &[words]);
    }

    fn report(mut self) -> Report {
        let mut json = String::new();
        self.process.stdout.take().unwrap().read_to_string(&mut json).unwrap();
        assert!(self.process.wait().unwrap().success());
        Report::parse(&json)
    }
}

fn send(process: &Child, signal: Signal) {
    kill(Pid::from_raw(process.id() as i32), signal).unwrap();
}

fn lists_old_threads_and_follows_new_ones() {
    let mut server = Server::start("server");
    let mut tracer = server.attach();
    for (order, name) in [(b'j', "\"joined\""), (b'l', "\"leaked\"")] {
        server.order(order);
        tracer.expect("in quick (cli_cases.c:");
        tracer.expect(name);
    }
    server.order(b'f');
    tracer.expect("failed ENOMEM from mmap");
    send(&tracer.process, SIGINT);

    let report = tracer.report();
    assert_eq!((report.exit_code, report.signal, report.failures.len()), (None, None, 1));
    let thread = |name| report.threads.iter().find(|it| it.name.as_deref() == Some(name)).unwrap();
    let fates = ["900", "poller", "leaked"].map(|name| thread(name).fate.as_deref());
    assert_eq!(fates, [Some("running"), Some("running"), None]);
    assert_fate_is_as_named(thread("joined"));
    assert!(thread("leaked").unjoined && !thread("joined").unjoined);
    let old = thread("900");
    assert_eq!((old.creator, old.created_at.len()), (None, 0));
    assert_eq!(old.start_routine.is_some(), old.made_by.as_deref() == Some("glibc"));
    assert!(old.start_routine.as_deref().is_none_or(|name| name == "uses_and_stays"));
    assert!((1900 << 10..2200 << 10).contains(&old.stack_size.unwrap()), "{old:#x?}");
    assert!((900 << 10..1050 << 10).contains(&old.stack_used.unwrap()), "{old:#x?}");
    assert_eq!(thread("joined").creator, Some(server.process.id()));
    server.assert_unharmed();
}

fn workers_that_replace_older_ones_do_not_pile_up() {
    const WORKERS: usize = 8;
    let mut server = Server::start("server");
    (0..WORKERS).for_each(|_| server.order(b'w'));
    let (threads, tracer) = (server.statuses("Name:").len(), server.attach());
    for _ in 0..WORKERS {
        server.order(b'q');
        until(|| server.statuses("Name:").len() < threads);
        server.order(b'w');
    }
    send(&tracer.process, SIGINT);
    let report = tracer.report();
    assert_eq!(report.named("worker").len(), 2 * WORKERS);
    assert!(report.groups.iter().all(|it| it.trend.as_deref() != Some("growing")), "{report:#?}");
    server.assert_unharmed();
}

fn leaves_after_its_duration() {
    let server = Server::start("server");
    for duration in ["0", "0.05", "50MS", "0.05 s"] {
        assert_eq!(server.trace_for(duration).threads.len(), 2);
    }
    let text = rawthread(&["trace", "-p", &server.pid, "--duration", "10ms"]).success().stderr;
    assert_has(&text, &["had 2 threads besides its main one, created 0 more", "and runs on."]);
    assert_has(&text, &["poller running", "created before the trace"]);
    server.assert_unharmed();
}

fn leaves_on_any_signal() {
    let mut server = Server::start("server");
    for signal in [SIGTERM, SIGTSTP, SIGKILL] {
        let mut tracer = server.attach();
        // Its main thread may not have been met yet.
        server.order(b' ');
        // A tracer that is killed cannot see to it that no thread is at the entry of a call.
        until(|| server.statuses("State:").iter().all(|state| state.starts_with('S')));
        send(&tracer.process, signal);
        if signal == SIGKILL {
            tracer.process.wait().unwrap();
        } else {
            assert_eq!(tracer.report().threads.len(), 2);
        }
    }
    server.assert_unharmed();
}

fn reports_the_end_of_the_process() {
    let mut server = Server::start("server");
    let tracer = server.attach();
    assert_eq!(server.process.wait().unwrap().code(), Some(7));
    assert_eq!(tracer.report().exit_code, Some(7));
}

fn a_process_may_have_lost_its_main_thread() {
    let mut server = Server::start("server without-main");
    until(|| server.statuses("State:")[0].starts_with('Z'));
    let mut tracer = server.attach();
    tracer.expect("found thread");
    server.order(b'j');
    assert_eq!(server.process.wait().unwrap().code(), Some(7));
    let report = tracer.report();
    assert_eq!(report.threads.len(), 4);
    assert_eq!(report.threads[3].start_routine.as_deref(), Some("quick"));
}

fn a_stopped_process_stays_stopped() {
    // A stop interrupts its `epoll_wait`, traced or not.
    let server = Server::spawn(&mut case("server"));
    send(&server.process, SIGSTOP);
    waitpid(Pid::from_raw(server.process.id() as i32), Some(WaitPidFlag::WUNTRACED)).unwrap();
    assert_eq!(server.trace_for("20ms").threads.len(), 2);
    until(|| server.statuses("State:").iter().all(|state| state.starts_with('T')));
    send(&server.process, SIGCONT);
    server.assert_unharmed();
}

fn comes_and_goes_while_threads_do() {
    let mut server = Server::start("server");
    (0..3).for_each(|_| server.order(b'c'));
    for _ in 0..scaled(10) {
        let report = server.trace_for("30ms");
        assert!(report.threads.iter().filter(|it| it.creator.is_none()).count() >= 5);
        let is_wrong = |fate: &&str| ["leaked", "detached"].contains(fate);
        assert_eq!(report.threads.iter().filter_map(|it| it.fate.as_deref()).find(is_wrong), None);
    }
    server.assert_unharmed();
}

fn a_reader_who_stalls_holds_nothing_up() {
    let mut server = Server::start("server");
    let mut tracer = server.attach();
    fcntl(tracer.process.stdout.as_ref().unwrap(), FcntlArg::F_SETPIPE_SZ(1)).unwrap();
    // The report is soon more than the pipe holds, which is one page.
    (0..page_size() / 1024).for_each(|_| server.order(b'j'));
    send(&tracer.process, SIGINT);
    tracer.process.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    (0..3).for_each(|_| server.order(b'j'));
    assert!(tracer.process.try_wait().unwrap().is_none());
    tracer.process.stdout.take();
    tracer.process.wait().unwrap();
    server.assert_unharmed();
}

fn says_why_it_cannot_attach() {
    let server = Server::start("server");
    let tracer = server.attach();
    for (pid, reason) in [(&*server.pid, "traces it already"), ("99999999", "no process 99999999")]
    {
        let outcome = rawthread(&["trace", "-p", pid]);
        assert_eq!(outcome.status.code(), Some(125));
        assert_has(&outcome.stderr, &[reason]);
    }
    send(&tracer.process, SIGINT);
    tracer.report();
    server.assert_unharmed();
}
