//! Finds a layer, of the library or the command, that uses one which it must not.

use std::collections::BTreeSet;
use std::path::Path;

use crate::resolve::{Target, ancestors, resolve};
use crate::source::{ModuleId, Source};

/// The modules of one crate.
pub struct Layers {
    root: &'static str,
    /// Lowest first. Each uses only those before it.
    order: &'static [&'static str],
    /// Layers, each with those before it that it must not use either.
    apart: &'static [(&'static str, &'static [&'static str])],
}

pub const LIBRARY: Layers = Layers {
    root: "lib.rs",
    order: &[
        "raw", "inspect", "process", "host", "overflow", "native", "runtime", "thread", "standin",
    ],
    apart: &[],
};

/// What reads a process, and what makes sense of it, meet only in facts. So a model or a report needs
/// no process.
pub const COMMAND: Layers = Layers {
    root: "bin/rawthread/main.rs",
    order: &[
        "units", "terminal", "event", "machine", "model", "report", "target", "capture", "render",
        "commands",
    ],
    apart: &[("target", &["model", "report"]), ("render", &["target", "capture"])],
};

/// Describes each use of a forbidden layer, and each module of the root that is not in `layers`.
pub fn faults(source: &Source, layers: &Layers) -> Vec<String> {
    let rank = |layer| layers.order.iter().position(|&name| name == layer);
    let is_apart = |own, used| layers.apart.iter().any(|it| it.0 == own && it.1.contains(&used));
    let is_root = |id: ModuleId| source.modules[id].file == Path::new(layers.root);
    let root = (0..source.modules.len()).find(|&id| is_root(id)).expect(layers.root);
    let mut faults = BTreeSet::new();
    for (id, user) in source.modules.iter().enumerate() {
        let Some(own) = layer(source, root, id) else { continue };
        let Some(own_rank) = rank(own) else {
            faults.insert(format!("`{own}` is not in the table of layers"));
            continue;
        };
        // Each start of a path counts, so that a higher layer's re-export is no way round.
        let starts = user.mentions.iter().flat_map(|path| (1..=path.len()).map(|n| &path[..n]));
        for target in starts.flat_map(|path| resolve(source, id, path)) {
            let (module, name) = match &target {
                Target::Module(module) if *module == root => continue,
                Target::Module(module) => (*module, &source.modules[*module].name),
                Target::Item { module, name } => (*module, name),
            };
            // The root gathers all the layers, so what it defines is above them.
            let used = layer(source, root, module).unwrap_or(layers.root);
            let file = user.file.display();
            if module == root || rank(used) > Some(own_rank) {
                faults.insert(format!("{file} uses `{name}`, but {used} is above {own}"));
            } else if is_apart(own, used) {
                faults.insert(format!("{file} uses `{name}`, but {own} must not know of {used}"));
            }
        }
    }
    faults.into_iter().collect()
}

/// The child of `root` that `module` is in.
fn layer(source: &Source, root: ModuleId, module: ModuleId) -> Option<&str> {
    let mut lineage = ancestors(source, module).map(|id| &source.modules[id]);
    lineage.find(|module| module.parent == Some(root)).map(|module| module.name.as_str())
}
