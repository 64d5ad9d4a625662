//! Every way of walking a stack ends at one named frame.

use std::backtrace::Backtrace;
use std::cell::Cell;
use std::hint::black_box;
use std::process::Command;
use std::{env, ptr};

use object::{Object, ObjectSymbol};
use rawthread::raw::{self, CloneArgs, CloneFlags, Guard, Stack, StackSizes, TidWord};

use crate::probe::{KIB, function, load, on, on_thread};
use crate::support::{Case, cases, fixture, program, run, tool};

pub const TESTS: &[Case] = cases![
    a_captured_backtrace_ends_at_the_entry_frame,
    a_frame_pointer_walk_ends_at_the_entry_frame,
    gdb_lists_threads_and_shows_their_locals_and_frames,
];

pub const OUTERMOST: &str = "rawthread::raw::arch::thread_start";

/// The last line of a thread in a dump, which leaves out the frames of a libc that started it.
pub fn end_of_dump() -> String {
    let is_ours = rawthread::spawn_method().unwrap() == rawthread::SpawnMethod::RawClone;
    format!("at {}", if is_ours { OUTERMOST } else { "rawthread::raw::arch::call_below" })
}

fn a_captured_backtrace_ends_at_the_entry_frame() {
    let backtrace = on_thread(Backtrace::force_capture).to_string();
    let mut frames = backtrace.lines().filter(|line| !line.trim().starts_with("at ")).rev();
    assert!(frames.next().unwrap().ends_with(OUTERMOST), "{backtrace}");
    assert!(frames.next().unwrap().ends_with("thread_entry"), "{backtrace}");
}

/// The entry function is in C, since Rust need not keep frame pointers.
fn a_frame_pointer_walk_ends_at_the_entry_frame() {
    let stack = Stack::map(StackSizes::new(64 * KIB), Guard::Mprotect).unwrap();
    let (gone, mut outermost) = (TidWord::new(), ptr::null_mut::<std::ffi::c_void>());
    let mut args =
        CloneArgs::new(CloneFlags::MINIMAL | CloneFlags::CHILD_CLEARTID, stack.layout().usable());
    args.child_tid = gone.as_ptr();
    // SAFETY: the function only reads its stack and writes `outermost`, and we outwait it.
    unsafe {
        let walk_frames = function(load(&fixture("libframes.so")), c"walk_frames");
        raw::clone(&args, walk_frames, (&raw mut outermost).cast()).unwrap();
    }
    gone.wait();
    let mut name = String::new();
    backtrace::resolve(outermost, |symbol| name = format!("{:#}", symbol.name().unwrap()));
    assert_eq!(name, OUTERMOST);
}

thread_local!(pub static SECRET: Cell<u64> = const { Cell::new(0) });

fn gdb_lists_threads_and_shows_their_locals_and_frames() {
    let stop_on_a_thread = || {
        let _waiting =
            rawthread::Builder::new().name("at-the-gate".to_owned()).create(|| ()).unwrap();
        on(rawthread::Builder::new().name("stops-here".to_owned()), || {
            SECRET.set(black_box(271_828));
            nix::errno::Errno::set_raw(77);
            nix::sys::signal::raise(nix::sys::signal::SIGTRAP).unwrap();
        });
    };
    let mut gdb =
        gdb(&["run", "info threads", "bt", "set language c", "print (int) errno", &print_secret()]);
    let outcome = run(on_program(&mut gdb, stop_on_a_thread));
    let text = &outcome.stdout;
    for name in ["at-the-gate", "stops-here"] {
        // "Thread 0x…" is a `pthread_t`, which gdb has from glibc's list.
        let listed =
            |line: &str| line.contains(" Thread 0x") && line.contains(&format!("\"{name}\""));
        assert!(text.lines().any(listed), "{outcome}");
    }
    assert!(
        text.lines().rfind(|line| line.starts_with('#')).is_some_and(|it| it.contains(OUTERMOST)),
        "{outcome}"
    );
    assert!(!text.contains("Backtrace stopped") && !text.contains("?? ()\n"), "{outcome}");
    assert!(text.contains("$1 = 77\n") && text.contains("$2 = 271828\n"), "{outcome}");
}

/// A thread-local's symbol has a name that is std's secret, so we look for it.
pub fn print_secret() -> String {
    let executable = std::fs::read(env::current_exe().unwrap()).unwrap();
    let file = object::File::parse(&*executable).unwrap();
    let is_it = |symbol: &object::Symbol<'_, '_>| {
        symbol.kind() == object::SymbolKind::Tls
            && symbol.name().is_ok_and(|name| name.contains("SECRET"))
    };
    format!("print *(long *) &'{}'", file.symbols().find(is_it).unwrap().name().unwrap())
}

/// A gdb that runs `commands`, and knows the threads of the glibc under test.
pub fn gdb(commands: &[&str]) -> Command {
    let mut gdb = tool("gdb");
    gdb.args(["-nx", "-batch"]);
    if let Ok(folder) = env::var("RAWTHREAD_TEST_THREAD_DB") {
        gdb.args(["-iex", "set auto-load safe-path /"]);
        gdb.args(["-iex", &format!("set libthread-db-search-path {folder}")]);
    }
    gdb.args(commands.iter().flat_map(|command| ["-ex", command]));
    gdb
}

/// Adds the program that runs `body` to a tool's command.
pub fn on_program(tool: &mut Command, body: fn()) -> &mut Command {
    let program = program(body);
    tool.envs(program.get_envs().map(|(name, value)| (name, value.unwrap())));
    tool.arg(program.get_program())
}
