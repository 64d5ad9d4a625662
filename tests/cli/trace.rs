use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, thread};

use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{getegid, setegid};

use crate::report::{assert_fits, assert_has, thread_clones, trace, trace_with, tracing};
use crate::support::{self, Case, cases, fixture, program, run, scaled, strace};

pub const CASES: &[Case] = cases![
    agrees_with_strace,
    agrees_with_strace_on_a_static_program,
    summarises_each_thread,
    passes_streams_and_status_through,
    reports_a_crash,
    follows_forks,
    follows_an_exec_by_a_thread,
    delivers_real_time_signals,
    keeps_up_with_racing_creators,
    survives_an_exit_in_the_middle_of_clones,
    counts_unrelated_calls_without_keeping_them,
    sees_a_rawthread_wait_to_be_started,
    hostile_names_stay_text,
    a_hostile_command_line_stays_text,
    wide_names_fit,
    a_page_that_leaves_threads_out_says_so,
];

pub fn named(name: &str, body: impl FnOnce() + Send + 'static) {
    thread::Builder::new().name(name.to_owned()).spawn(body).unwrap().join().unwrap();
}

fn agrees_with_strace() {
    compare_with_strace(&Command::new(fixture("cli_threads")));
}

fn agrees_with_strace_on_a_static_program() {
    compare_with_strace(&Command::new(fixture("cli_threads_static")));
}

fn compare_with_strace(command: &Command) {
    let ((report, outcome), reference) = (trace(command), strace(command, &[]));
    assert_eq!(outcome.success().stdout, "done\n");
    assert_eq!(report.names(), ["first", "again", "outer", "inner"]);
    let clones = thread_clones(&reference);
    assert_eq!(clones.len(), report.threads.len(), "{reference}");

    for (thread, &clone) in report.threads.iter().zip(&clones) {
        let field = |name| Some(clone.args.split_once(name)?.1.split([',', '}']).next().unwrap());
        let ours = thread.step("clone").unwrap().calls.last().unwrap();
        assert_eq!(ours.name, clone.name);
        // strace has no name for this flag of musl's.
        let flags = field("flags=").unwrap().replace("0x400000", "CLONE_DETACHED");
        assert_eq!(thread.flags.join("|"), flags);
        assert_eq!(ours.size, field("stack_size=").map(hex));

        // The creator's calls since its last clone that map a stack, or change what that mapped.
        let before = reference.calls.iter().take_while(|call| !std::ptr::eq(*call, clone));
        let before: Vec<_> = before.filter(|call| call.tid == clone.tid).collect();
        let before = before.rsplit(|call| clones.iter().any(|it| std::ptr::eq(*it, *call))).next();
        let mut stack = 0..0;
        let for_stack = before.unwrap().iter().filter(|call| match &*call.name {
            "mmap" if call.args.contains("MAP_STACK") || is_musls_stack(call) => {
                stack = hex(&call.result)..hex(&call.result) + name_and_size(call).1;
                true
            }
            "mprotect" | "madvise" => stack.contains(&hex(&call.args)),
            _ => false,
        });
        let steps = ["map stack", "guard stack"].into_iter().filter_map(|name| thread.step(name));
        let ours = steps.flat_map(|step| &step.calls).map(|call| (&*call.name, call.size.unwrap()));
        assert_eq!(ours.collect::<Vec<_>>(), for_stack.map(name_and_size).collect::<Vec<_>>());

        // A child that does nothing of its own is shown call for call.
        let own = reference.calls.iter().filter(|call| call.tid.to_string() == clone.result);
        if thread.name.as_deref() != Some("outer") {
            let ours: Vec<_> = thread.calls("child").map(|call| &call.name).collect();
            let own: Vec<_> = own.map(|call| &call.name).collect();
            assert_eq!(without_lock_waits(ours), without_lock_waits(own));
        }
    }
}

/// A musl thread takes the thread list's lock, and whether it has to wait differs from run to run.
fn without_lock_waits(mut calls: Vec<&String>) -> Vec<&String> {
    calls.retain(|name| !cfg!(target_env = "musl") || *name != "futex");
    calls
}

/// musl has no flag for a stack. It maps one closed, unless it has no guard.
fn is_musls_stack(call: &support::Call) -> bool {
    let is_closed = call.args.contains("PROT_NONE") && !call.args.contains("MAP_FIXED");
    cfg!(target_env = "musl") && (is_closed || name_and_size(&call).1 >= 1 << 20)
}

/// The number that `text` begins with.
fn hex(text: &str) -> u64 {
    u64::from_str_radix(&text.split(',').next().unwrap()[2..], 16).unwrap()
}

fn name_and_size<'a>(call: &&'a support::Call) -> (&'a str, u64) {
    (&call.name, call.args.split(", ").nth(1).unwrap().parse().unwrap())
}

