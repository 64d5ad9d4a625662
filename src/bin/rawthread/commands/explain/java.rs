//! `rawthread explain java`: one thread in the machine's own JVM, from `Thread.start` to `run`.
//!
//! The JVM starts untraced, and `Hello.java` waits until we have attached. So its thread is the first
//! that we see made, and can be paced to show the whole handshake.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use nix::sys::signal::SigSet;
use nix::unistd::mkdtemp;

use crate::capture::{Calls, Pace, Plan, Target, Wake};
use crate::commands::helper;
use crate::event::{Tid, What, Whereabouts};
use crate::machine::Machine;
use crate::model::{Keep, Recorder, StepKind};
use crate::report::{
    Builder, CallReport, Explanation, InJava, Kind, Spawn, StepReport, ThreadReport, nanoseconds,
};
use crate::target::Inspector;

const RECORDING: &str = "`rawthread show java` plays a recording";

/// Where a thread was at a call, by its tid and the call's time.
type Places = HashMap<(Tid, u64), Whereabouts>;

pub fn explanation() -> Result<Explanation> {
    let folder = mkdtemp(&env::temp_dir().join("rawthread-XXXXXX"));
    let folder = folder.context("cannot make a temporary folder")?;
    let started = compile(&folder).and_then(|()| start(&folder));
    fs::remove_dir_all(&folder)?;
    let (jvm, release) = started?;

    let mut inspector = Inspector::default();
    let (mut thread, places) = trace(jvm, &mut inspector)?;
    thread.steps = located(thread.steps, thread.tid, places);
    let about = format!(
        "This is {release}. Under each step are the calls that led to it, read from the thread's \
         stack, less those that it shares with the step before. The JVM's calls for its locks and \
         its memory are left out."
    );
    Ok(Explanation {
        machine: Machine::this()?,
        recorded: None,
        notes: [about].into_iter().chain(inspector.warnings()).collect(),
        refused: Vec::new(),
        failures: Vec::new(),
        threads: vec![ThreadReport { kind: Some(Kind::Java), spawn: Some(Spawn::First), ..thread }],
    })
}

/// The steps that make the thread `child`, each with the place of its first call.
fn located(steps: Box<[StepReport]>, child: Tid, mut places: Places) -> Box<[StepReport]> {
    use StepKind::*;
    let (mut kept, mut in_run) = (Vec::new(), Vec::new());
    for mut step in steps {
        let is_in_run = |call: &CallReport| {
            let place = places.get(&(call.tid, call.time_ns)).filter(|_| call.tid == child);
            place.is_some_and(|it| it.frames.iter().any(|frame| frame.language.is_some()))
        };
        let (own, others): (Vec<_>, _) = step.calls.into_iter().partition(is_in_run);
        in_run.extend(own);
        step.calls = others.into();
        if !matches!(step.kind(), Some(Other | Lock | GrowHeap | ShrinkHeap | CheckLibc)) {
            kept.push(step);
        }
    }
    if let Some(run) = kept.iter_mut().find(|step| step.kind() == Some(Run)) {
        run.calls = in_run.into();
    }
    for step in &mut kept {
        let place = step.calls.first().and_then(|call| places.remove(&(call.tid, call.time_ns)));
        step.java = InJava::of(step.kind(), place);
        // Nearly all of it would be our reading of stacks.
        step.duration_ns = None;
    }
    kept.into()
}

/// One of the JDK's programs: from `PATH`, or else from `JAVA_HOME`.
fn jdk(program: &str) -> Option<Command> {
    let path = env::var_os("PATH").unwrap_or_default();
    let home = env::var_os("JAVA_HOME").map(|home| PathBuf::from(home).join("bin"));
    let mut files = env::split_paths(&path).chain(home).map(|folder| folder.join(program));
    files.find(|file| file.is_file()).map(Command::new)
}

fn java() -> Result<Command> {
    jdk("java").with_context(|| format!("there is no `java` on PATH or in JAVA_HOME. {RECORDING}"))
}

/// From JDK 9 the compiler is a module, which fits that JVM and is often there without `javac`.
fn compile(folder: &Path) -> Result<()> {
    let source = folder.join("Hello.java");
    fs::write(&source, include_str!("Hello.java"))?;
    let mut module = java()?;
    module.args(["-XX:TieredStopAtLevel=1", "-m", "jdk.compiler/com.sun.tools.javac.Main"]);
    let mut complaint = Vec::new();
    for mut compiler in [module].into_iter().chain(jdk("javac")) {
        let output = compiler.arg(&source).output().context(helper::FAILED)?;
        if output.status.success() {
            return Ok(());
        }
        complaint = [output.stderr, output.stdout].concat();
    }
    bail!(
        "a JDK is needed, and this Java cannot compile ({}). {RECORDING}",
        helper::one_line(&complaint)
    )
}

/// Returns a JVM that waits for the end of its input, and what it calls itself.
fn start(folder: &Path) -> Result<(Child, String)> {
    // With no compiler at work, the JVM makes no thread of its own meanwhile.
    let mut java = java()?;
    java.args(["-Xint", "-XX:-UsePerfData", "-cp"]).arg(folder).arg("Hello");
    let mut jvm =
        java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context(helper::FAILED)?;
    let said = BufReader::new(jvm.stdout.as_mut().context(helper::FAILED)?.take(1 << 20));
    let mut lines = said.lines().map_while(io::Result::ok);
    let release = lines.find_map(|line| Some(line.strip_prefix("ready ")?.to_owned()));
    Ok((jvm, release.with_context(|| format!("the JVM did not start. {RECORDING}"))?))
}

fn trace(mut jvm: Child, inspector: &mut Inspector) -> Result<(ThreadReport, Places)> {
    const PATIENCE: Duration = Duration::from_secs(120);
    let plan = Plan { calls: Calls::All, pace: Pace::InTurns, signals: SigSet::empty() };
    let mut tracer = Target::find(jvm.id() as Tid)?.trace(plan, inspector)?;
    let (mut recorder, mut places) = (Recorder::new(Keep::Everything), Places::new());
    let end = Instant::now() + PATIENCE;
    loop {
        if !tracer.has_threads_to_meet() && jvm.stdin.take().is_some() {
            tracer.locate_calls();
        }
        let wake = tracer.advance(Some(Instant::now() + Duration::from_millis(100)))?;
        for fact in tracer.facts() {
            match fact.what {
                What::Located(tid, it) => places.extend([((tid, nanoseconds(fact.at)), *it)]),
                _ => recorder.learn(fact),
            }
        }
        if let Some(Wake::Ended(_)) = wake {
            break;
        }
        if Instant::now() > end {
            jvm.kill()?;
            bail!("the JVM did not finish its thread");
        }
    }
    let mut threads = recorder.finish(Duration::ZERO).threads;
    let hello = threads.find(|thread| thread.name.as_deref() == Some("hello"));
    Ok((Builder::default().thread(&hello.context("the JVM's thread was not seen")?), places))
}
