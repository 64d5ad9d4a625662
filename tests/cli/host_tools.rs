//! Real runtimes under the tracer, and the page in a real browser.

use std::fs;
use std::process::Command;

use nix::unistd::geteuid;

use crate::report::{Report, assert_has, rawthread, thread_clones, trace, tracing};
use crate::support::{Case, cases, run, strace, tool};
use crate::trace::hostile;

pub const CASES: &[Case] = cases![java, python, node, chromium_shows_the_pages];

/// Traces `command`, and checks that strace finds as many threads in it.
fn trace_and_count(command: &Command) -> Report {
    let (report, outcome) = trace(command);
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
        }
    }"#;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("One.java"), SOURCE).unwrap();
    run(tool("javac").args(["-J-XX:TieredStopAtLevel=1", "One.java"]).current_dir(&folder))
        .success();
    // Without these two, the JVM adds threads when it finds itself busy.
    let mut java = tool("java");
    java.args(["-XX:+UseSerialGC", "-XX:-UseDynamicNumberOfCompilerThreads", "-cp"]);
    let report = trace_and_count(java.arg(folder.path()).arg("One"));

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
}

fn python() {
    let script = "import threading; threading.stack_size(1 << 20); threading.Thread().start()";
    // `python3` may be a shell script that finds the real one.
    let path =
        run(tool("python3").args(["-c", "import sys; print(sys.executable, end='')"])).stdout;
    let report = trace_and_count(Command::new(path).args(["-c", script]));
    let [thread] = &report.threads[..] else { panic!("{report:#?}") };
    assert!((1000 << 10..1 << 20).contains(&thread.stack_size.unwrap()));
    assert_eq!(thread.runtime, None);
}

fn node() {
    let report = trace_and_count(tool("node").args(["-e", "fs.stat('/', () => {})"]));
    assert!(report.threads.len() > 4);
    for thread in &report.threads {
        assert!(thread.step("map stack").is_some() && thread.runtime.is_none(), "{thread:#?}");
    }
}

/// Both pages are loaded as one, since the browser is slow to start.
fn chromium_shows_the_pages() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    let explanation = rawthread(&["--html"]).success().stdout;
    assert!(!["http:", "https:", "src=", "href=", "url("].iter().any(|s| explanation.contains(s)));
    fs::write(&page, explanation + &run(&mut tracing(&hostile(), &["--html"])).stderr).unwrap();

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

    assert_eq!(dom.matches(r#"<div class="sequence">"#).count(), 6 + 5, "{dom}");
    assert_eq!(dom.matches(r#"<aside class="memory">"#).count(), 6 + 5);
    assert_has(&dom, &["<h3>clone</h3>", "<b>control block</b>", "prefers-color-scheme: dark"]);
    assert_has(&dom, &["<td>&lt;/title&gt;&lt;img&gt;</td>", "<td>&lt;script&gt;&amp;amp;</td>"]);
}
