//! Real runtimes under the tracer, and the page in a real browser.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::unistd::geteuid;

use crate::answers::{assert_fate_is_as_named, assert_fates_are_as_named};
use crate::misleading::{look_at, start};
use crate::report::{
    Report, Thread, assert_has, case, case_of, functions, rawthread, thread_clones, trace,
    trace_with, tracing,
};
use crate::support::{
    Case, cases, command_line, fixture, inapplicable, require_root, run, strace, tool, until,
};
use crate::trace::hostile;

pub const CASES: &[Case] = cases![
    java,
    python,
    node,
    go,
    musl,
    one_place_stays_one_on_musl,
    a_pointer_that_has_changed_hides_no_caller_on_musl,
    the_stand_in,
    counts_threads_that_it_cannot_read,
    reads_threads_in_another_pid_namespace,
    hostile_symbols_and_paths_stay_text,
    chromium_shows_the_pages
];

/// Traces `command`, and checks that strace finds as many threads in it.
fn trace_and_count(command: &Command, options: &[&str]) -> Report {
    let (report, outcome) = trace_with(command, options);
    outcome.success();
    let reference = strace(command, &["--seccomp-bpf", "-e", "trace=clone,clone3"]);
    assert_eq!(report.threads.len(), thread_clones(&reference).len(), "{reference}");
    report
}

fn java() {
    const SOURCE: &str = r#"class One {
        public static void main(String[] arguments) throws Exception {
            Thread worker = new Thread("worker");
            worker.start();
            worker.join();
            if (arguments.length > 0) {
                System.out.println(ProcessHandle.current().pid());
                System.in.read();
            }
        }
    }"#;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("One.java"), SOURCE).unwrap();
    run(tool("javac").args(["-J-XX:TieredStopAtLevel=1", "One.java"]).current_dir(&folder))
        .success();
    // Without these two, the JVM adds threads when it finds itself busy.
    let mut java = tool("java");
    java.args(["-XX:+UseSerialGC", "-XX:-UseDynamicNumberOfCompilerThreads", "-cp"]);
    let report = trace_and_count(java.arg(folder.path()).arg("One"), &["--calls"]);

    let worker = report.threads.iter().find(|thread| thread.name.as_deref() == Some("worker"));
    let worker = worker.unwrap_or_else(|| panic!("{:?}", report.names()));
    assert_eq!(worker.runtime.as_deref(), Some("hotspot"));
    assert_eq!(worker.part("guard zones").end, worker.part("stack").start);
    let zones = &worker.step("create guard zones").unwrap().calls;
    assert_has(&zones.last().unwrap().text, &["mprotect(guard zones", "PROT_NONE"]);
    // Which of the other three calls are needed depends on who reaches the gate first.
    let order = ["clone", "start", "create guard zones", "run"].map(|name| {
        let position = worker.steps.iter().position(|step| step.name == name);
        position.unwrap_or_else(|| panic!("no {name} in {worker:#?}"))
    });
    assert!(order.is_sorted(), "{worker:#?}");

    // Its zones are found, too, where the calls that made them were not seen.
    let (mut waiting, pid) = start(java.arg("wait"));
    let found = look_at(&pid);
    let finalizer =
        found.threads.iter().find(|it| it.name.as_deref() == Some("Finalizer")).unwrap();
    assert_eq!((finalizer.guard_size, &finalizer.runtime), (worker.guard_size, &worker.runtime));
    assert!(waiting.wait().unwrap().success());
}

fn python() {
    let script = "import threading; threading.stack_size(1 << 20); threading.Thread().start()";
    // `python3` may be a shell script that finds the real one.
    let path =
        run(tool("python3").args(["-c", "import sys; print(sys.executable, end='')"])).stdout;
    let report = trace_and_count(Command::new(path).args(["-c", script]), &[]);
    let [thread] = &report.threads[..] else { panic!("{report:#?}") };
    assert!((1000 << 10..1 << 20).contains(&thread.stack_size.unwrap()));
    assert_eq!(thread.runtime, None);
}

