//! Imports point down the layers, no files import each other in a cycle, and the rules do no I/O.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use imports::{Imports, read_imports};

const LIBRARY: &str = "src/lib.rs";
const CRATE_ROOTS: [&str; 4] = [
    LIBRARY,
    "src/bin/idempotency-check/main.rs",
    "src/bin/idempotency-gate/main.rs",
    "bindings/python/src/lib.rs",
];

/// Lowest first. The modules of one layer do not use each other.
const LAYERS: [&[&str]; 9] = [
    &["text"],
    &["error"],
    &["json"],
    &["model"],
    &["decision", "judge", "store"],
    &["journal"],
    &["guard"],
    &["tools"],
    &["cli"],
];

/// Their imports stay within this list, so no call can reach I/O indirectly.
const PURE_MODULES: [&str; 6] = ["text", "error", "json", "model", "decision", "judge"];

#[rustfmt::skip]
const IMPURE_PREFIXES: [&str; 13] = [
    "std::env", "std::fs", "std::io::std", "std::net", "std::os", "std::process", "std::thread",
    "std::time::Instant", "std::time::SystemTime::now", "nix::", ".elapsed", ".exists", ".metadata",
];

/// Returns `model` for `src/model/id.rs`.
fn get_module_name(file: &Path) -> &str {
    file.iter().nth(1).unwrap().to_str().unwrap()
}

fn get_layer_index(file: &Path) -> usize {
    let module = get_module_name(file);
    let index = LAYERS.iter().position(|layer| layer.contains(&module));
    index.unwrap_or_else(|| panic!("{file:?} is in no layer"))
}

/// The library's files, without the root that only declares and re-exports them.
fn read_library_imports() -> BTreeMap<PathBuf, Imports> {
    let mut graph = read_imports(Path::new(LIBRARY));
    graph.remove(Path::new(LIBRARY));
    graph
}

#[test]
fn a_module_imports_only_lower_layers() {
    for (file, imports) in read_library_imports() {
        for imported_file in &imports.files {
            assert!(
                get_module_name(imported_file) == get_module_name(&file)
                    || get_layer_index(imported_file) < get_layer_index(&file),
                "{file:?} imports {imported_file:?}"
            );
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_cycle() {
    let mut cyclic_imports = BTreeSet::new();
    for root in CRATE_ROOTS {
        let graph = read_imports(Path::new(root));
        for (file, imports) in &graph {
            let closes_cycle = |imported: &&PathBuf| is_reachable(&graph, imported, file);
            let cyclic = imports.files.iter().filter(closes_cycle);
            cyclic_imports
                .extend(cyclic.map(|to| format!("{} -> {}", file.display(), to.display())));
        }
    }
    assert!(cyclic_imports.is_empty(), "{cyclic_imports:#?}");
}

fn is_reachable(graph: &BTreeMap<PathBuf, Imports>, from: &Path, to: &Path) -> bool {
    let (mut visited, mut pending) = (BTreeSet::new(), vec![from]);
    while let Some(file) = pending.pop() {
        if visited.insert(file) {
            pending.extend(graph[file].files.iter().map(PathBuf::as_path));
        }
    }
    visited.contains(to)
}

#[test]
fn pure_modules_use_no_file_clock_or_process() {
    let is_impure = |path: &&String| {
        IMPURE_PREFIXES
            .iter()
            .any(|prefix| path.starts_with(prefix))
    };
    let graph = read_library_imports();
    for (file, imports) in &graph {
        if PURE_MODULES.contains(&get_module_name(file)) {
            assert_eq!(
                imports.external_paths.iter().find(is_impure),
                None,
                "{file:?}"
            );
        }
    }
    // The check must be able to fail: this file reads the clock.
    let clock = &graph[Path::new("src/journal/clock.rs")];
    assert!(clock.external_paths.iter().any(|path| is_impure(&path)));
}
