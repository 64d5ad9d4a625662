//! The comparison of `explain` and the summary of `trace`, as cells of text.

use std::collections::HashMap;

use crate::event::{Call, CloneFlags, Op};
use crate::model::{Lane, Part, StepKind, Thread};
use crate::report::{Shown, Spawn, Trace, ending};
use crate::terminal::printable;
use crate::units::{count, size, time};

pub const TIMES: &str = "Times are from a second run, without the tracer; the warm one is a median. \
    The counts leave out the thread's own function.";
pub const MORE: &str = "-v shows the steps of every thread.";
pub const WARM: &str = "a second thread, after the first was joined";

/// The first row is the heading. A row of one cell heads the rows after it.
pub type Table = Vec<Vec<String>>;

pub fn comparison(shown: &[Shown]) -> Table {
    let row = |label: &str, cell: &dyn Fn(&Shown) -> String| {
        [label.to_owned()].into_iter().chain(shown.iter().map(cell)).collect()
    };
    let costs = |heading: &str, spawn: fn(&Shown) -> &Spawn| {
        let calls = |shown: &Shown, lane| spawn(shown).thread.calls(lane).count().to_string();
        [
            vec![heading.to_owned()],
            row("calls by the creator", &|shown| calls(shown, Lane::Creator)),
            row("calls by the child", &|shown| calls(shown, Lane::Child)),
            row("address space mapped", &|shown| mapped(&spawn(shown).thread)),
            row("time", &|shown| time(spawn(shown).untraced)),
        ]
    };
    let mut table: Table = vec![
        row("", &|shown| shown.kind.title().to_owned()),
        row("made by", &|shown| shown.first.thread.request.call.name().to_owned()),
        row("stack", &|shown| optional_size(shown.first.thread.map.size(Part::Stack))),
        row("guard", &|shown| optional_size(shown.first.thread.map.guard_size())),
    ];
    table.extend(costs("first spawn and join", |shown| &shown.first));
    table.extend(costs("warm spawn and join", |shown| &shown.warm));
    table
}

fn mapped(thread: &Thread) -> String {
    let length = |call: &Call| match call.op {
        Op::Map { length, .. } if call.succeeded() => length,
        _ => 0,
    };
    match thread.calls(Lane::Creator).chain(thread.calls(Lane::Child)).map(length).sum() {
        0 => "none".to_owned(),
        bytes @ ..0x10_0000 => size(bytes),
        bytes => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
    }
}

/// One sentence on the whole trace.
pub fn headline(trace: &Trace) -> String {
    let threads = count(trace.threads.len() as u64, "thread");
    let ending = trace.status.map_or("still runs".to_owned(), ending);
    format!("{} created {threads} and {ending}.", printable(&trace.command[0]))
}

/// A row for each thread, and the sets of flags that the rows refer to by number.
pub fn summary(threads: &[Thread]) -> (Table, Vec<CloneFlags>) {
    let heading = ["tid", "creator", "stack", "guard", "flags", "lifetime", "name"];
    let mut table = vec![heading.map(str::to_owned).to_vec()];
    let mut sets = Vec::new();
    for thread in threads {
        if !sets.contains(&thread.request.flags) {
            sets.push(thread.request.flags);
        }
        let set = sets.iter().take_while(|&&flags| flags != thread.request.flags).count();
        table.push(vec![
            thread.tid.to_string(),
            thread.creator.to_string(),
            optional_size(thread.map.size(Part::Stack)),
            optional_size(thread.map.guard_size()),
            format!("[{}]", set + 1),
            thread.lifetime.map_or("running".to_owned(), time),
            printable(thread.name.as_deref().unwrap_or_default()),
        ]);
    }
    (table, sets)
}

/// One thread for each way in which threads were made, and how many were made that way.
///
/// It is the last of its kind: a runtime makes its own threads before the program's.
pub fn representatives(threads: &[Thread]) -> Vec<(&Thread, usize)> {
    let telling = [StepKind::CreateGuardZones, StepKind::SetSignalStack, StepKind::ReuseStack];
    let mut kinds = HashMap::new();
    for (index, thread) in threads.iter().enumerate() {
        let kind = (thread.request.flags, thread.is_hotspot, telling.map(|step| thread.has(step)));
        let (last, alike) = kinds.entry(kind).or_insert((index, 0));
        (*last, *alike) = (index, *alike + 1);
    }
    let mut chosen: Vec<_> = kinds.into_values().collect();
    chosen.sort_unstable();
    chosen.into_iter().map(|(index, alike)| (&threads[index], alike)).collect()
}

/// The heading of a traced thread, of which `alike` were made the same way.
pub fn title(thread: &Thread, alike: usize) -> (String, String) {
    let name = thread.name.as_deref().map(|name| format!(" \"{}\"", printable(name)));
    let runtime = if thread.is_hotspot { "a HotSpot thread, " } else { "" };
    let others = if alike > 1 { format!(", one of {alike} made this way") } else { String::new() };
    (
        format!("thread {}{}", thread.tid, name.unwrap_or_default()),
        format!("{runtime}created by {}{others}", thread.creator),
    )
}

fn optional_size(bytes: Option<u64>) -> String {
    match bytes {
        None => "unknown".to_owned(),
        Some(0) => "none".to_owned(),
        Some(bytes) => size(bytes),
    }
}
