//! The README's commands print the output that it shows.

use std::os::unix::fs::symlink;

use crate::support::{Scratch, get_project_path};

const README: &str = include_str!("../../README.md");

#[test]
fn the_readme_shows_real_output() {
    let scratch = Scratch::new();
    symlink(get_project_path("fixtures"), scratch.path("fixtures")).unwrap();
    let sessions = README.split("```console").skip(1);
    let steps =
        sessions.flat_map(|session| session.split("\n```").next().unwrap().split("\n$ ").skip(1));

    let mut exit_codes = Vec::new();
    for step in steps {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        let result =
            scratch.run_shell(&command.replace("cargo run --release --", "idempotency-check"));
        assert_eq!(
            (result.stdout.trim_end(), result.stderr.as_str()),
            (expected, ""),
            "{command}"
        );
        exit_codes.extend(result.code);
    }
    assert_eq!(exit_codes, [0, 0, 0, 0, 10]);
}

#[test]
fn the_gate_example_in_the_readme_runs_its_command_once() {
    let scratch = Scratch::with_journal("receipts/");
    let line = README
        .lines()
        .find(|line| line.starts_with("idempotency-gate"));
    let [first, repeat] = [(); 2].map(|()| scratch.run_shell(line.unwrap()).assert_exit_code(0));
    assert_eq!([first.stdout, repeat.stdout], ["msg_82\n"; 2]);
    assert!(first.stderr.contains("running") && repeat.stderr.contains("skipped"));
}
