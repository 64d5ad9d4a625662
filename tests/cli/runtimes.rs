//! Threads that Java and Python code makes. `.ci/runtimes` runs these on other releases.

pub mod host_tools {
    use std::collections::HashSet;
    use std::fs;
    use std::path::{Path, PathBuf};
    use std::process::Command;

    use serde_json::Value;
    use tempfile::TempDir;

    use crate::report::{
        Frame, Report, assert_fits, assert_has, functions, rawthread, trace, tracing,
    };
    use crate::support::{Case, cases, command_line, run, tool};

    pub const CASES: &[Case] = cases![
        java_creators_are_those_of_its_own_stack_traces,
        java_is_explained_from_start_to_run,
        without_a_jvm_explain_offers_the_recording,
        python_creators_are_those_of_its_own_tracebacks,
        a_runtime_that_cannot_be_read_gets_native_frames_and_a_note,
    ];

    fn source(name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
    }

    /// A command that runs the fixture `class`, and the folder that holds it.
    pub fn java(class: &str) -> (Command, TempDir) {
        let (folder, mut javac) = (tempfile::tempdir().unwrap(), tool("javac"));
        javac.args(["-J-XX:TieredStopAtLevel=1", "-d"]).arg(folder.path());
        run(javac.arg(source(&format!("{class}.java")))).success();
        let mut java = tool("java");
        // It and `Thread` are compiled after a dozen calls.
        java.args([
            "-XX:CompileCommand=quiet",
            "-Xbatch",
            "-XX:Tier0InvokeNotifyFreqLog=2",
            "-XX:Tier3InvocationThreshold=12",
        ]);
        java.args(
            ["java.lang.Thread", class].map(|it| format!("-XX:CompileCommand=compileonly,{it}::*")),
        );
        java.arg("-cp").arg(folder.path()).arg(class);
        (java, folder)
    }

    /// Traces a fixture that starts 40 threads from each of two places, and prints those places.
    /// Then 12 pools start a thread each. Returns the text of the report.
    fn check_creators(command: &Command, language: &str, is_own: fn(&Frame) -> bool) -> String {
        let saved = tempfile::NamedTempFile::new().unwrap();
        let path = saved.path().to_str().unwrap();
        let said = run(&mut tracing(command, &["--json", "-o", path])).success().stdout;
        let report = Report::parse(&fs::read_to_string(path).unwrap());
        for name in ["a name that is too long for the kernel", "short"] {
            let expected = said.lines().filter_map(|it| it.strip_prefix(name)?.strip_prefix('|'));
            let expected: Vec<_> = expected.collect();
            assert!(expected.len() >= 3, "{said}");
            let threads = report.threads.iter().filter(|it| it.name.as_deref() == Some(name));
            let threads: Vec<_> = threads.collect();
            assert_eq!(threads.len(), 40, "{:?}", report.names());
            for thread in &threads {
                let own = thread.created_at.iter().filter(|frame| is_own(frame)).map(|frame| {
                    assert_eq!(frame.language.as_deref(), Some(language));
                    let [function, file] =
                        [&frame.function, &frame.file].map(|it| it.clone().unwrap());
                    format!("{function}|{file}|{}", frame.line.unwrap())
                });
                assert_eq!(own.collect::<Vec<_>>(), expected);
            }
            // Neither compiling nor generated code changes a frame.
            let stacks: HashSet<_> =
                threads.iter().map(|it| format!("{:?}", it.created_at)).collect();
            assert_eq!(stacks.len(), 1, "{stacks:#?}");
            assert!(functions(&threads[0].created_at).contains(&"pthread_create"));
        }
        let pools = report.names().into_iter().filter(|name| name.starts_with("pool-12-thread"));
        assert_eq!(pools.count(), 1, "{:?}", report.names());
        let text = rawthread(&["show", path]).success().stdout;
        assert_fits(&text);
        assert_eq!(
            text.lines().filter(|it| it.split_whitespace().nth(1) == Some("40")).count(),
            2,
            "{text}"
        );
        text
    }

    fn java_creators_are_those_of_its_own_stack_traces() {
        let (java, _folder) = java("Creators");
        let text = check_creators(&java, "java", |it| it.file.as_deref() == Some("Creators.java"));
        assert_has(&text, &["created at Creators.handleUpload (Creators.java:33) < Creators.main"]);
    }