fn node() {
    let report = trace_and_count(tool("node").args(["-e", "fs.stat('/', () => {})"]), &["--calls"]);
    assert!(report.threads.len() > 4);
    for thread in &report.threads {
        assert!(thread.step("map stack").is_some() && thread.runtime.is_none(), "{thread:#?}");
    }
    // They all have one name, and are told apart by their code.
    let routines = report.threads.iter().map(|it| it.start_frame.as_ref().unwrap().address);
    assert!(routines.collect::<BTreeSet<_>>().len() >= 3);
}

fn go() {
    const SOURCE: &str = r#"package main
        import "runtime"
        func main() {
            done := make(chan bool)
            go func() { runtime.LockOSThread(); done <- true }()
            <-done
        }"#;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("locks.go"), SOURCE).unwrap();
    let mut build = tool("go");
    build
        .args(["build", "locks.go"])
        .env("CGO_ENABLED", "0")
        .env("GOCACHE", folder.path().join("cache"));
    run(build.current_dir(&folder)).success();

    let (report, outcome) = trace(&Command::new(folder.path().join("locks")));
    outcome.success();
    assert!(!report.threads.is_empty());
    for thread in &report.threads {
        assert_eq!(thread.made_by.as_deref(), Some("go"));
        assert_has(thread.start_routine.as_deref().unwrap(), &["runtime.mstart"]);
        assert!(functions(&thread.created_at).contains(&"runtime.newm1"), "{thread:#?}");
        assert!(matches!(thread.fate.as_deref(), None | Some("running")));
        for untrue in ["build control block", "create malloc arena", "announce initialized"] {
            assert!(thread.step(untrue).is_none(), "{thread:#?}");
        }
        assert!(thread.memory.iter().all(|part| part.name.starts_with("signal")), "{thread:#?}");
    }
}

fn build_for_musl(program: &Path, source: &str, options: &[&str]) {
    let mut compiler = tool("musl-gcc");
    compiler.args(options).arg(format!("tests/fixtures/{source}.c")).arg("-o").arg(program);
    run(compiler.current_dir(env!("CARGO_MANIFEST_DIR"))).success();
}

/// Return addresses of earlier calls lie in `pthread_create`'s frame, which no table describes.
fn one_place_stays_one_on_musl() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("cases");
    for options in [&["-O1", "-static"][..], &["-O1", "-static", "-s"], &["-O2", "-g"]] {
        build_for_musl(&program, "cli_cases", options);
        let (report, _) = trace(&case_of(&program, "crowd 4"));
        for name in ["pooled", "brief", "512"] {
            let addresses = |it: &Thread| it.created_at.iter().map(|it| it.address).collect();
            let places: BTreeSet<Vec<_>> = report.named(name).into_iter().map(addresses).collect();
            assert_eq!(places.len(), 1, "{options:?} {name}: {places:#x?}");
        }
        for buffer in ["-DBUFFER=16", "-DBUFFER=64", "-DBUFFER=128"] {
            build_for_musl(&program, "cli_places", &[options, &[buffer]].concat());
            let (report, _) = trace(&Command::new(&program));
            let sizes: Vec<_> = report.groups.iter().map(|group| group.tids.len()).collect();
            assert_eq!(sizes, [4, 4, 1, 1], "{options:?} {buffer}: {:#x?}", report.groups);
            for thread in report.threads[..8].iter().filter(|_| !options.contains(&"-s")) {
                assert!(functions(&thread.created_at).contains(&"make_with_c11"), "{thread:#x?}");
            }
        }
    }
}

