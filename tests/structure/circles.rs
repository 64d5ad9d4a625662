//! Finds files that use each other, directly or through others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use crate::resolve::{Target, resolve};
use crate::source::Source;

/// For each file, the other files that it uses, and which of their items.
type Uses<'a> = BTreeMap<&'a Path, BTreeMap<&'a Path, BTreeSet<String>>>;

/// Describes circles, a line for each edge, until every file that is on one has been shown.
pub fn faults(source: &Source) -> Vec<String> {
    let uses = uses(source);
    let mut circles: Vec<_> = uses.keys().filter_map(|file| shortest_circle(&uses, file)).collect();
    circles.sort_by_key(Vec::len);
    let mut shown = BTreeSet::new();
    circles.retain(|circle| circle.iter().filter(|file| shown.insert(**file)).count() > 0);

    let edge = |pair: &[&Path]| {
        let items = Vec::from_iter(uses[pair[0]][pair[1]].iter().cloned()).join(", ");
        format!("{} uses {}: {items}\n", pair[0].display(), pair[1].display())
    };
    circles.iter().map(|circle| circle.windows(2).map(edge).collect()).collect()
}

fn uses(source: &Source) -> Uses<'_> {
    let mut uses = Uses::new();
    for (id, user) in source.modules.iter().enumerate() {
        for target in user.mentions.iter().flat_map(|path| resolve(source, id, path)) {
            if let Target::Item { module, name } = target
                && let used = &source.modules[module].file
                && *used != user.file
            {
                uses.entry(&user.file).or_default().entry(used).or_default().insert(name);
            }
        }
    }
    uses
}

/// The files from `start` round to `start` again.
fn shortest_circle<'a>(uses: &Uses<'a>, start: &'a Path) -> Option<Vec<&'a Path>> {
    let mut seen = BTreeSet::new();
    let mut routes = VecDeque::from([vec![start]]);
    while let Some(route) = routes.pop_front() {
        for &next in uses.get(route.last()?).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&route[..], &[next]].concat();
            if next == start {
                return Some(longer);
            } else if seen.insert(next) {
                routes.push_back(longer);
            }
        }
    }
    None
}
