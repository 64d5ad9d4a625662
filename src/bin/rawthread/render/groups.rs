//! Threads that one program made at one place, to run one function.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::frames::{self, file_name};
use super::table::UNKNOWN;
use crate::event::Bound;
use crate::model::Fate;
use crate::report::{Frame, Thread};
use crate::terminal::printable;
use crate::units::rough_size;

pub const HEADING: [&str; 4] = ["threads", "peak alive", "leaked", "deepest stack"];

pub struct Group<'a> {
    /// Never empty.
    pub threads: Vec<&'a Thread>,
    /// Where they were made, as text.
    pub place: String,
}

/// Those with leaks first, then the largest; then in the order of their first threads.
pub fn groups(threads: &[Thread]) -> Vec<Group<'_>> {
    let (mut groups, mut indices) = (Vec::<Group>::new(), HashMap::new());
    let mut places = HashMap::new();
    for thread in threads {
        // Frames that differ only in their addresses, as in an unrolled loop, are one place.
        let place = places.entry(Arc::as_ptr(&thread.created_at)).or_insert_with(|| {
            let place = frames::place(&thread.created_at);
            let key = |frame: &&Frame| frames::long(frame);
            (place.iter().map(key).collect::<Arc<[_]>>(), format!("at {}", frames::chain(&place)))
        });
        let is_old = thread.creator.is_none();
        let key = (&thread.program, &thread.start_frame, is_old, place.0.clone());
        let index = *indices.entry(key).or_insert_with(|| {
            let place = if is_old { "before the trace".to_owned() } else { place.1.clone() };
            groups.push(Group { threads: Vec::new(), place });
            groups.len() - 1
        });
        groups[index].threads.push(thread);
    }
    groups.sort_by_cached_key(|group| Reverse((group.leaked(), group.threads.len())));
    groups
}

/// The name of the program, if all of `groups` are one program's.
pub fn only_program(groups: &[Group]) -> Option<String> {
    let program = groups.first()?.threads[0].program.as_ref()?;
    let is_only = groups.iter().all(|group| group.threads[0].program.as_ref() == Some(program));
    is_only.then(|| printable(file_name(program)))
}

impl<'a> Group<'a> {
    /// The threads of several groups, as one.
    pub fn of_all(groups: &[Group<'a>]) -> Self {
        let threads = groups.iter().flat_map(|group| &group.threads).copied().collect();
        Self { threads, place: String::new() }
    }

    /// The cells under [`HEADING`].
    pub fn figures(&self) -> [String; 4] {
        let is_known = self.threads.iter().any(|thread| thread.fate.is_some());
        let unjoined = self.threads.iter().filter(|thread| thread.unjoined).count();
        let leaked = if unjoined > 0 {
            format!("up to {}", self.leaked() + unjoined)
        } else if is_known {
            self.leaked().to_string()
        } else {
            UNKNOWN.to_owned()
        };
        [self.threads.len().to_string(), self.peak().to_string(), leaked, self.deepest()]
    }

    /// If any thread may have gone deeper than was seen, so may the group.
    fn deepest(&self) -> String {
        let depth = |it: &&&Thread| (it.stack_used, it.stack_used_bound.is_none());
        let Some(deepest) = self.threads.iter().max_by_key(depth) else { return String::new() };
        let is_open = self.threads.iter().any(|it| it.stack_used_bound == Some(Bound::AtLeast));
        let is_exact = deepest.stack_used.is_some() && deepest.stack_used_bound.is_none();
        let bound = if is_open && is_exact { Some(Bound::AtLeast) } else { None };
        format!("{}{}", Bound::prefix(bound), stack_use(deepest))
    }

    /// `server: worker (pool.c:12), named "io-0", "io-1" and 6 more`.
    pub fn title(&self, with_program: bool) -> String {
        let first = self.threads[0];
        let program = first.program.as_deref().map(file_name);
        // A thread that is given no name has its program's, as much of it as fits.
        let is_given = |name: &&str| {
            !program.is_some_and(|it| it == *name || name.len() == 15 && it.starts_with(*name))
        };
        let names = self.threads.iter().filter_map(|thread| thread.name.as_deref());
        let names: BTreeSet<_> = names.filter(is_given).collect();
        let mut shown: Vec<_> =
            names.iter().take(2).map(|it| format!("\"{}\"", printable(it))).collect();
        shown.extend((names.len() > 2).then(|| format!("{} more", names.len() - 2)));
        format!(
            "{}{}{}{}",
            program
                .filter(|_| with_program)
                .map(|program| format!("{}: ", printable(program)))
                .unwrap_or_default(),
            frames::start_routine(first),
            if shown.is_empty() { "" } else { ", named " },
            shown.join(", ")
        )
    }

    pub fn leaked(&self) -> usize {
        self.threads.iter().filter(|thread| thread.fate == Some(Fate::Leaked)).count()
    }

    /// The most that were alive at once.
    fn peak(&self) -> isize {
        let changes =
            |thread: &&Thread| [(thread.began(), 1), (thread.ended().unwrap_or(u64::MAX), -1)];
        let mut changes: Vec<_> =
            self.threads.iter().filter(|it| !it.was_gone()).flat_map(changes).collect();
        changes.sort_unstable_by_key(|&(at, change)| (at, -change));
        let alive = changes.into_iter().scan(0, |alive, (_, change)| {
            *alive += change;
            Some(*alive)
        });
        alive.max().unwrap_or(0)
    }
}

/// `3.0 MiB`, or `at least 3.0 MiB`.
pub fn stack_used(thread: &Thread) -> Option<String> {
    Some(format!("{}{}", Bound::prefix(thread.stack_used_bound), rough_size(thread.stack_used?)))
}

/// `3.0 MiB of 8.0 MiB`.
pub fn stack_use(thread: &Thread) -> String {
    match (stack_used(thread), thread.stack_size.map(rough_size)) {
        (Some(used), Some(size)) => format!("{used} of {size}"),
        _ => UNKNOWN.to_owned(),
    }
}