    /// Checks what `explain java` or its recording says, as JSON.
    fn check_way(json: &str) {
        let report: Value = serde_json::from_str(json).unwrap();
        let steps = report["threads"][0]["steps"].as_array().unwrap();
        let position = |name| steps.iter().position(|step| step["name"] == name).expect(name);
        let java = |name| &steps[position(name)]["java"];
        let leads_to = |step, way: &[&str]| {
            let frames = java(step)["frames"].as_array().unwrap().iter().rev();
            let mut functions = frames.filter_map(|frame| frame["function"].as_str());
            let is_whole = way.iter().all(|start| functions.any(|it| it.starts_with(start)));
            assert!(is_whole, "no {way:?} in {:#}", java(step));
        };
        let start = ["Hello.main", "java.lang.Thread.start", "java.lang.Thread.start0"];
        let create = ["JVM_StartThread", "os::create_thread", "pthread_create"];
        leads_to("clone", &[start, create].concat());
        leads_to("create guard zones", &["JavaThread::"]);
        // Only the libc's debug symbols would name it.
        let outermost = java("create guard zones")["frames"].as_array().unwrap().last().unwrap();
        assert_has(outermost["module"].as_str().unwrap(), &["libc.so"]);
        leads_to(
            "run",
            &["JavaThread::", "JavaCalls::call_virtual", "java.lang.Thread.run", "Hello.run"],
        );

        let handshake = ["await initialized", "announce initialized", "await start", "start"];
        assert!(["clone", "await start", "start", "run"].map(position).is_sorted());
        // On JDK 8 and 11 the creator sleeps on a word of its own, and 8 exports no state.
        let is = |release| report["notes"][0].as_str().unwrap().contains(release);
        if !is(" 1.8.") {
            let states = ["await start", "start"].map(|name| java(name)["state"].clone());
            assert_eq!(states, ["INITIALIZED", "RUNNABLE"]);
        }
        if !is(" 1.8.") && !is(" 11.0.") {
            assert!(handshake.map(position).is_sorted());
            let states = handshake.map(|name| java(name)["state"].clone());
            assert_eq!(states, ["ALLOCATED", "INITIALIZED", "INITIALIZED", "RUNNABLE"]);
        }

        let hello = include_str!("../../src/bin/rawthread/commands/explain/Hello.java");
        for (step, statement) in [("clone", "thread.start();"), ("run", "Thread.yield();")] {
            let frames = java(step)["frames"].as_array().unwrap();
            let line =
                frames.iter().find(|it| it["file"] == "Hello.java").unwrap()["line"].as_u64();
            assert_eq!(hello.lines().nth(line.unwrap() as usize - 1).unwrap().trim(), statement);
        }
        for ours in steps.iter().filter_map(|step| step["java"]["in_rawthread"].as_str()) {
            let Some((_, file)) = ours.strip_suffix(')').and_then(|it| it.rsplit_once('(')) else {
                continue;
            };
            assert!(source("../../src").join(file).exists(), "{ours}");
        }
    }

    fn java_is_explained_from_start_to_run() {
        tool("java");
        let saved = tempfile::NamedTempFile::new().unwrap();
        let path = saved.path().to_str().unwrap();
        rawthread(&["explain", "java", "--json", "-o", path]).success();
        check_way(&fs::read_to_string(path).unwrap());
        let shown = ["JVM_StartThread", "Hello.run (Hello.java:", "in rawthread"];
        let text = rawthread(&["show", path]).success().stdout;
        assert_fits(&text);
        assert_has(&text, &shown);
        assert_has(&rawthread(&["show", path, "--html"]).success().stdout, &shown);
    }

    fn without_a_jvm_explain_offers_the_recording() {
        let mut explain = command_line();
        let outcome =
            run(explain.args(["explain", "java"]).env("PATH", "/none").env_remove("JAVA_HOME"));
        assert_eq!(outcome.status.code(), Some(1), "{outcome}");
        assert_has(&outcome.stderr, &["there is no `java`", "`rawthread show java`"]);
        check_way(&rawthread(&["show", "java", "--json"]).success().stdout);
    }

    fn python_creators_are_those_of_its_own_tracebacks() {
        let mut python = tool("python3");
        python.arg(source("creators.py"));
        let is_own =
            |it: &Frame| it.file.as_ref().is_some_and(|file| file.ends_with("/creators.py"));
        let text = check_creators(&python, "python", is_own);
        assert_has(&text, &["created at handle_upload (creators.py:25) < <module>"]);
    }

    fn a_runtime_that_cannot_be_read_gets_native_frames_and_a_note() {
        const SOURCE: &str = "#include <pthread.h>
            void *gHotSpotVMStructs;
            long _PyRuntime[64], PyExc_EncodingWarning, Py_Version = 0x036300f0;
            void *body(void *unused) { return 0; }
            int main(void) { pthread_t thread; return pthread_create(&thread, 0, body, 0); }";
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.c"), SOURCE).unwrap();
        run(tool("cc").args(["-pthread", "-rdynamic", "a.c"]).current_dir(&folder)).success();
        let program = Command::new(folder.path().join("a.out"));

        assert!(functions(&trace(&program).0.threads[0].created_at).contains(&"main"));
        assert_has(
            &run(&mut tracing(&program, &[])).success().stderr,
            &[
                "this Java cannot be read: it does not export",
                "this Python cannot be read: it is 3.99",
            ],
        );
    }
}
