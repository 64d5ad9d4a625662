//! Programs about which it is easy to say something false, or nothing, and places where threads
//! cannot be made.

use std::fs;
use std::io::{BufReader, Read};
use std::process::{self, Child, Command, Stdio};
use std::thread;

use crate::report::{Report, assert_has, case_of, functions, rawthread, trace, tracing};
use crate::signals::line;
use crate::support::{Case, cases, fixture, inapplicable, program, run, until};
use crate::trace::named;

pub const CASES: &[Case] = cases![
    a_signal_that_was_survived_is_no_crash,
    an_exit_from_the_handler_is_a_crash_if_it_says_so,
    a_stray_write_to_a_guard_is_no_overflow,
    a_programs_own_clone_is_not_rawthreads,
    a_rawthread_is_known_when_found,
    sees_pages_that_were_closed_before_the_attach,
    finds_threads_that_ended_before_the_attach,
    an_attach_does_not_end_a_wait_in_a_ring,
    the_command_makes_no_thread,
];

fn misleading(arguments: &str) -> Command {
    case_of(fixture("cli_misleading"), arguments)
}

/// Starts `command`, and returns the first line that it prints too.
pub fn start(command: &mut Command) -> (Child, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let first = line(&mut BufReader::new(child.stdout.as_mut().unwrap()));
    (child, first)
}

pub fn look_at(pid: &str) -> Report {
    let arguments = ["trace", "-p", pid, "--duration", "0", "--json", "-o", "-"];
    Report::parse(&rawthread(&arguments).success().stdout)
}

/// Attaches to `command`, which prints its pid when it is ready, and ends when its input does.
fn attach_to(mut command: Command) -> Report {
    let (mut child, pid) = start(&mut command);
    let report = look_at(&pid);
    assert!(child.wait().unwrap().success());
    report
}

fn a_signal_that_was_survived_is_no_crash() {
    assert!(trace(&misleading("recovers")).0.crash.is_none());
    let crash = trace(&misleading("recovers-and-crashes")).0.crash.unwrap();
    assert_eq!((functions(&crash.frames)[0], crash.address), ("real_bug", Some(8)));
}

fn an_exit_from_the_handler_is_a_crash_if_it_says_so() {
    let crash = trace(&misleading("gives-up")).0.crash.unwrap();
    assert_eq!(functions(&crash.frames)[0], "real_bug");
    assert!(trace(&misleading("finishes")).0.crash.is_none());
}

fn a_stray_write_to_a_guard_is_no_overflow() {
    let (report, _) = trace(&misleading("strays"));
    let crash = report.crash.unwrap();
    assert!(report.threads[0].part("guard").contains(&crash.address.unwrap()) && !crash.overflow);
}

fn a_programs_own_clone_is_not_rawthreads() {
    for program in ["cli_misleading", "cli_misleading_stripped"] {
        let (report, _) = trace(&case_of(fixture(program), "clones"));
        // musl's `clone` makes no thread.
        assert!(report.threads.len() == 1 || cfg!(target_env = "musl"));
        assert!(report.threads.iter().all(|thread| thread.made_by.is_none()));
    }
}

fn a_rawthread_is_known_when_found() {
    let report = attach_to(program(|| {
        // For kernel.yama.ptrace_scope = 1.
        // SAFETY: the call takes only numbers.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY) };
        let (tell, told) = std::sync::mpsc::channel();
        let stay = move || tell.send(()).map(|()| until(|| false));
        drop((rawthread::spawn(stay.clone()), thread::spawn(stay)));
        told.iter().take(2).for_each(drop);
        println!("{}", process::id());
        assert_eq!(std::io::stdin().read(&mut [0]).unwrap(), 0);
    }));
    assert!(report.threads.iter().all(|it| it.stack_size > Some(1984 << 10)), "{report:#x?}");
    let ours = report.threads.iter().filter(|it| it.made_by.as_deref() == Some("rawthread"));
    let expected = usize::from(!cfg!(feature = "pthread-fallback"));
    assert!((expected..2).contains(&ours.count()) && report.threads.len() == 2, "{report:#x?}");
}

fn sees_pages_that_were_closed_before_the_attach() {
    let thread = &attach_to(misleading("closes-pages")).threads[0];
    assert_eq!(thread.guard_size, Some(64 << 10));
    assert_eq!(thread.part("guard").end, thread.part("stack").start);
}

fn finds_threads_that_ended_before_the_attach() {
    for (program, what) in [
        ("cli_misleading", "joins-late"),
        ("cli_misleading_stripped", "joins-late"),
        ("cli_misleading", "buries-stacks"),
    ] {
        let report = attach_to(case_of(fixture(program), what));
        assert_eq!(report.threads.len(), 10);
        assert!(report.threads.iter().all(|it| it.unjoined && it.fate.is_none() && it.tid == 0));
        assert_has(&report.warnings.concat(), &["not yet joined: 10 threads"]);
    }
}

fn an_attach_does_not_end_a_wait_in_a_ring() {
    if cfg!(target_arch = "aarch64") {
        inapplicable("only on x86_64 can a call be started again");
    }
    let (mut child, pid) = start(&mut misleading("ring"));
    if pid == "none" {
        inapplicable("io_uring is not available");
    }
    let mut is_waiting = || {
        let call = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
        assert!(child.try_wait().unwrap().is_none());
        call.starts_with(&format!("{} ", libc::SYS_io_uring_enter))
    };
    until(&mut is_waiting);
    look_at(&pid);
    until(is_waiting);
    child.kill().unwrap();
    child.wait().unwrap();
}

fn the_command_makes_no_thread() {
    let inner = program(|| {
        named("one", || {
            let tracer = format!("/proc/{}/status", nix::unistd::getppid());
            assert_has(&fs::read_to_string(tracer).unwrap(), &["Threads: 1 "]);
        });
    });
    run(&mut tracing(&inner, &["--follow"])).success();
}
