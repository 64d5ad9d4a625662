//! Threads that Java and Python code makes. `.ci/runtimes` runs these on other releases.

pub mod host_tools {
    use std::collections::HashSet;
    use std::fs;
    use std::path::{Path, PathBuf};
    use std::process::Command;

    use tempfile::TempDir;

    use crate::report::{
        Frame, Report, assert_fits, assert_has, functions, rawthread, trace, tracing,
    };
    use crate::support::{Case, cases, run, tool};

    pub const CASES: &[Case] = cases![
        java_creators_are_those_of_its_own_stack_traces,
        python_creators_are_those_of_its_own_tracebacks,
        a_runtime_that_cannot_be_read_gets_native_frames_and_a_note,
    ];

    fn source(name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
    }

    /// A command that runs the fixture `class`, and the folder that holds it.
    fn java(class: &str) -> (Command, TempDir) {
        let (folder, mut javac) = (tempfile::tempdir().unwrap(), tool("javac"));
        javac.args(["-J-XX:TieredStopAtLevel=1", "-d"]).arg(folder.path());
        run(javac.arg(source(&format!("{class}.java")))).success();
        let mut java = tool("java");
        java.args(["-Xbatch", "-cp"]).arg(folder.path()).arg(class);
        (java, folder)
    }

    /// Traces a fixture that starts 300 threads from each of two places, and prints those places.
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
            assert_eq!(threads.len(), 300, "{:?}", report.names());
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
            text.lines().filter(|it| it.split_whitespace().nth(1) == Some("300")).count(),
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
