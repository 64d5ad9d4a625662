//! What is said of a group of threads.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::frames::{self, file_name};
use super::table::UNKNOWN;
use crate::event::Bound;
use crate::model::Fate;
use crate::report::code::is_dependency;
use crate::report::names::{pattern, shape};
use crate::report::{Group, StackAdvice, ThreadReport, Trend, peak_alive};
use crate::terminal::printable;
use crate::units::rough_size;

pub const HEADING: [&str; 5] = ["threads", "peak alive", "leaked", "still alive", "deepest stack"];

/// The name of the program, if all of `groups` are one program's.
pub fn only_program(groups: &[Group]) -> Option<String> {
    let program = groups.first()?.threads[0].program.as_ref()?;
    let is_only = groups.iter().all(|group| group.threads[0].program.as_ref() == Some(program));
    is_only.then(|| printable(file_name(program)))
}

/// The cells under [`HEADING`], for these groups together.
pub fn figures(groups: &[Group]) -> [String; 5] {
    let threads: Vec<_> = groups.iter().flat_map(|group| &group.threads).copied().collect();
    let among = |test: fn(&ThreadReport) -> bool| threads.iter().filter(|it| test(it)).count();
    let leaked = among(|it| it.fate == Some(Fate::Leaked));
    let leaked = match (among(|it| it.unjoined), among(|it| it.fate.is_some() || it.released)) {
        (0, 0) => UNKNOWN.to_owned(),
        (0, _) => leaked.to_string(),
        (unjoined, _) => format!("up to {}", leaked + unjoined),
    };
    let trend = match groups {
        [Group { trend: Some(Trend::Growing), .. }] => ", growing",
        [Group { trend: Some(Trend::Level), alive: 2.., .. }] => ", level",
        _ => "",
    };
    let alive = format!("{}{trend}", among(ThreadReport::is_alive));
    [threads.len().to_string(), peak_alive(&threads).to_string(), leaked, alive, deepest(&threads)]
}

/// If any thread may have gone deeper than was seen, so may the group.
fn deepest(threads: &[&ThreadReport]) -> String {
    let depth = |it: &&&ThreadReport| (it.stack_used, it.stack_used_bound.is_none());
    let Some(deepest) = threads.iter().max_by_key(depth) else { return String::new() };
    let is_open = threads.iter().any(|it| it.stack_used_bound == Some(Bound::AtLeast));
    let is_exact = deepest.stack_used.is_some() && deepest.stack_used_bound.is_none();
    let bound = if is_open && is_exact { Some(Bound::AtLeast) } else { None };
    format!("{}{}", Bound::prefix(bound), stack_use(deepest))
}

/// `server: worker (pool.c:12), named "io-*"`.
pub fn title(group: &Group, with_program: bool) -> String {
    let first = group.threads[0];
    let program = first.program.as_deref().filter(|_| with_program).map(file_name);
    let program = program.map(|program| format!("{}: ", printable(program))).unwrap_or_default();
    let names = names(&group.threads).map(|names| format!(", named {names}")).unwrap_or_default();
    format!("{program}{}{names}", frames::start_routine(first))
}

/// `"io-*"`, or `"io-*", "audit", 6 more`: the commonest first.
pub fn names(threads: &[&ThreadReport]) -> Option<String> {
    const MOST: usize = 2;
    let mut shapes = BTreeMap::<_, Vec<_>>::new();
    for name in threads.iter().filter_map(|thread| thread.given_name()) {
        shapes.entry(shape(name)).or_default().push(name);
    }
    let mut alike: Vec<_> = shapes.into_values().collect();
    alike.sort_by_key(|names| Reverse(names.len()));
    let more = alike.iter().skip(MOST).map(Vec::len).sum::<usize>();
    let patterns = alike.into_iter().take(MOST).filter_map(|names| pattern(names.into_iter()));
    let mut shown: Vec<_> = patterns.map(|it| format!("\"{}\"", printable(&it))).collect();
    shown.extend((more > 0).then(|| format!("{more} more")));
    (!shown.is_empty()).then(|| shown.join(", "))
}

/// Where it was made: its first few frames, and any further out that set it apart.
pub fn place(group: &Group) -> String {
    let (first, own) = (group.threads[0], &group.created_at);
    if first.creator.is_none() {
        return "before the trace".to_owned();
    }
    let usual = frames::place(&first.created_at);
    if own.is_empty() {
        return format!("at {}", frames::chain(&usual));
    }
    let written = (0..own.len()).filter(|&index| !is_dependency(own[index]));
    let mut shown = group.forks.clone();
    shown.extend(written.take(usual.len()).chain([0]));
    let mut words = Vec::new();
    for &index in shown.range(..own.len()) {
        words.extend((index > 0 && !shown.contains(&(index - 1))).then(|| "…".to_owned()));
        words.push(frames::short(own[index]));
    }
    format!("at {}", words.join(" < "))
}

/// `a 64 KiB stack would save 238 MiB of address space`.
pub fn advice(&StackAdvice { size, saves, is_uncertain, is_probing }: &StackAdvice) -> String {
    let [size, saves] = [size, saves].map(rough_size);
    let caveat = match (is_probing, is_uncertain) {
        (true, _) => "; the depth is only HotSpot's probing",
        (_, true) => ", if no thread went deeper unseen",
        _ => "",
    };
    format!("a {size} stack would save {saves} of address space{caveat}")
}

/// `3.0 MiB`, or `at least 3.0 MiB`.
pub fn stack_used(thread: &ThreadReport) -> Option<String> {
    Some(format!("{}{}", Bound::prefix(thread.stack_used_bound), rough_size(thread.stack_used?)))
}

/// `3.0 MiB of 8.0 MiB`.
pub fn stack_use(thread: &ThreadReport) -> String {
    match (stack_used(thread), thread.stack_size.map(rough_size)) {
        (Some(used), Some(size)) => format!("{used} of {size}"),
        _ => UNKNOWN.to_owned(),
    }
}
