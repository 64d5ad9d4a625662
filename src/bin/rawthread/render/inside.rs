//! What is said of the inside of a step, and of all steps together.

use super::comparison::Shown;
use super::table::{Table, UNKNOWN};
use crate::model::Lane;
use crate::model::inside::{Aside, Field, Function, Inside, KernelWork};
use crate::report::{Idle, ThreadReport};
use crate::terminal::printable;
use crate::units::{nanos, rough_size, size, thousands};

pub const LEGEND: &str = "Under each step: the functions that ran, with their instructions, callees \
    included; the fields of the control block that changed; and what the kernel made.";

/// One line of a call tree: a function, or a chain of them that do little but call the next.
pub struct Line {
    pub depth: usize,
    pub chain: Vec<String>,
    pub instructions: u64,
    /// Why it is set aside, in words.
    pub aside: Option<&'static str>,
}

/// The `most` heaviest lines of the tree, or all of it. What is set aside once is never left out.
pub fn tree(functions: &[Function], most: Option<usize>) -> Vec<Line> {
    const DEEPEST: usize = 16;
    let mut lines: Vec<Line> = Vec::new();
    // For each depth above the function in hand, the line that it went to, if any.
    let mut above: Vec<Option<usize>> = Vec::new();
    for function in functions {
        above.truncate(function.depth.into());
        let caller = above.last().copied();
        // The compiler may move an instruction or two of an inlined function that is never reached.
        let is_hidden = most.is_some() && function.instructions < 3 && function.aside.is_none();
        if is_hidden || caller == Some(None) {
            above.push(None);
            continue;
        }
        let (name, aside) = (printable(&function.name), function.aside.and_then(aside));
        let name = if most.is_some() { last_of_path(&name).to_owned() } else { name };
        let is_nearly_all = |line: &Line| {
            most.is_some() && function.instructions >= line.instructions - line.instructions / 16
        };
        match caller.flatten().filter(|&it| function.aside.is_none() && is_nearly_all(&lines[it])) {
            Some(line) => {
                lines[line].chain.push(name);
                above.push(Some(line));
            }
            None => {
                let depth = caller.flatten().map_or(0, |it| lines[it].depth + 1);
                lines.push(Line {
                    depth,
                    chain: vec![name],
                    instructions: function.instructions,
                    aside,
                });
                above.push(Some(lines.len() - 1));
            }
        }
    }
    // No callee outweighs its caller, and the sort keeps a caller first, so a tree is what stays.
    let mut by_weight: Vec<_> = (0..lines.len()).collect();
    by_weight.sort_by_key(|&it| std::cmp::Reverse(lines[it].instructions));
    let mut is_kept = vec![false; lines.len()];
    by_weight.into_iter().take(most.unwrap_or(usize::MAX)).for_each(|it| is_kept[it] = true);
    let mut wanted_depth = 0;
    for (line, is_kept) in lines.iter().zip(&mut is_kept).rev() {
        *is_kept |= line.aside.is_some() || line.depth < wanted_depth;
        if *is_kept {
            wanted_depth = line.depth;
        }
    }
    let kept = lines.into_iter().zip(is_kept).filter(|(_, is_kept)| *is_kept);
    kept.map(|(line, _)| Line { depth: line.depth.min(DEEPEST), ..line }).collect()
}

/// Enough of a Rust function's path to find it by.
fn last_of_path(name: &str) -> &str {
    name.rmatch_indices("::").nth(2).map_or(name, |(at, _)| &name[at + 2..])
}

fn aside(aside: Aside) -> Option<&'static str> {
    match aside {
        Aside::LazyBinding => Some("once"),
        Aside::MallocSetUp => Some("malloc's set-up, once"),
        Aside::Spin | Aside::Cut => Some("not counted"),
        Aside::Program => None,
    }
}

pub fn field_name(field: &Field) -> String {
    field.name.as_deref().map_or(format!("{:+#x}", field.offset), printable)
}