fn a_pointer_that_has_changed_hides_no_caller_on_musl() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("places");
    // The one calls through it, and the other jumps.
    for level in ["-O1", "-O2"] {
        build_for_musl(&program, "cli_places", &[level]);
        let (mut child, _) = start(Command::new(&program).arg("wait"));
        let stat = format!("/proc/{}/stat", child.id());
        until(|| fs::read_to_string(&stat).unwrap().contains(") S "));
        let report = look_at(&child.id().to_string());
        assert!(child.wait().unwrap().success());
        let callers = functions(&report.main_threads[0].frames);
        assert!(["first_step", "main"].iter().all(|it| callers.contains(it)), "{callers:?}");
    }
}

/// musl has no unwind tables, and without optimisation its callers need their frame pointers back.
fn musl() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("cases");
    for options in [["-O0", "-g"], ["-O2", "-static"]] {
        build_for_musl(&program, "cli_cases", &options);
        let (report, _) = trace(&case_of(&program, "fates"));
        assert_fates_are_as_named(&report);
        let first = &report.threads[0];
        assert_eq!(first.made_by.as_deref(), Some("musl"));
        assert_eq!(first.start_routine.as_deref(), Some("waits"));
        let callers = functions(&first.created_at);
        assert!(
            ["pthread_create", "start", "main"].iter().all(|it| callers.contains(it)),
            "{callers:?}"
        );
        assert!(
            first.step("unlock thread list").is_some() && first.step("clear tid word").is_none()
        );

        let (report, _) = trace_with(&case_of(&program, "leftovers"), &["--calls"]);
        assert_eq!(report.threads.len(), 16);
        // Every fourth is detached through a pointer, which nothing names.
        for threads in report.threads.chunks(4) {
            threads[..3].iter().for_each(assert_fate_is_as_named);
            assert!(threads[3].released || threads[3].fate.as_deref() == Some("detached"));
        }

        let (report, _) = trace(&case_of(&program, "address-space"));
        assert_has(report.failures[0].limit.as_deref().unwrap(), &["RLIMIT_AS is 100 MiB"]);
    }
}

fn the_stand_in() {
    let mut command = command_line();
    command.args(["run", "--"]).arg(fixture("cli_threads"));
    let (report, _) = trace(&command);
    let routines: Vec<_> = report.threads.iter().map(|it| it.start_routine.as_deref()).collect();
    assert_eq!(routines, ["name_self", "name_self", "nest", "name_self"].map(Some));
    assert!(report.threads.iter().all(|it| it.made_by.as_deref() == Some("rawthread")));
    assert!(!report.threads[0].step("guard stack").unwrap().why.contains("yellow"));
}

fn counts_threads_that_it_cannot_read() {
    // Root can read any process. Another user may not get at our files.
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let [tracer, program] = ["rawthread", "program"].map(|name| folder.path().join(name));
    fs::copy(command_line().get_program(), &tracer).unwrap();
    fs::copy(fixture("cli_misleading"), &program).unwrap();
    let mut command = Command::new(tracer);
    command.args(["trace", "--json", "-o", "-", "--"]).arg(program).arg("undumpable");
    if geteuid().is_root() {
        command.uid(54322).gid(54322);
    }
    let report = Report::parse(&run(&mut command).success().stdout);
    assert_eq!(report.threads.len(), 3);
    assert!(report.threads.iter().all(|it| it.creator == Some(it.pid) && it.fate.is_none()));
    assert_has(&report.warnings.concat(), &["not dumpable", "as root"]);
}

fn reads_threads_in_another_pid_namespace() {
    require_root();
    let mut contained = tool("unshare");
    contained.args(["--pid", "--fork"]).arg(fixture("cli_misleading")).arg("closes-pages");
    let (mut outer, inner_pid) = start(&mut contained);
    assert_eq!(inner_pid, "1");
    let children = format!("/proc/{0}/task/{0}/children", outer.id());
    let Ok(pid) = fs::read_to_string(children) else {
        inapplicable("the kernel lists no children")
    };
    assert_eq!(look_at(pid.trim()).threads[0].guard_size, Some(64 << 10));
    assert!(outer.wait().unwrap().success());
}

