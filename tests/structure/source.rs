//! Reads a source folder into modules: the names that each one has, and the paths that it mentions.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ForeignItem, Item, ItemMod, ItemUse, Lit, Meta, UseTree};
use walkdir::WalkDir;

/// An index into [`Source::modules`].
pub type ModuleId = usize;

/// A path as written, such as `["crate", "raw", "Stack"]`.
pub type Segments = Vec<String>;

/// How a module comes to have a name.
pub enum Binding {
    Item,
    Child(ModuleId),
    Import(Segments),
}

#[derive(Default)]
pub struct Module {
    pub name: String,
    pub parent: Option<ModuleId>,
    /// Relative to the source folder.
    pub file: PathBuf,
    pub names: HashMap<String, Vec<Binding>>,
    pub globs: Vec<Segments>,
    pub mentions: Vec<Segments>,
}

/// Every crate in a folder.
pub struct Source {
    pub modules: Vec<Module>,
    folder: PathBuf,
    /// Files that have been read, and the files and folders of test modules.
    taken: Vec<PathBuf>,
}

impl Source {
    /// Any file that no `mod` leads to is read as the root of a crate, so none goes unchecked.
    pub fn read(folder: &Path) -> Self {
        let folder = folder.canonicalize().unwrap();
        let entries = WalkDir::new(&folder).sort_by_file_name().into_iter();
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().into_path()).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "rs"));
        let leads = |file: &Path| ["lib.rs", "main.rs", "mod.rs"].iter().any(|n| file.ends_with(n));
        files.sort_by_key(|file| (file.components().count(), !leads(file)));

        let mut source = Self { modules: Vec::new(), folder, taken: Vec::new() };
        for file in files {
            if !source.taken.iter().any(|taken| file.starts_with(taken)) {
                source.read_file(String::new(), None, &file, file.parent().unwrap());
            }
        }
        source
    }

    /// `children` is the folder that holds the files of the module's own modules.
    fn read_file(
        &mut self,
        name: String,
        parent: Option<ModuleId>,
        file: &Path,
        children: &Path,
    ) -> ModuleId {
        let file = file.canonicalize().unwrap_or_else(|error| panic!("{file:?}: {error}"));
        let syntax = syn::parse_file(&fs::read_to_string(&file).unwrap())
            .unwrap_or_else(|error| panic!("{file:?}: {error}"));
        self.taken.push(file.clone());
        let file = file.strip_prefix(&self.folder).unwrap_or(&file).to_owned();
        self.add(Module { name, parent, file, ..Module::default() }, &syntax.items, children)
    }

    fn add(&mut self, module: Module, items: &[Item], children: &Path) -> ModuleId {
        let id = self.modules.len();
        self.modules.push(module);
        for item in items {
            if let Item::Mod(child) = item {
                self.add_child(id, child, children);
            } else {
                for name in defined_names(item) {
                    self.modules[id].bind(name, Binding::Item);
                }
                self.modules[id].visit_item(item);
            }
        }
        id
    }

    fn add_child(&mut self, parent: ModuleId, child: &ItemMod, folder: &Path) {
        let name = child.ident.to_string();
        let (flat, children) = (folder.join(format!("{name}.rs")), folder.join(&name));
        if child.attrs.iter().any(is_cfg_test) {
            return self.taken.extend([flat, children]);
        }
        let parent_file = self.modules[parent].file.clone();
        let id = if let Some((_, items)) = &child.content {
            let (name, parent) = (name.clone(), Some(parent));
            self.add(
                Module { name, parent, file: parent_file, ..Module::default() },
                items,
                &children,
            )
        } else if let Some(path) = child.attrs.iter().find_map(path_attribute) {
            let file = self.folder.join(parent_file).with_file_name(path);
            self.read_file(name.clone(), Some(parent), &file, file.parent().unwrap())
        } else {
            let file = if flat.exists() { flat } else { children.join("mod.rs") };
            self.read_file(name.clone(), Some(parent), &file, &children)
        };
        self.modules[parent].bind(name, Binding::Child(id));
    }
}

impl Module {
    fn bind(&mut self, name: String, binding: Binding) {
        self.names.entry(name).or_default().push(binding);
    }

    fn import(&mut self, mut path: Segments, tree: &UseTree) {
        let (last, rename) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(path.clone(), tree));
            }
            UseTree::Glob(_) => {
                self.mentions.push(path.clone());
                return self.globs.push(path);
            }
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if last != "self" || path.is_empty() {
            path.push(last.to_string());
        }
        let name = rename.unwrap_or_else(|| path.last().unwrap().clone());
        self.mentions.push(path.clone());
        self.bind(name, Binding::Import(path));
    }
}

impl Visit<'_> for Module {
    /// A `use` inside a function counts as if it stood at the top of the module.
    fn visit_item_use(&mut self, item: &ItemUse) {
        if item.leading_colon.is_none() {
            self.import(Vec::new(), &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.mentions.push(path.segments.iter().map(|step| step.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// `pub(in crate::thread)` uses nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    /// The inside of a macro or an attribute, which has no known grammar.
    fn visit_token_stream(&mut self, stream: &TokenStream) {
        let tokens: Vec<_> = stream.clone().into_iter().collect();
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            rest = after;
            match first {
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Ident(word) if word == "use" => {
                    let tree = rest.iter().take_while(|token| !is_punct(token, ';')).cloned();
                    if let Ok(tree) = syn::parse2(tree.filter(|t| !is_punct(t, '$')).collect()) {
                        self.import(Vec::new(), &tree);
                    }
                }
                TokenTree::Ident(word) => {
                    let mut path = vec![word.to_string()];
                    while let [one, two, TokenTree::Ident(next), after @ ..] = rest
                        && is_punct(one, ':')
                        && is_punct(two, ':')
                    {
                        path.push(next.to_string());
                        rest = after;
                    }
                    self.mentions.push(path);
                }
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
    }
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

fn defined_names(item: &Item) -> Vec<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        Item::Macro(syn::ItemMacro { ident: Some(name), .. }) => name,
        Item::Macro(call) => return names_in_macro(&call.mac.tokens),
        Item::ForeignMod(block) => return block.items.iter().filter_map(foreign_name).collect(),
        _ => return Vec::new(),
    };
    vec![name.to_string()]
}

fn foreign_name(item: &ForeignItem) -> Option<String> {
    match item {
        ForeignItem::Fn(item) => Some(item.sig.ident.to_string()),
        ForeignItem::Static(item) => Some(item.ident.to_string()),
        _ => None,
    }
}

/// What `bitflags!`, `thread_local!` and their like are asked to define.
fn names_in_macro(tokens: &TokenStream) -> Vec<String> {
    let words: Vec<_> = tokens.clone().into_iter().map(|token| token.to_string()).collect();
    let defines = |word: &str| ["const", "enum", "fn", "static", "struct"].contains(&word);
    words.windows(2).filter(|pair| defines(&pair[0])).map(|pair| pair[1].clone()).collect()
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    let Meta::List(list) = &attribute.meta else { return false };
    let condition = list.tokens.to_string().replace(' ', "");
    list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all(test,"))
}

fn path_attribute(attribute: &Attribute) -> Option<String> {
    let pair =
        attribute.meta.require_name_value().ok().filter(|pair| pair.path.is_ident("path"))?;
    let Expr::Lit(syn::ExprLit { lit: Lit::Str(path), .. }) = &pair.value else { return None };
    Some(path.value())
}