/// The names of the fields that the thread or else the kernel changed, and how many words have none.
pub fn field_names(inside: &Inside, by_kernel: bool) -> Option<String> {
    let fields = inside.fields.iter().filter(|field| field.by_kernel == by_kernel);
    let (named, others): (Vec<_>, Vec<_>) = fields.partition(|field| field.name.is_some());
    let mut names: Vec<_> = named.into_iter().map(field_name).collect();
    match others[..] {
        [] => {}
        [only] => names.push(format!("the word at {}", field_name(only))),
        _ => names.push(format!("{} other words", others.len())),
    }
    (!names.is_empty()).then(|| names.join(", "))
}

/// Such as `2 × maple_node, 512 B`.
pub fn kernel_work(work: &KernelWork) -> String {
    let count = if work.count == 1 { String::new() } else { format!("{} × ", work.count) };
    let bytes = work.bytes.map(|bytes| format!(", {}", size(bytes))).unwrap_or_default();
    format!("{count}{}{bytes}", printable(&work.what))
}

/// The first `most` of its functions, innermost first.
pub fn kernel_functions(work: &KernelWork, most: usize) -> String {
    work.functions.iter().take(most).map(|it| printable(it)).collect::<Vec<_>>().join(" < ")
}

/// What the kernel's lane is called for this thread.
pub fn kernel_lane(thread: &ThreadReport) -> &'static str {
    let is_borrowed = thread.inside.as_ref().is_some_and(|it| it.kernel_from.is_some());
    if is_borrowed { "recorded" } else { "kernel" }
}

fn insides(thread: &ThreadReport, lane: Option<Lane>) -> impl Iterator<Item = &Inside> {
    let steps = thread.steps.iter().filter(move |step| lane.is_none_or(|lane| step.lane == lane));
    steps.filter_map(|step| step.inside.as_deref())
}

/// One count over all steps of a lane, or of both. `None` if the thread was not stepped.
fn total(thread: &ThreadReport, lane: Option<Lane>, count: fn(&Inside) -> u64) -> Option<String> {
    let sum = insides(thread, lane).map(count).reduce(u64::saturating_add)?;
    Some(thousands(sum))
}

fn idle<'a>(shown: &Shown<'a>) -> Option<&'a Idle> {
    shown.first.inside.as_ref()?.idle.as_ref()
}

/// A titled table, and how its figures were taken.
pub struct Summary {
    pub title: (&'static str, &'static str),
    pub table: Table,
    pub method: String,
}

/// Empty unless the report is one of `--inside`.
pub fn summaries(all: &[Shown]) -> Vec<Summary> {
    let stepped = all.iter().any(|shown| shown.first.inside.is_some());
    let with_idle = all.iter().find_map(idle);
    let mut summaries: Vec<_> = stepped.then(|| instructions(all)).into_iter().collect();
    summaries.extend(
        with_idle.into_iter().flat_map(|idle| [sharing(idle), start(all, idle), memory(all, idle)]),
    );
    summaries
}

