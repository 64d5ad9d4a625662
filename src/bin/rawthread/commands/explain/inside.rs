//! `explain --inside`: runs the subject again, step by step and under the kernel's events, and adds
//! what that finds to the steps of the trace.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::idle::Found;
use super::subject::Purpose;
use crate::capture::inside::{Kernel, Stepper, Subject};
use crate::capture::recordings::recording;
use crate::commands::helper;
use crate::event::{Flow, Part, Place, Stepped, Task};
use crate::machine::Machine;
use crate::model::inside::{self, Convention, Outline, kept_by_each, median_wait};
use crate::report::{Cost, Idle, InsideThread, Report, ThreadReport};
use crate::target::{Inspector, Tracee};

/// Gives the command that runs the subject for a purpose.
pub type Subjects<'a> = &'a dyn Fn(Purpose) -> Result<Command>;

const NO_SYMBOLS: &str = "The libc's debug symbols are not installed, so a function that it does not \
    export shows as an address, and one that was inlined as part of its caller. Debian and Ubuntu have \
    them in libc6-dbg, Alpine in musl-dbg, and Fedora by `dnf debuginfo-install glibc`.";

/// The instructions of a third spawn and join, which is past all that is done once.
pub fn count_instructions(subjects: Subjects) -> Result<u64> {
    let subject = Subject::launch(subjects(Purpose::Count)?)?;
    subject.pass_boundaries(4)?;
    let tracks = Stepper::new(subject, None)?.next_spawn()?.tracks;
    let all = [tracks.creator.instructions, tracks.child.instructions].concat();
    ensure!(all.iter().all(|it| it.flow != Flow::Cut), "there are too many instructions");
    Ok(all.len() as u64)
}

pub struct Probe {
    /// Or why its events cannot be read.
    kernel: Result<Kernel>,
    names: Inspector,
    lacks_symbols: bool,
    notes: Vec<String>,
}

impl Probe {
    pub fn new() -> Self {
        Self {
            kernel: Kernel::open(),
            names: Inspector::default(),
            lacks_symbols: false,
            notes: Vec::new(),
        }
    }

    /// Looks inside the first and the warm thread of one kind.
    pub fn look(&mut self, threads: &mut [ThreadReport; 2], subjects: Subjects) -> Result<()> {
        self.step(threads, subjects).context("cannot follow the thread's instructions")?;
        if let Err(error) = self.watch(threads, subjects) {
            self.kernel = Err(error);
        }
        match self.idle(subjects) {
            Ok(idle) => threads[0].inside.get_or_insert_default().idle = Some(idle),
            Err(error) => {
                self.notes.push(format!("What an idle thread costs is unknown: {error:#}."))
            }
        }
        Ok(())
    }

    /// Fills in what could not be seen here, and says what the reader should know of that.
    pub fn finish(mut self, threads: &mut [ThreadReport]) -> Vec<String> {
        self.notes.dedup();
        self.notes.extend(self.lacks_symbols.then(|| NO_SYMBOLS.to_owned()));
        if let Err(error) = &self.kernel {
            let name = match std::env::consts::ARCH {
                "x86_64" if cfg!(target_env = "musl") => "musl",
                architecture => architecture,
            };
            let instead = match borrow_kernel(name, threads) {
                Some(from) => format!(
                    "For pthread, the kernel's part is that of the recording `{name}`, from {from}."
                ),
                None => format!("`rawthread show {name}` has it for a pthread, from a recording."),
            };
            self.notes.push(format!(
                "The kernel cannot be watched here: {error:#}. That takes root and a kernel with \
                 tracepoints; in a container, CAP_SYS_ADMIN and CAP_SYSLOG too. {instead}"
            ));
        }
        self.notes
    }

    fn step(&mut self, threads: &mut [ThreadReport; 2], subjects: Subjects) -> Result<()> {
        let subject = Subject::launch(subjects(Purpose::Trace)?)?;
        let mut stepper = Stepper::new(subject, control_block(&threads[0]))?;
        let mut spawns = [stepper.next_spawn()?, Stepped::default()];
        spawns[1] = stepper.next_spawn()?;
        let pid = stepper.pid().as_raw();
        for spawn in &mut spawns {
            spawn.places = places(spawn, Task { pid, tid: pid }, &mut self.names);
        }
        let mut in_libc = spawns[0]
            .places
            .values()
            .filter(|it| {
                ["libc.", "libc-", "ld-musl"].iter().any(|name| it.module.starts_with(name))
            })
            .peekable();
        self.lacks_symbols |= in_libc.peek().is_some() && in_libc.all(|it| !it.has_lines);

        for (index, thread) in threads.iter_mut().enumerate() {
            let insides =
                inside::from_instructions(&outline(thread), &spawns[index], spawns.get(index + 1));
            thread
                .steps
                .iter_mut()
                .zip(insides)
                .for_each(|(step, it)| step.inside = Some(it.into()));
            thread.inside = Some(
                InsideThread {
                    convention: Convention::of(&spawns[index]),
                    ..InsideThread::default()
                }
                .into(),
            );
        }
        Ok(())
    }

