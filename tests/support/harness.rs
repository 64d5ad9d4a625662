//! Runs each test in a process of its own.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, exit};
use std::sync::RwLock;
use std::time::{Duration, Instant};
use std::{env, mem};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, geteuid};

use super::process::Captured;

/// Names the function that a child process is to run.
const RUN: &str = "RAWTHREAD_TEST_RUN";
const SKIPPED: i32 = 77;
const INAPPLICABLE: i32 = 78;

/// A test: its path and its body.
pub type Case = (&'static str, fn());

/// Lists test functions of the current module.
macro_rules! cases {
    ($($test:ident),* $(,)?) => {
        &[$((concat!(module_path!(), "::", stringify!($test)), $test as fn())),*]
    };
}
pub(crate) use cases;

/// The `main` of a test program.
pub fn main(modules: &[&[Case]]) -> ExitCode {
    if let Ok(offset) = env::var(RUN) {
        // Else a test that hangs would outlive a harness that is killed.
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).unwrap();
        let address = origin().wrapping_add(offset.parse().unwrap());
        // SAFETY: `program` took this offset from a `fn()` of this same executable.
        let body = unsafe { mem::transmute::<usize, fn()>(address) };
        body();
        return ExitCode::SUCCESS;
    }
    let trials = modules.concat().into_iter().map(|(path, body)| {
        let (_program, name) = path.split_once("::").unwrap();
        Trial::ignorable_test(name, move || {
            // A test that changes a guest's settings has the machine to itself.
            static MACHINE: RwLock<()> = RwLock::new(());
            let alone = in_guest() && name.contains("machine_wide::");
            let _turn = (alone.then(|| MACHINE.write()), (!alone).then(|| MACHINE.read()));
            let (start, verdict) = (Instant::now(), judge(body));
            if start.elapsed() > Duration::from_secs(3) {
                eprintln!("slow: {name} took {:.0?}", start.elapsed());
            }
            verdict
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

/// A command that runs `body` on the main thread of a new process.
pub fn program(body: fn()) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env(RUN, (body as usize).wrapping_sub(origin()).to_string());
    command
}

/// An address that moves with the executable's code.
fn origin() -> usize {
    static ORIGIN: fn(fn()) -> Command = program;
    *std::hint::black_box(&ORIGIN) as usize
}

fn judge(body: fn()) -> Result<Completion, Failed> {
    let limit = Duration::from_secs(if in_guest() { 300 } else { 120 });
    let mut test = Captured::start(program(body).process_group(0));
    let in_time = test.ends_within(limit);
    // Also ends whatever the test left running.
    let _ = killpg(Pid::from_raw(test.id() as i32), Signal::SIGKILL);
    let outcome = test.finish();
    let reason = outcome.stderr.lines().last().unwrap_or_default();
    match outcome.status.code() {
        _ if !in_time => Err(format!("still running after {limit:?}\n{outcome}").into()),
        Some(0) => Ok(Completion::Completed),
        Some(SKIPPED) if env::var("CI").is_ok_and(|ci| ci == "true") => Err(reason.into()),
        Some(SKIPPED | INAPPLICABLE) => Ok(Completion::ignored_with(reason)),
        _ => Err(outcome.into()),
    }
}

/// Ends a test that lacks a tool or privilege. With `CI=true` that is a failure.
pub fn skip(reason: &str) -> ! {
    eprintln!("{reason}");
    exit(SKIPPED)
}

/// Ends a test that has no meaning on this kernel or machine, whatever is installed.
pub fn inapplicable(reason: &str) -> ! {
    eprintln!("{reason}");
    exit(INAPPLICABLE)
}

/// A command for the installed program `name`; skips the test if there is none.
pub fn tool(name: &str) -> Command {
    let path = env::var_os("PATH").unwrap_or_default();
    if !env::split_paths(&path).any(|folder| folder.join(name).is_file()) {
        skip(&format!("needs {name}"));
    }
    Command::new(name)
}

/// Skips the test unless it runs as root.
pub fn require_root() {
    if !geteuid().is_root() {
        skip("needs root");
    }
}

/// Whether this is an emulated, throw-away machine, whose settings a test may change.
pub fn in_guest() -> bool {
    env::var_os("RAWTHREAD_TEST_GUEST").is_some()
}

/// A stress count, made smaller under emulation.
pub fn scaled(count: usize) -> usize {
    if in_guest() { count.div_ceil(20) } else { count }
}