fn row<'a>(
    all: &[Shown<'a>],
    label: &str,
    cell: impl Fn(&Shown<'a>) -> Option<String>,
) -> Vec<String> {
    let cells = all.iter().map(|shown| cell(shown).unwrap_or_else(|| "-".to_owned()));
    [label.to_owned()].into_iter().chain(cells).collect()
}

fn heading(all: &[Shown]) -> Vec<String> {
    row(all, "", |shown| Some(shown.kind.title().to_owned()))
}

fn instructions<'a>(all: &[Shown<'a>]) -> Summary {
    let spawn = |title: &str, thread: fn(&Shown<'a>) -> Option<&'a ThreadReport>| {
        let count = |label, lane, count| row(all, label, |it| total(thread(it)?, lane, count));
        [
            vec![title.to_owned()],
            count("by the creator", Some(Lane::Creator), |it| it.instructions),
            count("by the child", Some(Lane::Child), |it| it.instructions),
            count("once: lazy binding", None, |it| it.lazy_binding),
            count("once: malloc's set-up", None, |it| it.malloc_set_up),
            count("the program's own", None, |it| it.program),
        ]
    };
    let mut rows = vec![heading(all)];
    rows.extend(spawn("first spawn and join", |it| Some(it.first)));
    rows.extend(spawn("warm spawn and join", |it| it.warm));
    let threads = all.iter().flat_map(|it| [Some(it.first), it.warm]).flatten();
    let mut functions = threads.flat_map(|it| insides(it, None)).flat_map(|it| &it.functions);
    let mut method =
        "Counted one by one, in a run in which each thread goes on until it would sleep."
            .to_owned();
    if functions.any(|it| it.aside == Some(Aside::Cut)) {
        method += " Where a tree says `and more`, the thread ran too long to be followed, and its count is too low.";
    }
    Summary {
        title: ("Instructions", "outside the kernel"),
        table: Table { rows, words: &[0] },
        method,
    }
}

fn sharing(idle: &Idle) -> Summary {
    let word = |is_shared| match is_shared {
        Some(true) => "the same",
        Some(false) => "its own",
        None => UNKNOWN,
    };
    let mut rows =
        vec![["flag", "structure", "which has", "creator", "a process"].map(Into::into).into()];
    rows.extend(idle.sharing.iter().map(|it| {
        let answers = [word(it.with_creator), word(it.with_parent_process)];
        [&*it.flag, &it.structure, &it.about].into_iter().chain(answers).map(printable).collect()
    }));
    let method = "The kernel was asked by kcmp, and for the last by /proc, of a live thread beside its \
        creator and beside another process.";
    Summary {
        title: ("Shared", "what the five flags do"),
        table: Table { rows, words: &[0, 1, 2, 3, 4] },
        method: method.into(),
    }
}

fn start(all: &[Shown], any: &Idle) -> Summary {
    let elsewhere = |it: &Shown| idle(it).map(|it| format!("{} of {}", it.elsewhere, it.threads));
    let mut rows = vec![heading(all), row(all, "began on another CPU", elsewhere)];
    let mut method = "As its function begins, each thread reads its CPU and the clock.".to_owned();
    if any.start_ns.is_some() {
        rows.push(row(all, "since the request", |it| idle(it)?.start_ns.map(nanos)));
        method += " Times are medians, and this is with no tracer and no events.";
    }
    if any.wait_ns.is_some() {
        rows.push(row(all, "since it was queued", |it| idle(it)?.wait_ns.map(nanos)));
        method += " The last row is from a second run, with events on the creator alone.";
    }
    Summary {
        title: ("Started", "where and when a child begins"),
        table: Table { rows, words: &[0] },
        method,
    }
}

fn memory(all: &[Shown], any: &Idle) -> Summary {
    const MOST: usize = 24;
    let mut names: Vec<&str> = Vec::new();
    for cost in all.iter().filter_map(idle).flat_map(|idle| &idle.memory) {
        if names.len() < MOST && !names.contains(&&*cost.what) {
            names.push(&cost.what);
        }
    }
    let sum = |shown: &Shown, name: Option<&str>| {
        let costs = idle(shown)?.memory.iter().filter(|it| name.is_none_or(|name| it.what == name));
        costs.map(|it| it.bytes).reduce(u64::saturating_add).map(rough_size)
    };
    let mut rows = vec![heading(all)];
    rows.extend(names.iter().map(|&name| row(all, &printable(name), |it| sum(it, Some(name)))));
    rows.push(row(all, "in all", |shown| {
        let is_whole = idle(shown)?.memory.iter().any(|it| it.from_events);
        Some(format!("{}{}", if is_whole { "" } else { "over " }, sum(shown, None)?))
    }));
    let borrowed = all.iter().find_map(|it| it.first.inside.as_ref()?.kernel_from.as_deref());
    let source = borrowed.map_or("the kernel's events".to_owned(), |name| {
        format!("the recording `{}`", printable(name))
    });
    let rest =
        if names.len() > 2 { format!(", and the rest from {source}") } else { String::new() };
    let method = format!(
        "The mean of {} sleeping threads. The first two rows are from /proc{rest}. The rest of a stack is only addresses.",
        any.threads
    );
    Summary {
        title: ("Idle", "what one thread costs in memory"),
        table: Table { rows, words: &[0] },
        method,
    }
}
