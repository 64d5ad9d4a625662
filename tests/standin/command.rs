//! `rawthread run` stays out of its command's way, and says so when it cannot do its job.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use object::{Object, ObjectSymbol};

use crate::programs::{built, case, library, makers, under};
use crate::support::{Case, cases, command_line, fixture, program, require_root, run};

pub const CASES: &[Case] = cases![
    status_and_streams_are_the_commands,
    signals_and_closed_streams_are_inherited,
    a_command_that_cannot_run_is_named,
    glibc_makes_no_thread,
    other_preloads_are_kept,
    a_static_program_is_named,
    a_set_user_id_program_is_named,
    a_refused_process_runs_on_glibc,
    it_works_wherever_the_two_files_are,
    the_library_exports_only_its_own_names,
    a_program_that_uses_the_crate_runs_under_it,
];

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

/// The shell and what it starts use the machine's libc, and so must not get a library meant for another.
fn is_staged() -> bool {
    std::env::var_os("RAWTHREAD_TEST_STAGED").is_some()
}

fn status_and_streams_are_the_commands() {
    fn subject() {
        println!("out {}", std::os::unix::process::parent_id());
        eprintln!("err");
        match std::env::var_os("BY_SIGNAL") {
            None => std::process::exit(7),
            Some(_) => nix::sys::signal::raise(Signal::SIGTERM).unwrap(),
        }
    }
    let outcome = run(&mut under("", &program(subject)));
    let expected = (Some(7), format!("out {}\n", std::process::id()), "err\n");
    assert_eq!((outcome.status.code(), outcome.stdout, &*outcome.stderr), expected);
    let outcome = run(&mut under("", program(subject).env("BY_SIGNAL", "1")));
    assert_eq!(outcome.status.signal(), Some(libc::SIGTERM));
}

fn signals_and_closed_streams_are_inherited() {
    fn change() -> std::io::Result<()> {
        SigSet::from(Signal::SIGUSR1).thread_block()?;
        // SAFETY: ignoring a signal runs no code, and the new process has no use for its input.
        unsafe {
            signal(Signal::SIGPIPE, SigHandler::SigIgn)?;
            libc::close(0);
        }
        Ok(())
    }
    let subject = || case("traces", "no_handler_signal_stack_name_or_descriptor");
    // SAFETY: it only makes system calls.
    let changed = |mut it: Command| run(unsafe { it.pre_exec(change) }).success().stdout;
    assert_ne!(changed(subject()), run(&mut subject()).stdout);
    assert_eq!(changed(under("", &subject())), changed(subject()));
}

fn a_command_that_cannot_run_is_named() {
    for (name, status) in [("no-such-program", 127), ("/", 126)] {
        let outcome = run(&mut under("", &Command::new(name)));
        assert_eq!(outcome.status.code(), Some(status), "{outcome}");
        assert!(outcome.stderr.contains(&format!("cannot run {name:?}")), "{outcome}");
    }
}

fn glibc_makes_no_thread() {
    let subject = case("subject", "stack_sizes");
    assert_eq!(makers(&under("", &subject)).1, [3, 0]);
    if !is_staged() {
        assert_eq!(makers(&subject).1, [0, 3]);
        let mut parent = shell("\"$0\" \"$1\"; \"$0\" \"$1\"; true");
        parent.arg(subject.get_program()).args(subject.get_args());
        assert_eq!(makers(&under("", &parent)).1, [6, 0]);
    }
}

fn other_preloads_are_kept() {
    let mut subject = case("subject", "stack_sizes");
    subject.env("LD_PRELOAD", built("libwrapper.so"));
    // Twice, which must not load the stand-in twice.
    let outcome = run(&mut under("", &under("--summary", &subject))).success();
    assert_eq!(outcome.stdout.matches("wrapped").count(), 3, "{outcome}");
    assert_eq!(outcome.stderr.matches("made 3 threads").count(), 1, "{outcome}");
}

fn a_static_program_is_named() {
    let (folder, program) = (tempfile::tempdir().unwrap(), fixture("cli_threads_static"));
    let script = folder.path().join("script");
    fs::write(&script, format!("#! {}\n", program.display())).unwrap();
    fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
    for path in [&program, &script] {
        let outcome = run(&mut under("", &Command::new(path)));
        assert!(outcome.stderr.contains("cli_threads_static is statically linked"), "{outcome}");
        assert_eq!(outcome.status, run(&mut Command::new(path)).status);
    }
}

