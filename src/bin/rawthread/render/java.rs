//! What is said under each step of a Java thread.

use super::Detail;
use super::frames::{file_name, short};
use crate::model::StepKind;
use crate::report::{Frame, StepReport, ThreadReport};
use crate::terminal::{harmless, printable};

#[derive(Default)]
pub struct Way {
    /// The outermost first.
    pub calls: Vec<Caller>,
    /// Each with its label.
    pub facts: Vec<(&'static str, String)>,
}

pub struct Caller {
    /// How far to indent it.
    pub depth: usize,
    pub text: String,
    pub is_java: bool,
}

/// The way to `thread`'s step number `index`, from where its lane was at the step before.
pub fn way(thread: &ThreadReport, index: usize, detail: Detail) -> Way {
    const DEEPEST: usize = 16;
    let step = &thread.steps[index];
    let Some(java) = &step.java else { return Way::default() };
    let stack = stack(step, detail);
    // A file may hold any number of steps.
    let earlier = thread.steps[..index].iter().rev().take(64).filter(|it| it.lane == step.lane);
    let earlier = earlier.map(|it| self::stack(it, detail)).find(|it| !it.is_empty());
    let is_same = |(a, b): &(&&Frame, &Frame)| (&a.function, &a.module) == (&b.function, &b.module);
    let shared = stack.iter().zip(earlier.unwrap_or_default()).take_while(is_same).count();
    let calls = stack.iter().enumerate().skip(shared).map(|(depth, frame)| Caller {
        depth: depth.min(DEEPEST),
        text: short(frame),
        is_java: frame.language.is_some(),
    });
    let state = java.state.as_deref().map(|it| ("the child is", printable(it)));
    let ours = java.in_rawthread.as_deref().map(|it| ("in rawthread", harmless(it)));
    Way { calls: calls.collect(), facts: state.into_iter().chain(ours).collect() }
}

/// The outermost first. The brief view follows a call into libc only on the way to the clone.
fn stack(step: &StepReport, detail: Detail) -> Vec<&Frame> {
    let frames = step.java.as_ref().map_or(&[][..], |java| &java.frames);
    let is_libcs = |frame: &&Frame| {
        let file = frame.module.as_deref().map_or("", file_name);
        ["libc.", "libpthread", "ld-"].iter().any(|start| file.starts_with(start))
    };
    let inside = frames.iter().take_while(is_libcs).count();
    let is_whole = detail == Detail::Full || step.kind() == Some(StepKind::Clone);
    let hidden = if is_whole || inside == frames.len() { 0 } else { inside.saturating_sub(1) };
    frames[hidden..].iter().rev().collect()
}
