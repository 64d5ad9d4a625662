//! The reader on a real CPython, beside Python's own account, and on a damaged copy of its memory.

use std::env;
use std::process::Command;

use serde_json::{Value, json};

use super::Python;
use crate::event::{Frame, Memory, Tid};
use crate::target::damage::{Damaged, Sleeper, lacks};

/// A tid, a name, and the function, file and line of each frame.
type Thread = (Tid, Option<String>, Vec<(Option<String>, Option<String>, Option<u32>)>);

fn start() -> (Sleeper, Vec<Thread>) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/stacks.py");
    let python = Sleeper::start(Command::new("python3").arg(source));
    let threads: Vec<_> = serde_json::from_str(&python.said).unwrap();
    assert_eq!(threads.len(), 6);
    (python, threads)
}

fn read(python: &mut Python, memory: &impl Memory, id: Tid) -> Thread {
    let tell = |Frame { function, file, line, .. }| {
        (function.as_deref().map(str::to_owned), file.as_deref().map(str::to_owned), line)
    };
    (id, python.thread_name(memory, id), python.frames(memory, id).into_iter().map(tell).collect())
}

mod host_tools {
    use super::*;

    #[test]
    fn python_names_and_frames_are_its_own() {
        if lacks("python3") {
            return;
        }
        let (process, threads) = start();
        let mut python = Python::open(&process.memory, &mut |it| process.export(it)).unwrap();
        for thread in threads {
            assert_eq!(read(&mut python, &process.memory, thread.0), thread);
        }
    }

    #[test]
    #[ignore = "needs the path of py-spy in PY_SPY, as .ci/runtimes gives it"]
    fn python_frames_are_those_of_py_spy() {
        let (process, threads) = start();
        let mut python = Python::open(&process.memory, &mut |it| process.export(it)).unwrap();
        let mut spy = Command::new(env::var_os("PY_SPY").unwrap());
        let dump =
            spy.args(["dump", "--json", "--pid", &process.pid().to_string()]).output().unwrap();
        let dump: Vec<Value> =
            serde_json::from_slice(&dump.stdout).unwrap_or_else(|_| panic!("{dump:?}"));
        for (tid, ..) in threads {
            let theirs = dump.iter().find(|thread| thread["os_thread_id"] == tid).unwrap();
            let theirs = theirs["frames"].as_array().unwrap().iter();
            let theirs = theirs.map(|it| json!([it["name"], it["filename"], it["line"]]));
            let ours = read(&mut python, &process.memory, tid).2.into_iter().map(|it| json!(it));
            // From 3.12 py-spy differs from Python's own tracebacks in two frames: it gives a loop in
            // a comprehension the line before, and shows the glue below a constructor.
            let is_agreed = |frame: &Value| frame[0] != "<lambda>" && frame[1] != "__init__";
            assert_eq!(
                ours.filter(is_agreed).collect::<Value>(),
                theirs.filter(is_agreed).collect::<Value>()
            );
        }
    }

    #[test]
    fn damaged_python_memory_is_read_to_an_end() {
        if lacks("python3") {
            return;
        }
        let (process, threads) = start();
        let memory = Damaged::new(&process.memory);
        for (id, ..) in threads.into_iter().filter(|(.., frames)| frames.len() < 20) {
            memory.survives(200, |memory| {
                let python = Python::open(memory, &mut |symbol| process.export(symbol));
                python.ok().map(|mut python| read(&mut python, memory, id))
            });
        }
    }
}