fn a_set_user_id_program_is_named() {
    require_root();
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("subject");
    fs::copy(built("subject"), &copy).unwrap();
    for (owner, says) in [(65534, "is set-user-id"), (0, "made 3 threads")] {
        chown(&copy, Some(owner), None).unwrap();
        fs::set_permissions(&copy, Permissions::from_mode(0o4755)).unwrap();
        let outcome =
            run(&mut under("--summary", Command::new(&copy).arg("stack_sizes"))).success();
        assert!(outcome.stderr.contains(says), "{outcome}");
        assert_eq!(outcome.stderr.contains("warning"), !outcome.stderr.contains("made 3"));
    }
}

fn a_refused_process_runs_on_glibc() {
    for name in ["time_limits", "after_the_end", "c11"] {
        let mut subject = case("joins", name);
        subject.env("LD_PRELOAD", built("librefused.so"));
        let outcome = run(&mut under("--summary", &subject)).success();
        assert_eq!(outcome.stdout, run(&mut subject).stdout);
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
        assert!(outcome.stderr.contains("libc's own pthread_create"), "{outcome}");
    }
}

fn it_works_wherever_the_two_files_are() {
    let folder = tempfile::Builder::new().prefix("with space").tempdir().unwrap();
    let copy = |from: &Path| {
        let to = folder.path().join(from.file_name().unwrap());
        fs::hard_link(from, &to).or_else(|_| fs::copy(from, &to).map(drop)).unwrap();
        to
    };
    let mut command = Command::new(copy(command_line().get_program().as_ref()));
    command.args(["run", "--summary"]).arg(built("subject")).arg("stack_sizes");
    let alone = run(&mut command);
    assert!(alone.status.code() == Some(125) && alone.stderr.contains("is missing"), "{alone}");

    let library = copy(&library());
    let outcome = run(&mut command).success();
    assert!(outcome.stderr.contains("made 3 threads"), "{outcome}");
    assert!(run(&mut Command::new(library)).stderr.contains("rawthread run -- COMMAND"));
}

fn the_library_exports_only_its_own_names() {
    let defined = |path: &Path| {
        let bytes = fs::read(path).unwrap();
        let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
        let symbols = file.dynamic_symbols().filter(|it| it.is_definition() && it.is_global());
        symbols.map(|symbol| symbol.name().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let is_thread_call = |name: &String| name.starts_with("pthread_") || name.starts_with("thrd_");
    let (calls, others): (Vec<_>, Vec<_>) =
        defined(&library()).into_iter().partition(is_thread_call);
    assert_eq!((calls.len(), &others[..]), (9, &["__asan_default_options".to_owned()][..]));
    // This program uses the crate, with the same features.
    assert!(!defined(&std::env::current_exe().unwrap()).iter().any(is_thread_call));
}

fn a_program_that_uses_the_crate_runs_under_it() {
    fn depth(n: u64) -> u64 {
        rawthread::checkpoint();
        if n == 0 { 0 } else { std::hint::black_box(depth(n - 1)) + 1 }
    }
    // The two kinds of thread make each other, starting with either.
    fn mixed(level: u32) -> u32 {
        assert!(nix::unistd::setuid(nix::unistd::getuid()).is_ok());
        let recovering = move || {
            assert!(rawthread::overflow::catch(|| depth(u64::MAX)).is_err());
            mixed(level - 1)
        };
        match level {
            0 => 0,
            2 | 4 | 6 => std::thread::spawn(move || mixed(level - 1)).join().unwrap() + 1,
            _ => rawthread::spawn(recovering).join().unwrap() + 1,
        }
    }
    fn subject() {
        let first = std::env::var("LEVELS").unwrap().parse().unwrap();
        assert_eq!([mixed(first), mixed(11 - first)], [first, 11 - first]);
    }
    for levels in ["5", "6"] {
        let outcome =
            run(&mut under("--summary", program(subject).env("LEVELS", levels))).success();
        assert!(outcome.stderr.contains("made 5 threads"), "{outcome}");
    }
}
