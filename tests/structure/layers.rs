//! Finds a layer of the library that uses one above it.

use std::collections::BTreeSet;
use std::path::Path;

use crate::resolve::{Target, ancestors, resolve};
use crate::source::{ModuleId, Source};

/// The modules of `lib.rs`, lowest first. Each uses only those before it.
const LAYERS: &[&str] =
    &["raw", "inspect", "process", "host", "overflow", "native", "runtime", "thread", "standin"];

/// Describes each use of a higher layer, and each module of `lib.rs` that is not in [`LAYERS`].
pub fn faults(source: &Source) -> Vec<String> {
    let is_library = |id: ModuleId| source.modules[id].file == Path::new("lib.rs");
    let library = (0..source.modules.len()).find(|&id| is_library(id)).expect("no lib.rs");
    let mut faults = BTreeSet::new();
    for (id, user) in source.modules.iter().enumerate() {
        let Some(own) = layer(source, library, id) else { continue };
        let Some(own_rank) = rank(own) else {
            faults.insert(format!("`{own}` is not in the table of layers"));
            continue;
        };
        // Each start of a path counts, so that a higher layer's re-export is no way round.
        let starts = user.mentions.iter().flat_map(|path| (1..=path.len()).map(|n| &path[..n]));
        for target in starts.flat_map(|path| resolve(source, id, path)) {
            let (module, name) = match &target {
                Target::Module(module) if *module == library => continue,
                Target::Module(module) => (*module, &source.modules[*module].name),
                Target::Item { module, name } => (*module, name),
            };
            // `lib.rs` gathers all the layers, so what it defines is above them.
            let used = layer(source, library, module).unwrap_or("lib.rs");
            if module == library || rank(used) > Some(own_rank) {
                let file = user.file.display();
                faults.insert(format!("{file} uses `{name}`, but {used} is above {own}"));
            }
        }
    }
    faults.into_iter().collect()
}

/// The child of `library` that `module` is in.
fn layer(source: &Source, library: ModuleId, module: ModuleId) -> Option<&str> {
    let mut lineage = ancestors(source, module).map(|id| &source.modules[id]);
    lineage.find(|module| module.parent == Some(library)).map(|module| module.name.as_str())
}

fn rank(layer: &str) -> Option<usize> {
    LAYERS.iter().position(|&name| name == layer)
}
