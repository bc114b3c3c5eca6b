//! Access to the repository's own files.

use std::path::{Path, PathBuf};

const RECOVERY_PAGE: &str = include_str!("../../../docs/recovery.md");
const KILLED_MIGRATION_HEADING: &str = "## A migration that was killed";

pub fn get_project_path(relative_path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative_path)
}

/// Returns the manual's script for recovery from a killed migration of `source` to `target`.
pub fn build_migration_recovery_script(source: &str, target: &str) -> String {
    find_shell_block(RECOVERY_PAGE, KILLED_MIGRATION_HEADING)
        .replace("FROM", source.trim_end_matches('/'))
        .replace("TO", target)
}

/// Returns the shell block under the level-2 `heading`. Panics unless there is exactly one.
fn find_shell_block<'a>(page: &'a str, heading: &str) -> &'a str {
    let Some((_, after_heading)) = page.split_once(&format!("\n{heading}\n")) else {
        panic!("the page has no heading {heading:?}");
    };
    let section = after_heading.split("\n## ").next().unwrap();
    let blocks = Vec::from_iter(section.split("```sh\n").skip(1));
    assert_eq!(
        blocks.len(),
        1,
        "expected one shell block under {heading:?}"
    );
    let (script, _) = blocks[0].split_once("```").expect("unclosed shell block");
    script
}
