//! Signals reach the traced command, and nothing is left stopped.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Child, ChildStdin, ChildStdout, Command, Stdio};

use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal::{self, SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP};
use nix::sys::signal::{SigHandler, SigSet, kill, killpg, raise, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp};

use crate::report::{Report, assert_has, tracing};
use crate::support::{Case, cases, program, run, scaled, tool, until};
use crate::trace::named;

pub const CASES: &[Case] = cases![
    ctrl_c_prints_what_was_seen,
    ctrl_c_prints_even_if_the_command_lives_on,
    a_signal_to_the_whole_job_does_not_cost_the_report,
    a_signal_to_us_reaches_the_command,
    a_stopped_command_stays_stopped_until_continued,
    ctrl_z_stops_the_command_and_then_us,
    the_command_outlives_a_killed_tracer,
    a_daemon_is_let_go,
];

/// A traced command that has printed its pid, and waits for a line.
pub struct Session {
    pub tracer: Child,
    command: Pid,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Session {
    fn start(command: &Command) -> Self {
        Self::spawn(&mut tracing(command, &["--json"]))
    }

    pub fn spawn(tracer: &mut Command) -> Self {
        tracer.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // A script's background jobs ignore SIGINT, and would hand that down to the command.
        // SAFETY: the default action runs no code of ours.
        unsafe { signal(SIGINT, SigHandler::SigDfl) }.unwrap();
        let mut tracer = tracer.spawn().unwrap();
        let input = tracer.stdin.take().unwrap();
        let mut output = BufReader::new(tracer.stdout.take().unwrap());
        let command = Pid::from_raw(line(&mut output).parse().unwrap());
        Self { tracer, command, input, output }
    }

    fn signal_tracer(&self, signal: Signal) {
        kill(Pid::from_raw(self.tracer.id() as i32), signal).unwrap();
    }

    pub fn report(&mut self) -> Report {
        Report::parse(&line(&mut BufReader::new(self.tracer.stderr.as_mut().unwrap())))
    }

    /// Lets the command go on, and checks that it does.
    pub fn release(&mut self) {
        self.input.write_all(b"\n").unwrap();
        assert_eq!(line(&mut self.output), "released");
    }

    fn status_field(&self, name: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.command)).unwrap();
        status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
    }
}

pub fn line(reader: &mut impl BufRead) -> String {
    reader.lines().next().unwrap().unwrap()
}

pub fn wait_for_a_line() {
    named("waiter", || {
        println!("{}", process::id());
        io::stdin().read_exact(&mut [0]).unwrap();
    });
    named("later", || println!("released"));
}

fn ctrl_c_prints_what_was_seen() {
    let mut session = Session::start(&program(wait_for_a_line));
    session.signal_tracer(SIGINT);
    assert_eq!(session.report().names(), ["waiter"]);
    assert_eq!(session.tracer.wait().unwrap().signal(), Some(libc::SIGINT));
}

fn ctrl_c_prints_even_if_the_command_lives_on() {
    let mut session = Session::start(&program(|| {
        SigSet::from(SIGINT).thread_block().unwrap();
        wait_for_a_line();
        process::exit(5);
    }));
    session.signal_tracer(SIGINT);
    let report = session.report();
    assert_eq!(report.names(), ["waiter"]);
    assert_eq!(
        (report.exit_code, report.signal, report.threads[0].lifetime_ns),
        (None, None, None)
    );
    session.release();
    assert_eq!(session.tracer.wait().unwrap().code(), Some(5));
}

/// The signal that ends the command comes to us too. We may see that end before any of our threads
/// has taken the signal, most often when they all share one CPU.
fn a_signal_to_the_whole_job_does_not_cost_the_report() {
    let mut one = CpuSet::new();
    one.set(sched_getcpu().unwrap()).unwrap();
    sched_setaffinity(Pid::this(), &one).unwrap();
    for _ in 0..scaled(40) {
        let command = program(|| killpg(getpgrp(), SIGTERM).unwrap());
        let outcome = run(tracing(&command, &[]).process_group(0));
        assert_has(&outcome.stderr, &["was killed by SIGTERM"]);
    }
}

fn a_signal_to_us_reaches_the_command() {
    let mut session = Session::start(&program(|| {
        assert_eq!(SigSet::thread_get_mask().unwrap(), SigSet::empty());
        SigSet::from(SIGTERM).thread_block().unwrap();
        println!("{}", process::id());
        process::exit(SigSet::from(SIGTERM).wait().unwrap() as i32);
    }));
    session.signal_tracer(SIGTERM);
    assert_eq!(session.report().exit_code, Some(libc::SIGTERM));
    assert_eq!(session.tracer.wait().unwrap().code(), Some(libc::SIGTERM));
}

fn a_stopped_command_stays_stopped_until_continued() {
    let mut session = Session::start(&program(|| {
        // Blocked, SIGCONT still continues the process, and leaves proof that it came.
        SigSet::from(SIGCONT).thread_block().unwrap();
        println!("{}", process::id());
        raise(SIGSTOP).unwrap();
        let status = fs::read_to_string("/proc/self/status").unwrap();
        assert!(status.contains(&format!("ShdPnd:\t{:016x}", 1 << (libc::SIGCONT - 1))));
    }));
    // Time for a command that is wrongly resumed to fail. Every stop for the tracer looks the same
    // from here, so SIGCONT is repeated in case it came before the SIGSTOP.
    std::thread::sleep(std::time::Duration::from_millis(100));
    until(|| {
        let _ = kill(session.command, SIGCONT);
        session.tracer.try_wait().unwrap().is_some()
    });
    assert_eq!(session.report().exit_code, Some(0));
}

fn ctrl_z_stops_the_command_and_then_us() {
    // A job of its own, whose parent is there to continue it: the kernel stops no other kind.
    let mut session =
        Session::spawn(tracing(&program(wait_for_a_line), &["--json"]).process_group(0));
    let job = Pid::from_raw(session.tracer.id() as i32);
    killpg(job, SIGTSTP).unwrap();
    assert_eq!(waitpid(job, Some(WaitPidFlag::WUNTRACED)), Ok(WaitStatus::Stopped(job, SIGTSTP)));
    // The thread that was reading must not go on doing so.
    for task in fs::read_dir(format!("/proc/{}/task", session.command)).unwrap() {
        let status = task.unwrap().path().join("status");
        until(|| fs::read_to_string(&status).unwrap().contains("State:\tt"));
    }
    killpg(job, SIGCONT).unwrap();
    session.release();
    assert_eq!(session.report().exit_code, Some(0));
}

fn the_command_outlives_a_killed_tracer() {
    let mut session = Session::start(&program(|| {
        // The harness has its programs die with their parent.
        set_pdeathsig(None).unwrap();
        wait_for_a_line();
    }));
    session.signal_tracer(SIGKILL);
    session.tracer.wait().unwrap();
    session.release();
}

fn a_daemon_is_let_go() {
    let mut session = Session::start(&program(|| {
        #[expect(clippy::zombie_processes, reason = "it is to outlive its parent")]
        tool("sh").args(["-c", "echo $$; read line; echo released"]).spawn().unwrap();
    }));
    assert!(session.tracer.wait().unwrap().success());
    assert_eq!(session.status_field("TracerPid:"), "0");
    session.release();
}
