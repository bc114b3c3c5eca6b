//! Builds the import graph of a crate's source files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Item, ItemMod, UseTree};

/// The segments of a path. One that is inside the crate starts with `crate`.
type Segments = Vec<String>;

/// A source file, without its `#[cfg(test)]` modules.
#[derive(Default)]
struct Module {
    file: PathBuf,
    /// The path that each `use` item binds to a name.
    bindings: BTreeMap<String, Segments>,
    /// Every path in the file, as it is written.
    paths: Vec<Segments>,
}

/// What one file depends on.
#[derive(Default)]
pub struct Imports {
    /// The files that define the names it uses. Re-exports are followed.
    pub files: BTreeSet<PathBuf>,
    /// Every other path, such as `std::fs::read`, and every method, such as `.elapsed`.
    pub external_paths: BTreeSet<String>,
}

/// Returns the imports of each file of the crate whose root module is `root`.
pub fn read_imports(root: &Path) -> BTreeMap<PathBuf, Imports> {
    let mut modules = BTreeMap::new();
    load_module(root, vec!["crate".into()], &mut modules);

    let mut graph = BTreeMap::<PathBuf, Imports>::new();
    for (name, module) in &modules {
        let imports = graph.entry(module.file.clone()).or_default();
        for path in &module.paths {
            match resolve_path(&modules, name, path) {
                Ok(file) if file == module.file => {}
                Ok(file) => {
                    imports.files.insert(file);
                }
                Err(segments) => {
                    imports.external_paths.insert(segments.join("::"));
                }
            }
        }
    }
    graph
}

fn load_module(file: &Path, name: Segments, modules: &mut BTreeMap<Segments, Module>) {
    let syntax = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap();
    let mut module = Module {
        file: file.into(),
        ..Module::default()
    };
    module.visit_file(&syntax);
    modules.insert(name.clone(), module);

    let directory = match file.file_stem().unwrap().to_str().unwrap() {
        "lib" | "main" | "mod" => file.parent().unwrap().to_owned(),
        _ => file.with_extension(""),
    };
    for item in &syntax.items {
        if let Item::Mod(child) = item
            && child.content.is_none()
            && !is_test_only(child)
        {
            let child = child.ident.to_string();
            let candidates = [format!("{child}.rs"), format!("{child}/mod.rs")];
            let mut files = candidates.iter().map(|name| directory.join(name));
            let child_file = files.find(|file| file.exists()).unwrap();
            load_module(&child_file, [&name[..], &[child]].concat(), modules);
        }
    }
}

/// Returns the file that defines `path` as seen from the module `scope`, or else the external path.
fn resolve_path(
    modules: &BTreeMap<Segments, Module>,
    scope: &[String],
    path: &[String],
) -> Result<PathBuf, Segments> {
    let mut current = scope.to_vec();
    for (index, segment) in path.iter().enumerate() {
        let child = [&current[..], std::slice::from_ref(segment)].concat();
        match segment.as_str() {
            "crate" => current.truncate(1),
            "super" if current.len() > 1 => drop(current.pop()),
            // At the root, `super` can only come from an inline module.
            "self" | "super" => {}
            _ if modules.contains_key(&child) => current = child,
            _ => match modules[&current].bindings.get(segment) {
                // `use serde_json::json` and `use memchr::memchr` bind a name to a longer path.
                Some(target) if target[0] != *segment => {
                    let path = [target, &path[index + 1..]].concat();
                    return resolve_path(modules, &current, &path);
                }
                _ if index == 0 => return Err(path.to_vec()),
                _ => break,
            },
        }
    }
    Ok(modules[&current].file.clone())
}

fn is_test_only(module: &ItemMod) -> bool {
    module.attrs.iter().any(|attribute| {
        let condition = attribute.meta.require_list();
        attribute.path().is_ident("cfg")
            && condition.is_ok_and(|list| list.tokens.to_string() == "test")
    })
}

impl Module {
    fn add_use_tree(&mut self, tree: &UseTree, prefix: &[String]) {
        let extend = |ident: &syn::Ident| match ident.to_string() {
            name if name == "self" && !prefix.is_empty() => prefix.to_vec(),
            name => [prefix, &[name]].concat(),
        };
        let (alias, path) = match tree {
            UseTree::Path(path) => return self.add_use_tree(&path.tree, &extend(&path.ident)),
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.add_use_tree(tree, prefix));
            }
            UseTree::Glob(_) => return self.paths.push(prefix.to_vec()),
            UseTree::Name(name) => (None, extend(&name.ident)),
            UseTree::Rename(name) => (Some(name.rename.to_string()), extend(&name.ident)),
        };
        let name = alias.unwrap_or_else(|| path.last().unwrap().clone());
        self.bindings.insert(name, path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if !is_test_only(module) {
            visit::visit_item_mod(self, module);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use_tree(&item.tree, &[]);
    }

    /// `pub(crate)` and `pub(super)` import nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        // A single name is a variable, or is covered by its `use` item.
        if path.segments.len() > 1 {
            let segments = path.segments.iter();
            self.paths
                .push(segments.map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        self.paths.push(vec![format!(".{}", call.method)]);
        visit::visit_expr_method_call(self, call);
    }
}
