//! Shares out a run's instructions, changes and kernel events among the thread's steps.
//!
//! A step has what ran on the way to its calls, and the way back up to where the next step's way
//! branches off. Steps that make no call have what lies between.

use serde::{Deserialize, Serialize};

use super::align::align;
use super::fields::{Field, Layout, RSEQ};
use super::functions::{Aside, Function, Tree};
use super::kernel::{KernelWork, note_reused_stack};
use crate::event::{KernelAct, KernelEvent, Stepped, Track, Watched};
use crate::model::{Lane, StepKind};

/// What happened inside one step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Inside {
    /// The thread's own cost: all but those that the next three count.
    pub instructions: u64,
    pub lazy_binding: u64,
    pub malloc_set_up: u64,
    pub program: u64,
    pub functions: Vec<Function>,
    pub fields: Vec<Field>,
    pub kernel: Vec<KernelWork>,
}

/// A step as the trace had it.
pub struct Outline<'a> {
    pub lane: Lane,
    pub kind: Option<StepKind>,
    pub calls: Vec<&'a str>,
}

/// Where one lane's calls belong, in another run. The numbers are indices of steps.
struct Owners<'a> {
    outline: &'a [Outline<'a>],
    /// The lane's steps.
    steps: Vec<usize>,
    of_calls: Vec<usize>,
}

impl<'a> Owners<'a> {
    /// A call that the trace lacks, such as a futex that was not needed then, goes with the one before.
    fn new(outline: &'a [Outline], lane: Lane, calls: &[&str]) -> Option<Self> {
        let steps: Vec<_> = (0..outline.len()).filter(|&it| outline[it].lane == lane).collect();
        let traced = steps
            .iter()
            .flat_map(|&step| outline[step].calls.iter().map(move |&call| (step, call)));
        let (owners, names): (Vec<_>, Vec<_>) = traced.unzip();
        let mut owner = *steps.first()?;
        let of_calls = align(&names, calls).into_iter().filter_map(|(traced, call)| {
            call?;
            owner = traced.map_or(owner, |it| owners[it]);
            Some(owner)
        });
        Some(Self { outline, of_calls: of_calls.collect(), steps })
    }

    /// The steps of the calls before and after the stretch that leads to call number `call`, and the
    /// steps without a call between them.
    fn around(&self, call: usize) -> (Option<usize>, Vec<usize>, Option<usize>) {
        let before = call.checked_sub(1).map(|it| self.of_calls[it]);
        let after = self.of_calls.get(call).copied();
        let is_between = |&step: &usize| {
            self.outline[step].calls.is_empty()
                && Some(step) > before
                && after.is_some_and(|it| step < it)
        };
        (before, self.steps.iter().copied().filter(is_between).collect(), after)
    }

    fn find(&self, is: impl Fn(StepKind) -> bool) -> Option<usize> {
        self.steps.iter().copied().find(|&step| self.outline[step].kind.is_some_and(&is))
    }
}

/// The inside of each step of `outline`. `next` is the spawn after `stepped`, if that was the first.
pub fn from_instructions(
    outline: &[Outline],
    stepped: &Stepped,
    next: Option<&Stepped>,
) -> Vec<Inside> {
    let mut insides = vec![Inside::default(); outline.len()];
    for lane in [Lane::Creator, Lane::Child] {
        let track = track(stepped, lane);
        let calls: Vec<_> = track.calls.iter().map(|call| call.name).collect();
        let Some(owners) = Owners::new(outline, lane, &calls) else { continue };
        let mut tree = Tree::of(track, &stepped.places);
        let steps = owners_of_instructions(&owners, track, &tree);
        let growing = tree.growing_mallocs(track);
        if !growing.is_empty() && next.is_some_and(|next| !grows_heap(next, lane)) {
            growing.into_iter().for_each(|(malloc, range)| tree.set_aside(malloc, range));
        }
        for (index, &step) in steps.iter().enumerate() {
            let inside = &mut insides[step];
            *match tree.aside(index) {
                Some(Aside::LazyBinding) => &mut inside.lazy_binding,
                Some(Aside::MallocSetUp) => &mut inside.malloc_set_up,
                Some(Aside::Program) => &mut inside.program,
                _ => &mut inside.instructions,
            } += 1;
        }
        for &step in &owners.steps {
            insides[step].functions =
                tree.functions((0..steps.len()).filter(|&it| steps[it] == step));
        }
        add_fields(&mut insides, &owners, stepped, lane);
    }
    insides
}

fn track(stepped: &Stepped, lane: Lane) -> &Track {
    if lane == Lane::Creator { &stepped.tracks.creator } else { &stepped.tracks.child }
}

fn grows_heap(stepped: &Stepped, lane: Lane) -> bool {
    let track = track(stepped, lane);
    !Tree::of(track, &stepped.places).growing_mallocs(track).is_empty()
}

