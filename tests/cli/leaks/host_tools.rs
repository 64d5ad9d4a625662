//! The gate around the test runners that people use.

use std::fs;

use super::made_in;
use crate::report::trace_with;
use crate::support::{Case, cases, tool};

pub const CASES: &[Case] = cases![cargo_test_is_not_blamed, pytest_is_not_blamed];

const STRICT: &[&str] = &["--fail-on-leak", "--max-alive", "0"];

fn cargo_test_is_not_blamed() {
    const TESTS: &str = "use std::{thread, time::Duration};
        #[test] fn tidy_one() { thread::spawn(|| ()).join().unwrap() }
        #[test] fn tidy_two() {}
        #[test] fn leaky() {
            for _ in 0..25 {
                thread::sleep(Duration::from_millis(40));
                thread::spawn(|| loop { thread::park() });
            }
        }";
    let folder = tempfile::tempdir().unwrap();
    let manifest = folder.path().join("Cargo.toml");
    let package =
        "[package]\nname = 'subject'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n[workspace]";
    fs::write(&manifest, package).unwrap();
    fs::write(folder.path().join("lib.rs"), TESTS).unwrap();
    let test = |filter, options| {
        let mut cargo = tool("cargo");
        cargo.args(["test", "--offline", "--manifest-path"]).arg(&manifest).arg(filter);
        trace_with(cargo.env("CARGO_TARGET_DIR", folder.path().join("target")), options)
    };
    let (report, outcome) = test("tidy", STRICT);
    outcome.success();
    assert!(report.groups.iter().any(|group| group.alive > 0), "the tools left nothing to excuse");

    let (report, outcome) = test("leaky", &STRICT[..1]);
    assert_eq!(outcome.status.code(), Some(3), "{outcome}");
    assert_eq!(report.groups[0].alive, 25);
    assert_eq!(report.groups[0].created_at[0].function.as_deref(), Some("subject::leaky"));
}

fn pytest_is_not_blamed() {
    const TESTS: &str = "import threading, time
def test_tidy():
    thread = threading.Thread(target=int); thread.start(); thread.join(); time.sleep(0.2)
def test_leaky():
    for _ in range(25):
        time.sleep(0.08); threading.Thread(target=time.sleep, args=(999,), daemon=True).start()
";
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("test_subject.py");
    fs::write(&file, TESTS).unwrap();
    let test = |filter, options| {
        // This gives each test a watchdog thread.
        let mut pytest = tool("pytest-3");
        pytest.args(["-p", "no:cacheprovider", "-o", "faulthandler_timeout=999", "-k", filter]);
        trace_with(pytest.arg(&file), options)
    };
    let (report, outcome) = test("tidy", STRICT);
    outcome.success();
    assert!(report.threads.len() > 1);

    let (report, outcome) = test("leaky", &STRICT[..1]);
    assert_eq!(outcome.status.code(), Some(3), "{outcome}");
    let leaky = made_in(&report, "test_leaky");
    assert_eq!((leaky.alive, leaky.created_at.len()), (25, 1), "{leaky:#?}");
}
