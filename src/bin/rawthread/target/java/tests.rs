//! The reader on a real JVM, beside jstack, and on a damaged copy of its memory.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use super::{Jvm, is_glue};
use crate::event::{Frame, Memory, Tid};
use crate::target::damage::{Damaged, Sleeper, lacks};

/// Each thread's name, and its frames as jstack writes them.
type Dump = BTreeMap<Tid, (String, Vec<String>)>;

/// Starts `Stacks.java`, and lists its threads.
fn start() -> (Sleeper, Vec<Tid>) {
    let folder = tempfile::tempdir().unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/Stacks.java");
    let mut javac = Command::new("javac");
    javac.args(["-J-XX:TieredStopAtLevel=1", source, "-d"]).arg(folder.path());
    assert!(javac.status().unwrap().success());
    let mut java = Command::new("java");
    let java =
        Sleeper::start(java.args(["-Xbatch", "-Xmx128m", "-cp"]).arg(folder.path()).arg("Stacks"));
    let tasks = fs::read_dir(format!("/proc/{}/task", java.pid())).unwrap();
    let tids = tasks.map(|task| task.unwrap().file_name().to_str().unwrap().parse().unwrap());
    (java, tids.collect())
}

fn jstack(java: &Sleeper) -> Dump {
    let encodings = ["file", "stdout"].map(|it| format!("-J-D{it}.encoding=UTF-8"));
    let output =
        Command::new("jstack").args(encodings).arg(java.pid().to_string()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let thread = |paragraph: &str| {
        let (name, rest) = paragraph.strip_prefix('"')?.split_once("\" #")?;
        let tid = rest.split_once(" nid=")?.1.split(' ').next()?;
        let tid = tid.strip_prefix("0x").map_or(tid.parse(), |it| Tid::from_str_radix(it, 16));
        let frames = rest.lines().filter_map(|line| {
            let (function, place) = line.strip_prefix("\tat ")?.split_once('(')?;
            // The place may begin with a module.
            let place = place.rsplit('/').next()?;
            (!is_glue(function)).then(|| format!("{function}({place}"))
        });
        Some((tid.ok()?, (name.to_owned(), frames.collect())))
    };
    String::from_utf8_lossy(&output.stdout).split("\n\n").filter_map(thread).collect()
}

fn dump(jvm: &mut Jvm, memory: &impl Memory, tids: &[Tid]) -> Dump {
    let tell = |Frame { function, file, line, .. }| match (function.unwrap(), file.zip(line)) {
        (function, Some((file, line))) => format!("{function}({file}:{line})"),
        (function, None) => format!("{function}(Native Method)"),
    };
    let thread = |&tid: &Tid| {
        let name = jvm.thread_name(memory, tid)?;
        Some((tid, (name, jvm.frames(memory, tid).into_iter().map(tell).collect())))
    };
    tids.iter().filter_map(thread).collect()
}

mod host_tools {
    use super::*;

    #[test]
    fn java_names_and_frames_are_those_of_jstack() {
        if lacks("javac") {
            return;
        }
        let (java, tids) = start();
        let mut jvm = Jvm::open(&java.memory, &mut |symbol| java.export(symbol)).unwrap();
        // jstack would bring ZGC's references up to date, so we go first.
        let ours = dump(&mut jvm, &java.memory, &tids);
        let mut theirs = jstack(&java);
        // The JVM's own threads come and go, and the main thread may not be asleep yet.
        theirs.retain(|_, (name, frames)| {
            name != "main" && frames.iter().any(|frame| frame.starts_with("Stacks"))
        });
        assert_eq!(theirs.len(), 8, "{theirs:#?}");
        for (tid, thread) in theirs {
            let mut both = [&ours[&tid], &thread].map(|it| format!("{it:?}"));
            // JDK 11's jstack decodes in blocks, and garbles a letter that lies across two.
            if both[1].contains(char::REPLACEMENT_CHARACTER) {
                both.iter_mut().for_each(|text| text.retain(|it| it.is_ascii()));
            }
            assert_eq!(both[0], both[1]);
        }
        assert!(ours.values().any(|(name, _)| name == "main"));
    }

    #[test]
    fn damaged_java_memory_is_read_to_an_end() {
        if lacks("javac") {
            return;
        }
        let (java, tids) = start();
        let memory = Damaged::new(&java.memory);
        let open = |memory: &Damaged| Jvm::open(memory, &mut |symbol| java.export(symbol));
        let mut jvm = open(&memory).unwrap();
        let mut threads = dump(&mut jvm, &memory, &tids);
        threads.retain(|_, (_, frames)| (1..20).contains(&frames.len()));
        for &tid in threads.keys() {
            memory.survives(100, |memory| {
                jvm.threads.roster.forget();
                let waits = [false, true].map(|is_joining| jvm.wait(memory, tid, is_joining));
                (dump(&mut jvm, memory, &[tid]), format!("{waits:?}"))
            });
        }
        // The JVM's description of itself may be damaged too.
        let tids: Vec<_> = threads.into_keys().collect();
        memory.survives(5, |memory| open(memory).ok().map(|mut jvm| dump(&mut jvm, memory, &tids)));
    }
}