fn hostile_symbols_and_paths_stay_text() {
    const SOURCE: &str = "#include <pthread.h>
        #line 7 \"<img src=x>\\033[2J.c\"
        void *body(void *unused) { return 0; }
        int main(void) { pthread_t thread; return pthread_create(&thread, 0, body, 0); }";
    let folder = tempfile::tempdir().unwrap();
    let in_folder = |mut command: Command| run(command.current_dir(&folder)).success();
    fs::write(folder.path().join("a.c"), SOURCE).unwrap();
    for (program, arguments) in [
        ("cc", &["-g", "-pthread", "a.c", "-o", "<i>\x1b[2J"][..]),
        ("objcopy", &["--redefine-sym", "body=<script>\x1b[2J\u{202e}", "<i>\x1b[2J"]),
    ] {
        let mut command = tool(program);
        command.args(arguments);
        in_folder(command);
    }
    for options in [&["-v", "--follow"][..], &[], &["--html"], &["--json"], &["--perfetto"]] {
        let mut tracer = tracing(&Command::new("./<i>\x1b[2J"), options);
        tracer.env("CLICOLOR_FORCE", "1");
        let report = in_folder(tracer).stderr;
        assert!(!report.contains("\x1b[2J") && !report.contains('\u{202e}'), "{report:?}");
        if options == ["--html"] {
            assert_has(&report, &["&lt;script&gt;", "&lt;img src=x&gt;"]);
            assert!(["<script", "<img", "<i>\\"].iter().all(|tag| !report.contains(tag)));
        } else {
            assert_has(&report, &["<script>", "<img src=x>"]);
        }
    }
}

/// The pages are loaded as one, since the browser is slow to start.
fn chromium_shows_the_pages() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    let explanation = rawthread(&["--html"]).success().stdout;
    assert!(!["http:", "https:", "src=", "href=", "url("].iter().any(|s| explanation.contains(s)));
    let [few, many] =
        [hostile(), case("crowd 60")].map(|it| run(&mut tracing(&it, &["--html"])).stderr);
    // The pages allow no script, so this one, which measures the bars as laid out, goes before them.
    let measure = "<!doctype html><script>onload = () => document.body.append(
        [...document.querySelectorAll('.timeline')].map(timeline => {
            const frame = timeline.getBoundingClientRect();
            const bars = [...timeline.querySelectorAll('rect')].map(it => it.getBoundingClientRect());
            const shown = bars.filter(bar => bar.width > 0 && bar.height >= 1 && bar.left >= frame.left
                && bar.right <= frame.right + 2 && bar.top >= frame.top && bar.bottom <= frame.bottom);
            return `${shown.length} bars in ${new Set(bars.map(bar => bar.top)).size} lanes`;
        }).join(' and '))</script>";
    fs::write(&page, [measure, &explanation, &few, &many].concat()).unwrap();

    let mut browser = tool("chromium");
    browser.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--dump-dom"]);
    browser.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    browser.args(geteuid().is_root().then_some("--no-sandbox"));
    browser.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
    let dom = run(browser.arg(page)).success().stdout;

    let diagrams = 6 + 5 + many.matches("<details").count();
    assert_eq!(dom.matches(r#"<div class="sequence">"#).count(), diagrams, "{dom}");
    assert_eq!(dom.matches(r#"<aside class="memory">"#).count(), diagrams);
    // Sixty threads at once need a lane each. Sixty in turn share one, as do the three that leak.
    assert_has(&dom, &["5 bars in 5 lanes and 123 bars in 62 lanes", "<b>yellow zone</b>"]);
    assert_has(&dom, &["<h3>clone</h3>", "<b>control block</b>", "prefers-color-scheme: dark"]);
    assert_has(&dom, &["<td>&lt;/title&gt;&lt;img&gt;</td>", "<td>&lt;script&gt;&amp;amp;</td>"]);
}
