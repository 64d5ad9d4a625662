//! What a trace says of single threads.

use std::collections::HashMap;
use std::ptr;

use super::frames;
use super::groups::{stack_use, stack_used};
use super::table::{Table, UNKNOWN, optional_size};
use crate::model::{Fate, Maker, StepKind};
use crate::report::{Group, StepReport, Text, ThreadReport};
use crate::terminal::{harmless, printable};
use crate::units::{count, nanos};

pub const DELAY: &str = "Times include the tracer's delay.";

/// A row for each thread, and the sets of flags that the rows refer to by number.
pub fn table(threads: &[ThreadReport], groups: &[Group]) -> (Table, Vec<String>) {
    let heading =
        ["tid", "creator", "stack", "guard", "flags", "lifetime", "name", "fate", "used", "group"];
    let numbered = groups.iter().zip(1..).flat_map(|(group, number)| {
        group.threads.iter().map(move |&thread| (ptr::from_ref(thread), number))
    });
    let numbers: HashMap<_, usize> = numbered.collect();
    let (mut rows, mut sets) = (vec![heading.map(str::to_owned).to_vec()], Vec::new());
    let mut set_numbers = HashMap::<&[Text], usize>::new();
    let or_unknown = |text: Option<String>| text.unwrap_or_else(|| UNKNOWN.to_owned());
    for thread in threads {
        let set = (!thread.flags.is_empty()).then(|| {
            *set_numbers.entry(&thread.flags).or_insert_with(|| {
                sets.push(printable(&thread.flags.join("|")));
                sets.len()
            })
        });
        rows.push(vec![
            or_unknown((!thread.was_gone()).then(|| thread.tid.to_string())),
            or_unknown(thread.creator.map(|creator| creator.to_string())),
            optional_size(thread.stack_size),
            optional_size(thread.guard_size),
            set.map_or("-".to_owned(), |set| format!("[{set}]")),
            match thread.lifetime_ns {
                _ if thread.was_gone() => UNKNOWN.to_owned(),
                lifetime => lifetime.map_or("running".to_owned(), nanos),
            },
            printable(thread.name.as_deref().unwrap_or_default()),
            match thread.fate {
                Some(fate) => fate.name(),
                None if thread.unjoined => "unjoined",
                None if thread.released => "released",
                None => UNKNOWN,
            }
            .to_owned(),
            or_unknown(stack_used(thread)),
            format!("#{}", numbers[&ptr::from_ref(thread)]),
        ]);
    }
    (Table { rows, words: &[6, 7] }, sets)
}

/// A row for each process.
pub fn main_table(main_threads: &[ThreadReport]) -> Table {
    let row = |thread: &ThreadReport| {
        let program = thread.program.as_deref().map_or(UNKNOWN, frames::file_name);
        vec![
            thread.tid.to_string(),
            thread.creator.map_or(UNKNOWN.to_owned(), |creator| creator.to_string()),
            thread.lifetime_ns.map_or("running".to_owned(), nanos),
            stack_use(thread),
            printable(program),
        ]
    };
    let heading = ["tid", "creator", "lifetime", "stack used", "program"].map(str::to_owned);
    let rows = [heading.to_vec()].into_iter().chain(main_threads.iter().map(row));
    Table { rows: rows.collect(), words: &[4] }
}

/// One thread for each way in which threads were made, and how many were made that way.
///
/// It is the last of its kind: a runtime makes its own threads before the program's.
pub fn representatives(threads: &[ThreadReport]) -> Vec<(&ThreadReport, usize)> {
    let telling = [StepKind::CreateGuardZones, StepKind::SetSignalStack, StepKind::ReuseStack];
    let mut kinds = HashMap::new();
    for (index, thread) in threads.iter().enumerate().filter(|(_, it)| it.creator.is_some()) {
        let steps = telling.map(|step| thread.has(step));
        let kind = (&thread.flags, &thread.runtime, thread.made_by, steps);
        let (last, alike) = kinds.entry(kind).or_insert((index, 0));
        (*last, *alike) = (index, *alike + 1);
    }
    let mut chosen: Vec<_> = kinds.into_values().collect();
    chosen.sort_unstable();
    chosen.into_iter().map(|(index, alike)| (&threads[index], alike)).collect()
}

/// `thread 31505 "worker"`.
pub fn label(tid: i32, name: Option<&str>) -> String {
    let name = name.map(|name| format!(" \"{}\"", printable(name)));
    format!("thread {tid}{}", name.unwrap_or_default())
}

/// The heading of a traced thread, of which `alike` were made the same way.
pub fn title(thread: &ThreadReport, alike: usize) -> (String, String) {
    let runtime =
        if thread.runtime.as_deref() == Some("hotspot") { "a HotSpot thread, " } else { "" };
    let creator =
        thread.creator.map_or("older than the trace".to_owned(), |it| format!("created by {it}"));
    let others = if alike > 1 { format!(", one of {alike} made this way") } else { String::new() };
    let gaps = if thread.watched { "" } else { "; steps may be missing" };
    (label(thread.tid, thread.name.as_deref()), format!("{runtime}{creator}{others}{gaps}"))
}

/// The answers about one traced thread, each under a label. The backtrace has a line a frame.
pub fn facts(thread: &ThreadReport) -> [(&'static str, Vec<String>); 5] {
    let maker = thread.made_by.map_or(UNKNOWN, |maker| match maker {
        Maker::Glibc => "glibc's pthread_create",
        Maker::Musl => "musl's pthread_create",
        Maker::Rawthread => "rawthread",
        Maker::Go => "Go's runtime, with no libc",
    });
    let mut created_at: Vec<_> = thread.created_at.iter().map(frames::long).collect();
    created_at.extend(created_at.is_empty().then(|| UNKNOWN.to_owned()));
    let fate = match thread.fate {
        Some(Fate::Leaked) => "leaked: it ended, and was neither joined nor detached",
        Some(Fate::Running) => "still running when its process or the trace ended",
        Some(fate) => fate.name(),
        None if thread.unjoined => "it has ended, and is not joined yet",
        None if thread.released => "released: joined or detached, and which is unknown",
        None => UNKNOWN,
    };
    [
        ("start routine", vec![frames::start_routine(thread)]),
        ("created at", created_at),
        ("made by", vec![maker.to_owned()]),
        ("fate", vec![fate.to_owned()]),
        ("stack used", vec![stack_use(thread)]),
    ]
}

/// A step's calls, a line each.
pub fn calls(step: &StepReport) -> Vec<String> {
    let omitted =
        (step.omitted_calls > 0).then(|| count(step.omitted_calls, "call") + " seen and not kept");
    step.calls.iter().map(|call| harmless(&call.text)).chain(omitted).collect()
}