fn summarises_each_thread() {
    let command = Command::new(fixture("cli_threads"));
    let (report, _) = trace(&command);
    let [first, again, outer, inner] = &report.threads[..] else { panic!("{report:#?}") };
    let asked = [(first, 256, 64), (again, 256, 64), (outer, 2048, 128), (inner, 8192, 0)];
    let is_musl = cfg!(target_env = "musl");
    for (thread, stack, guard) in asked {
        // glibc takes the control block and TLS out of the stack. musl adds them, and rounds up.
        let least = if is_musl { stack } else { stack - 16 };
        assert!((least << 10..(least + 16) << 10).contains(&thread.stack_size.unwrap()));
        assert_eq!(thread.guard_size, Some(guard << 10));
        assert!(thread.lifetime_ns.unwrap() > 0);
    }
    assert_eq!(
        [first.creator, outer.creator, inner.creator],
        [first.pid, first.pid, outer.tid].map(Some)
    );
    assert_eq!([first, again].map(|it| it.step("reuse stack").is_some()), [false, !is_musl]);

    let text = run(&mut tracing(&command, &[])).success().stderr;
    assert_fits(&text);
    assert_has(
        &text,
        &[
            "tid creator stack guard flags lifetime name fate used group",
            "128 KiB [1]",
            "CLONE_THREAD",
        ],
    );
    assert_has(&text, &["created 4 threads and exited with status 0."]);
}

fn passes_streams_and_status_through() {
    let echo = program(|| {
        let mut input = String::new();
        io::stdin().read_to_string(&mut input).unwrap();
        print!("out {input}");
        eprint!("err {input}");
        process::exit(42);
    });
    let (reader, mut writer) = io::pipe().unwrap();
    io::Write::write_all(&mut writer, b"text\n").unwrap();
    drop(writer);
    let output = tracing(&echo, &[]).stdin(reader).output().unwrap();
    assert_eq!(output.status.code(), Some(42));
    assert_eq!(output.stdout, b"out text\n");
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(stderr.starts_with("err text\n"));
    assert_has(&stderr, &["created 0 threads and exited with status 42."]);
}

fn reports_a_crash() {
    setrlimit(Resource::RLIMIT_CORE, 0, 0).unwrap();
    let (report, outcome) = trace(&program(|| named("doomed", || process::abort())));
    assert_eq!(outcome.status.signal(), Some(libc::SIGABRT));
    assert_eq!((report.exit_code, report.signal), (None, Some(libc::SIGABRT)));
    assert_eq!(report.names(), ["doomed"]);
    assert!(report.threads[0].step("exit").is_none());
}

fn follows_forks() {
    let (report, outcome) = trace(&program(|| {
        named("parent's", || ());
        // Without `pre_exec` std uses vfork, and with it fork.
        run(&mut program(|| named("vforked", || ()))).success();
        let mut forked = program(|| named("forked", || ()));
        // SAFETY: the closure does nothing.
        run(unsafe { forked.pre_exec(|| Ok(())) }).success();
    }));
    outcome.success();
    assert_eq!(report.names(), ["parent's", "vforked", "forked"]);
    assert!(report.threads.is_sorted_by(|a, b| a.pid != b.pid));
}

fn follows_an_exec_by_a_thread() {
    let (report, outcome) = trace(&program(|| {
        named("before", || panic!("{}", program(|| named("after", || process::exit(7))).exec()));
    }));
    assert_eq!((outcome.status.code(), report.exit_code), (Some(7), Some(7)));
    assert_eq!(report.names(), ["before", "after"]);
    assert!(report.threads.iter().all(|thread| thread.lifetime_ns.is_some()));
}

/// glibc's `setegid` waits for every other thread to answer signal 33.
fn delivers_real_time_signals() {
    let (report, outcome) = trace(&program(|| named("caller", || setegid(getegid()).unwrap())));
    outcome.success();
    assert_eq!(report.names(), ["caller"]);
}

fn keeps_up_with_racing_creators() {
    let (report, outcome) = trace(&program(|| {
        static DONE: AtomicBool = AtomicBool::new(false);
        // A thread that is always stopped for the tracer must not starve the rest.
        let busy = thread::spawn(|| {
            while !DONE.load(Relaxed) {
                thread::yield_now();
            }
        });
        let create = || (0..scaled(100)).for_each(|_| named("leaf", || ()));
        [(); 4].map(|()| thread::spawn(create)).into_iter().for_each(|one| one.join().unwrap());
        DONE.store(true, Relaxed);
        busy.join().unwrap();
    }));
    outcome.success();
    assert_eq!(report.threads.len(), 5 + 4 * scaled(100));
    for thread in &report.threads {
        assert!(["clone", "set signal stack", "exit"].iter().all(|s| thread.step(s).is_some()));
        assert_eq!(thread.part("guard").end, thread.part("stack").start);
    }
}

fn survives_an_exit_in_the_middle_of_clones() {
    for _ in 0..scaled(20) {
        let (report, outcome) = trace(&program(|| {
            for _ in 0..3 {
                thread::spawn(|| {
                    loop {
                        named("endless", || ());
                    }
                });
            }
            (0..3).for_each(|_| named("last", || ()));
            process::exit(3);
        }));
        assert_eq!(outcome.status.code(), Some(3), "{outcome}");
        assert!(report.threads.len() >= 6);
        // One that never ends never existed.
        for thread in &report.threads {
            assert!(thread.lifetime_ns.is_some(), "{thread:#?}");
        }
    }
}