/// The step of each instruction.
fn owners_of_instructions(owners: &Owners, track: &Track, tree: &Tree) -> Vec<usize> {
    let mut steps = Vec::with_capacity(tree.ran.len());
    for call in 0..=track.calls.len() {
        let (start, (before, silent, after)) = (steps.len(), owners.around(call));
        let (Some(after), Some(end)) = (after, track.calls.get(call).map(|it| it.after)) else {
            steps.resize(tree.ran.len(), before.unwrap_or(owners.steps[0]));
            break;
        };
        let (stretch, goal) = (&tree.ran[start..end], tree.ran[end - 1]);
        let leads_to_goal = |&node: &usize| tree.is_within(goal, node);
        if let Some(before) = before {
            let shared = tree.lineage(tree.ran[start - 1]).find(leads_to_goal).unwrap_or(goal);
            let branch = tree.lineage(tree.ran[start - 1]).take_while(|&it| it != shared).last();
            // What a function does after its call belongs to the step without one, if there is such.
            let branch = if silent.is_empty() { branch } else { Some(tree.ran[start - 1]) };
            let way_back = stretch
                .iter()
                .take_while(|&&it| branch.is_some_and(|branch| tree.is_within(it, branch)));
            steps.resize(start + way_back.count(), before);
        }
        if let (Some(&first), Some(&last)) = (silent.first(), silent.last()) {
            let way_down = stretch.iter().rev().take_while(|it| leads_to_goal(it)).count();
            let silent_end = (end - way_down).max(steps.len());
            // A stack is found first, and then the control block is built on it.
            let builds = |&at: &usize| {
                let mut names = tree.lineage(tree.ran[at]).map(|it| tree.name(it));
                names.any(|name| name.contains("_tls") || name.ends_with("::build"))
            };
            steps.resize((steps.len()..silent_end).find(builds).unwrap_or(steps.len()), first);
            steps.resize(silent_end, last);
        }
        steps.resize(end, after);
    }
    steps
}

fn add_fields(insides: &mut [Inside], owners: &Owners, stepped: &Stepped, lane: Lane) {
    let (Some(block), Some(request)) = (&stepped.control_block, &stepped.request) else { return };
    let rseq = stepped.tracks.child.calls.iter().find(|call| call.name == "rseq");
    let layout = Layout::of(block, request, rseq.and_then(|call| call.first_argument));
    let mut add = |step: Option<usize>, changed: &[u64], by_kernel: bool, is_built: bool| {
        for mut field in changed.iter().map(|&address| layout.field(address, changed, by_kernel)) {
            let mut step = step;
            // The kernel writes there whenever the thread comes back from it.
            if field.name.as_deref() == Some(RSEQ) && !is_built {
                (step, field.by_kernel) = (owners.find(|it| it == StepKind::RegisterRseq), true);
            }
            let fields = step.map(|step| &mut insides[step].fields);
            fields
                .into_iter()
                .filter(|all| !all.contains(&field))
                .for_each(|all| all.push(field.clone()));
        }
    };
    add(owners.find(|it| it == StepKind::BuildControlBlock), &block.changed, false, true);
    let track = track(stepped, lane);
    for (call, &step) in track.calls.iter().zip(&owners.of_calls) {
        add(Some(step), &call.changed_before, false, false);
        let afterwards = owners.find(StepKind::ends_child).filter(|_| call.name == "exit");
        add(afterwards.or(Some(step)), &call.changed_by_kernel, true, false);
    }
    add(owners.of_calls.last().copied(), &track.changed_last, false, false);
}

/// The kernel's work in each step. `place` names the memory at some distance from the thread pointer.
pub fn from_kernel(
    outline: &[Outline],
    watched: &Watched,
    place: impl Fn(i64) -> Option<String>,
) -> Vec<Vec<KernelWork>> {
    let mut all = vec![Vec::new(); outline.len()];
    let place = |address: u64| place(address.wrapping_sub(watched.thread_pointer?) as i64);
    let name =
        |event: &KernelEvent| if let KernelAct::Call(name) = event.act { Some(name) } else { None };
    for (lane, events) in
        [(Lane::Creator, &watched.events.creator), (Lane::Child, &watched.events.child)]
    {
        let calls: Vec<_> = events.iter().filter_map(name).collect();
        let Some(owners) = Owners::new(outline, lane, &calls) else { continue };
        let (mut made, mut step) = (0, owners.steps[0]);
        for event in events {
            match event.act {
                KernelAct::Call(_) => (step, made) = (owners.of_calls[made], made + 1),
                // One that the kernel itself takes, on the thread's memory, is part of the call.
                KernelAct::PageFault { .. } if event.callers.is_empty() => {
                    let (before, silent, after) = owners.around(made);
                    // malloc writes to a new arena before it returns.
                    let arena =
                        before.filter(|&it| outline[it].kind == Some(StepKind::CreateArena));
                    step = silent.last().copied().or(arena).or(after).or(before).unwrap_or(step);
                }
                _ => {}
            }
            if let Some(work) = KernelWork::of(event, place) {
                work.add_to(&mut all[step]);
            }
        }
    }
    all.iter_mut().for_each(note_reused_stack);
    all
}