    fn watch(&mut self, threads: &mut [ThreadReport; 2], subjects: Subjects) -> Result<()> {
        let Ok(kernel) = &mut self.kernel else { return Ok(()) };
        let spawns = kernel.watch(Subject::launch(subjects(Purpose::Trace)?)?)?;
        for (thread, watched) in threads.iter_mut().zip(&spawns) {
            let place = |distance| {
                let address = thread.thread_pointer?.checked_add_signed(distance)?;
                let part = thread
                    .memory
                    .iter()
                    .find(|it| (it.start..it.start + it.size).contains(&address));
                Some(format!("the {}", part?.name))
            };
            let work = inside::from_kernel(&outline(thread), watched, place);
            let insides = thread.steps.iter_mut().filter_map(|step| step.inside.as_mut());
            insides.zip(work).for_each(|(inside, work)| inside.kernel = work);
        }
        Ok(())
    }

    fn idle(&self, subjects: Subjects) -> Result<Idle> {
        let output = subjects(Purpose::Idle)?.output().context(helper::FAILED)?;
        ensure!(output.status.success(), helper::one_line(&output.stderr));
        let Found { mut idle, mappings, .. } = serde_json::from_slice(&output.stdout)?;
        if let Ok(kernel) = &self.kernel {
            let (spawns, output) =
                kernel.watch_creator(Subject::launch(subjects(Purpose::Idle)?)?)?;
            idle.wait_ns = median_wait(&spawns, &serde_json::from_str::<Found>(&output)?.began);
            let (objects, mapping) = kept_by_each(&spawns);
            let mappings =
                mapping.map(|each| ("vm_area_struct".to_owned(), each * mappings / idle.threads));
            let costs = objects.into_iter().chain(mappings);
            idle.memory.extend(costs.map(|(what, bytes)| Cost { what, bytes, from_events: true }));
        }
        Ok(idle)
    }
}

/// Gives the pthreads the kernel's work of the recording `name`, and says what machine that is of.
fn borrow_kernel(name: &str, threads: &mut [ThreadReport]) -> Option<Machine> {
    let Report::Explanation(recording) = recording(name)?.ok()? else { return None };
    let mut is_used = false;
    for recorded in &recording.threads {
        let is_like =
            |it: &&mut ThreadReport| (it.kind, it.spawn) == (recorded.kind, recorded.spawn);
        let Some(thread) = threads.iter_mut().find(is_like) else { continue };
        for step in &mut thread.steps {
            let like =
                recorded.steps.iter().find(|it| (it.lane, &it.name) == (step.lane, &step.name));
            step.inside.as_mut()?.kernel =
                like.and_then(|it| Some(it.inside.as_ref()?.kernel.clone())).unwrap_or_default();
        }
        let whole = thread.inside.as_mut()?;
        whole.kernel_from = Some(name.to_owned());
        if let Some((own, recorded)) =
            whole.idle.as_mut().zip(recorded.inside.as_ref()?.idle.as_ref())
        {
            own.memory.retain(|cost| !cost.from_events);
            own.memory.extend(recorded.memory.iter().filter(|cost| cost.from_events).cloned());
        }
        is_used = true;
    }
    is_used.then_some(recording.machine)
}

/// Where it lies from the thread pointer, which is the same in each run.
fn control_block(thread: &ThreadReport) -> Option<Range<i64>> {
    let part = thread.memory.iter().find(|part| *part.name == *Part::ControlBlock.name())?;
    let start = part.start.wrapping_sub(thread.thread_pointer?) as i64;
    Some(start..start + part.size as i64)
}

fn outline(thread: &ThreadReport) -> Vec<Outline<'_>> {
    let steps = thread.steps.iter().map(|step| Outline {
        lane: step.lane,
        kind: step.kind(),
        calls: step.calls.iter().map(|call| &*call.name).collect(),
    });
    steps.collect()
}

fn places(stepped: &Stepped, task: Task, names: &mut Inspector) -> HashMap<u64, Place> {
    let mut places = HashMap::new();
    for instruction in
        stepped.tracks.creator.instructions.iter().chain(&stepped.tracks.child.instructions)
    {
        places.entry(instruction.address).or_insert_with(|| {
            let code = Tracee { task, inspect: names }.code_at(instruction.address);
            let frames = names.frames(&[code].into());
            let module =
                frames.first().and_then(|it| Path::new(&**it.module.as_ref()?).file_name());
            Place {
                module: module.map_or("code".into(), |name| name.to_string_lossy().into()),
                offset: code.address,
                functions: frames
                    .iter()
                    .rev()
                    .filter_map(|it| Some(it.function.as_deref()?.into()))
                    .collect(),
                has_lines: frames.iter().any(|it| it.line.is_some()),
            }
        });
    }
    places
}
