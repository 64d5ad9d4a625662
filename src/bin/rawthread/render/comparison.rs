//! What `explain` says of its kinds of thread, side by side.

use super::table::{Table, UNKNOWN, optional_size};
use crate::model::{Lane, StepKind};
use crate::report::{CallReport, Explanation, Kind, Spawn, StepReport, ThreadReport};
use crate::terminal::printable;
use crate::units::{nanos, size, thousands};

pub const WARM: &str = "a second thread, after the first was gone";
pub const HANDSHAKE: &str = "This one is made by `create` and then `start`, so it waits at the gate: \
    INITIALIZED, then RUNNABLE. Plain `spawn` opens the gate first, and makes none of those calls.";

/// One way to make a thread, used twice in a fresh process.
pub struct Shown<'a> {
    pub kind: Kind,
    pub first: &'a ThreadReport,
    pub warm: Option<&'a ThreadReport>,
}

impl Shown<'_> {
    /// Whether the first thread had a handshake that the other kinds were not asked for.
    pub fn shows_handshake(&self) -> bool {
        self.warm.is_some_and(|warm| warm.untraced_handshake_ns.is_some())
    }
}

pub fn shown(explanation: &Explanation) -> Vec<Shown<'_>> {
    let threads = &explanation.threads;
    let pair = |(index, first): (usize, &'_ ThreadReport)| {
        let is_warm =
            |next: &&ThreadReport| next.kind == first.kind && next.spawn == Some(Spawn::Warm);
        let warm = threads.get(index + 1).filter(is_warm);
        let is_paired = index > 0 && is_warm(&first) && threads[index - 1].kind == first.kind;
        (!is_paired).then_some(Shown { kind: first.kind?, first: &threads[index], warm })
    };
    threads.iter().enumerate().filter_map(pair).collect()
}

/// Those of a Java thread would be mixed with the JVM's other work.
pub fn has_costs(shown: &[Shown]) -> bool {
    shown.iter().any(|shown| shown.kind != Kind::Java)
}

/// A recording from an emulator has none.
fn has_times(shown: &[Shown]) -> bool {
    shown.iter().any(|shown| shown.first.untraced_ns.is_some())
}

/// How the table's figures were taken.
pub fn method(shown: &[Shown]) -> String {
    let times = "Times are from a run without the tracer; the warm one is a median. ";
    let counts = "The counts leave out the thread's own function";
    let handshake = ", and rawthread's are those of plain `spawn`, which needs no handshake";
    let times = if has_times(shown) { times } else { "" };
    format!(
        "{times}{counts}{}.",
        if shown.iter().any(Shown::shows_handshake) { handshake } else { "" }
    )
}

pub fn table<'a>(shown: &[Shown<'a>]) -> Table {
    let row = |label: &str, cell: &dyn Fn(&Shown<'a>) -> Option<String>| {
        let cells = shown.iter().map(|shown| cell(shown).unwrap_or_else(|| "-".to_owned()));
        [label.to_owned()].into_iter().chain(cells).collect()
    };
    let costs = |heading: &str, spawn: fn(&Shown<'a>) -> Option<&'a ThreadReport>| {
        let count = |shown: &Shown<'a>, lane| {
            let is_optional =
                |step: &StepReport| shown.shows_handshake() && step.is(StepKind::is_handshake);
            Some(
                calls(spawn(shown)?, |step| step.lane == lane && !is_optional(step))
                    .count()
                    .to_string(),
            )
        };
        [
            vec![heading.to_owned()],
            row("calls by the creator", &|shown| count(shown, Lane::Creator)),
            row("calls by the child", &|shown| count(shown, Lane::Child)),
            row("address space mapped", &|shown| spawn(shown).map(mapped)),
        ]
        .into_iter()
        .chain(has_times(shown).then(|| row("time", &|shown| spawn(shown)?.untraced_ns.map(nanos))))
    };
    let made_by =
        |thread: &ThreadReport| printable(thread.clone_call().map_or(UNKNOWN, |call| &call.name));
    let mut rows = vec![
        row("", &|shown| Some(shown.kind.title().to_owned())),
        row("made by", &|shown| Some(made_by(shown.first))),
        row("stack", &|shown| Some(optional_size(shown.first.stack_size))),
        row("guard", &|shown| Some(optional_size(shown.first.guard_size))),
    ];
    rows.extend(costs("first spawn and join", |shown| Some(shown.first)));
    rows.extend(costs("warm spawn and join", |shown| shown.warm));
    if shown.iter().any(|shown| shown.warm.is_some_and(|warm| warm.instructions.is_some())) {
        rows.push(row("instructions", &|shown| shown.warm?.instructions.map(thousands)));
    }
    if shown.iter().any(Shown::shows_handshake) {
        let more =
            |shown: &Shown| calls(shown.first, |step| step.is(StepKind::is_handshake)).count();
        rows.extend([
            vec!["with the handshake".to_owned()],
            row("more calls, at most", &|shown| {
                shown.shows_handshake().then(|| more(shown).to_string())
            }),
            row("warm time", &|shown| shown.warm?.untraced_handshake_ns.map(nanos)),
        ]);
    }
    Table { rows, words: &[0] }
}

/// The calls that were made for the sake of the thread, which its own work is not.
fn calls(
    thread: &ThreadReport,
    counts: impl Fn(&StepReport) -> bool,
) -> impl Iterator<Item = &CallReport> {
    let overhead = move |step: &&StepReport| step.kind() != Some(StepKind::Run) && counts(step);
    thread.steps.iter().filter(overhead).flat_map(|step| &step.calls)
}

fn mapped(thread: &ThreadReport) -> String {
    let maps = calls(thread, |_| true).filter(|call| &*call.name == "mmap" && call.succeeded());
    match maps.filter_map(|call| call.size).fold(0, u64::saturating_add) {
        0 => "none".to_owned(),
        bytes @ ..0x10_0000 => size(bytes),
        bytes => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
    }
}
