//! Follows a path through imports and re-exports to where it is defined.

use std::iter;

use crate::source::{Binding, ModuleId, Source};

/// What a path names. One name can be both a module and a function, or differ by `cfg`.
#[derive(Clone, PartialEq)]
pub enum Target {
    Module(ModuleId),
    Item { module: ModuleId, name: String },
}

/// What `path` names, when written in `module`. Nothing, for another crate's item or a variable.
pub fn resolve(source: &Source, module: ModuleId, path: &[String]) -> Vec<Target> {
    Resolver { source, open: Vec::new() }.path(module, path)
}

/// `module`, its parent, and so on up to the crate's root.
pub fn ancestors(source: &Source, module: ModuleId) -> impl Iterator<Item = ModuleId> {
    iter::successors(Some(module), |&module| source.modules[module].parent)
}

struct Resolver<'a> {
    source: &'a Source,
    /// The imports being followed. In `use attach::attach`, the first word is not the import itself.
    open: Vec<(ModuleId, &'a [String])>,
}

impl<'a> Resolver<'a> {
    fn path(&mut self, module: ModuleId, path: &[String]) -> Vec<Target> {
        let mut found = self.name(module, &path[0]);
        for name in &path[1..] {
            let modules: Vec<_> = found.iter().filter_map(Target::module).collect();
            // What follows a type is a variant or a method, and counts as the type.
            if modules.is_empty() {
                break;
            }
            found = modules.into_iter().flat_map(|module| self.member(module, name)).collect();
        }
        found
    }

    /// Like `name`, for one that must be there: if we cannot see it, a macro defines it.
    fn member(&mut self, module: ModuleId, name: &str) -> Vec<Target> {
        let found = self.name(module, name);
        if found.is_empty() && !self.binds(module, name) {
            return vec![Target::Item { module, name: name.to_owned() }];
        }
        found
    }

    /// Whether `module` has `name` at all, if only as an import from another crate.
    fn binds(&mut self, module: ModuleId, name: &str) -> bool {
        self.source.modules[module].names.contains_key(name)
            || self.each_glob(module, |this, from| vec![this.binds(from, name)]).contains(&true)
    }

    fn name(&mut self, module: ModuleId, name: &str) -> Vec<Target> {
        let source = self.source;
        let relative = match name {
            "crate" => ancestors(source, module).last(),
            "super" => source.modules[module].parent,
            "self" => Some(module),
            _ => None,
        };
        if let Some(module) = relative {
            return vec![Target::Module(module)];
        }

        let bindings = source.modules[module].names.get(name).map_or(&[][..], Vec::as_slice);
        let mut found = Vec::new();
        for binding in bindings {
            match binding {
                Binding::Item => found.push(Target::Item { module, name: name.to_owned() }),
                Binding::Child(child) => found.push(Target::Module(*child)),
                Binding::Import(path) => {
                    found.extend(self.following(module, path, |this| this.path(module, path)));
                }
            }
        }
        // A module hides only modules: `mod spawn` leaves a function `spawn` from a glob in sight.
        if bindings.iter().all(|binding| matches!(binding, Binding::Child(_))) {
            let globbed = self.each_glob(module, |this, from| this.name(from, name));
            let visible = |target: &Target| bindings.is_empty() || target.module().is_none();
            found.extend(globbed.into_iter().filter(visible));
        }
        found
    }

    /// Asks each module that `module` imports everything from.
    fn each_glob<T>(
        &mut self,
        module: ModuleId,
        ask: impl Fn(&mut Self, ModuleId) -> Vec<T>,
    ) -> Vec<T> {
        let mut answers = Vec::new();
        for glob in &self.source.modules[module].globs {
            answers.extend(self.following(module, glob, |this| {
                let targets = this.path(module, glob);
                targets.iter().filter_map(Target::module).flat_map(|from| ask(this, from)).collect()
            }));
        }
        answers
    }

    /// Runs `follow`, unless this import has led back to itself.
    fn following<T>(
        &mut self,
        module: ModuleId,
        import: &'a [String],
        follow: impl FnOnce(&mut Self) -> Vec<T>,
    ) -> Vec<T> {
        if self.open.contains(&(module, import)) {
            return Vec::new();
        }
        self.open.push((module, import));
        let found = follow(self);
        self.open.pop();
        found
    }
}

impl Target {
    fn module(&self) -> Option<ModuleId> {
        match self {
            Self::Module(module) => Some(*module),
            Self::Item { .. } => None,
        }
    }
}