fn counts_unrelated_calls_without_keeping_them() {
    let busy = program(|| named("busy", || (0..500).for_each(|_| thread::yield_now())));
    let (report, _) = trace_with(&busy, &["--calls"]);
    let run = report.threads[0].step("run").unwrap();
    assert!(run.calls.is_empty() && (500..510).contains(&run.omitted_calls), "{run:?}");
}

fn sees_a_rawthread_wait_to_be_started() {
    let (report, _) = trace(&program(|| {
        let waiting = rawthread::Builder::new().stack_size(256 << 10).create(|| ()).unwrap();
        waiting.start().join().unwrap();
    }));
    let [thread] = &report.threads[..] else { panic!("{report:#?}") };
    assert!(thread.step("start").is_some(), "{thread:#?}");
    assert!(thread.stack_size.unwrap() >= 256 << 10);
}

pub const HOSTILE_NAMES: [&str; 4] = [
    "\x1b[2J\n\"\\\u{202e}",
    "</title><img>",
    "<script>&amp;",
    "\x1b\x1b\x1b\x1b\x1b\x1b\x1b\x1b\x1b\x1b\x1b\x1b\x1b\x1b\x1b",
];

pub fn hostile() -> Command {
    program(|| {
        HOSTILE_NAMES.into_iter().for_each(|name| named(name, || ()));
        named("renamed", || fs::write("/proc/thread-self/comm", b"\xff\x9b").unwrap());
    })
}

fn hostile_names_stay_text() {
    let (report, _) = trace(&hostile());
    assert_eq!(report.names(), [&HOSTILE_NAMES[..], &["\u{fffd}\u{fffd}"]].concat());

    // With colour forced, nothing is stripped on the way out.
    let mut coloured = tracing(&hostile(), &["-v"]);
    let text = run(coloured.env_remove("NO_COLOR").env("CLICOLOR_FORCE", "1")).stderr;
    assert_has(&text, &[r#"\x1b[2J\x0a"\\\u{202e}"#]);
    assert!(!text.contains("\x1b[2J") && !text.contains('\u{202e}'));
    assert_fits(&run(&mut tracing(&hostile(), &["-v"])).stderr);

    let page = run(&mut tracing(&hostile(), &["--html"])).stderr;
    assert_has(&page, &["&lt;script&gt;&amp;amp;"]);
    for options in [&["--follow", "-o", "/dev/null"][..], &["--perfetto"]] {
        let text = run(tracing(&hostile(), options).env("CLICOLOR_FORCE", "1")).stderr;
        assert!(text.contains("[2J") && !text.contains("\x1b[2J") && !text.contains('\u{202e}'));
    }
    assert!(!page.contains("<script") && !page.contains("<img"));
}

fn a_hostile_command_line_stays_text() {
    const WORD: &str = "<img src=x>&\x1b[2J\n\x7f\u{9b}\u{202e}\u{e0001}";
    let (folder, harmless) = (tempfile::tempdir().unwrap(), program(|| ()));
    symlink(harmless.get_program(), folder.path().join(WORD)).unwrap();
    let words = [&format!("./{WORD}"), "</title><script>", WORD];
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).envs(harmless.get_envs().map(|(name, value)| (name, value.unwrap())));

    let [text, page, json] = [&[][..], &["--html"], &["--json"]].map(|options| {
        let report = run(tracing(&command, options).current_dir(&folder)).success().stderr;
        let raw = ['\x1b', '\x7f', '\u{9b}', '\u{202e}', '\u{e0001}'];
        assert!(!report.contains(raw), "{report:?}");
        report
    });
    let escaped = r"\x1b[2J\x0a\x7f\u{9b}\u{202e}\u{e0001}";
    assert_fits(&text);
    assert_has(&text, &[&format!("./<img src=x>&{escaped} created 0 threads")]);
    assert_has(&page, &[&format!("&lt;/title&gt;&lt;script&gt; &lt;img src=x&gt;&amp;{escaped}")]);
    assert!(!page.contains("<script") && !page.contains("<img"));
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["command"], serde_json::json!(words));
}

fn wide_names_fit() {
    let text = run(&mut tracing(&program(|| named("作業者の糸", || ())), &["-v"])).success().stderr;
    assert_has(&text, &["\"作業者の糸\": created by"]);
    assert_fits(&text);
}

fn a_page_that_leaves_threads_out_says_so() {
    const HINT: &str = "-v lists every thread";
    let many = program(|| (0..101).for_each(|_| named("one", || ())));
    let [brief, full] = [&["--html"][..], &["--html", "-v"]]
        .map(|options| run(&mut tracing(&many, options)).success().stderr);
    assert!(brief.matches("<details").count() < 101 && brief.contains(HINT));
    assert!(full.matches("<details").count() == 101 && !full.contains(HINT));
}
