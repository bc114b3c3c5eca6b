//! Stale journal files that a mount or a descriptor still reaches, and unwritable file systems.
//!
//! Not every machine allows a mount namespace, so these tests run only with `--ignored`, as in CI.

#![cfg(target_os = "linux")]

use crate::support::{CommandResult, FILE_JOURNALS, Scratch};

/// Runs `script` in a new mount namespace, in which `box` is a bind mount of `source`.
fn run_with_bind_mount(scratch: &Scratch, source: &str, script: &str) -> CommandResult {
    let create_mount_point = if source.ends_with('/') {
        "mkdir"
    } else {
        "touch"
    };
    let mount = format!("{create_mount_point} box; mount --bind {source} box");
    run_in_mount_namespace(scratch, &format!("{mount}\n{script}"))
}

fn run_in_mount_namespace(scratch: &Scratch, script: &str) -> CommandResult {
    scratch.write("script", format!("set -e; {script}"));
    scratch.run_shell("unshare --user --map-root-user --mount sh script")
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_mount_of_a_migrated_journal_refuses_check_and_claim() {
    for journal in FILE_JOURNALS {
        for command in ["check", "claim"] {
            let scratch = Scratch::with_journal(journal);
            let script = format!(
                "idempotency-check check e box >/dev/null; idempotency-check migrate {journal} new/ >/dev/null
                idempotency-check claim e new >/dev/null; idempotency-check {command} e box"
            );
            let result = run_with_bind_mount(&scratch, journal, &script);
            result.assert_error_code(if journal == "j/" {
                "journal-migrated"
            } else {
                "journal-unlinked"
            });
            scratch.run_line("check e new").assert_exit_code(11);
        }
    }
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_mount_of_a_replaced_document_never_answers_execute() {
    let scratch = Scratch::with_journal("j.json");
    let script = "idempotency-check claim e j.json >/dev/null; idempotency-check check e box";
    run_with_bind_mount(&scratch, "j.json", script)
        .assert_error_code("journal-unlinked")
        .assert_stderr_contains("box:");
}

#[test]
#[ignore = "needs a mount namespace"]
fn an_unusable_mount_point_has_a_specific_error() {
    let scratch = Scratch::with_journal("j.json");
    let result = run_with_bind_mount(&scratch, "j.json", "idempotency-check claim e box");
    result
        .assert_error_code("journal-is-mount-point")
        .assert_stderr_contains("box:");
    scratch
        .run_line("check e j.json")
        .assert_answer(0, "new-operation");

    let scratch = Scratch::new();
    scratch.run_shell("mkdir empty").assert_exit_code(0);
    let result = run_with_bind_mount(&scratch, "empty/", "idempotency-check init box/");
    result
        .assert_error_code("empty-directory")
        .assert_stderr_contains("box/receipts/");
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_mounted_journal_is_shared_and_stays_usable_after_a_failed_migration() {
    for journal in ["j.jsonl", "j/"] {
        let scratch = Scratch::with_journal(journal);
        let script = format!(
            "(ulimit -f 0; idempotency-check migrate {journal} new.jsonl) || idempotency-check claim e box"
        );
        let result = run_with_bind_mount(&scratch, journal, &script);
        result.assert_answer(0, "new-operation");
        scratch
            .run(&["claim", "e", journal])
            .assert_answer(11, "no-outcome");
    }
}

#[test]
fn a_deleted_file_is_accepted_only_as_standard_input() {
    let scratch = Scratch::with_journal("j.jsonl");
    let run_with_deleted_stdin = |line| {
        scratch.run_shell(&format!(
            "cp j.jsonl gone; exec <gone; rm gone; idempotency-check {line}"
        ))
    };
    run_with_deleted_stdin("claim e /dev/stdin").assert_error_code("journal-unlinked");
    run_with_deleted_stdin("check e /dev/stdin").assert_error_code("journal-unlinked");
    run_with_deleted_stdin("check e -").assert_answer(0, "new-operation");
}

#[test]
#[ignore = "needs a mount namespace"]
fn status_reports_a_full_or_read_only_file_system() {
    for (prevent_writes, problem) in [
        ("cat /dev/zero >box/fill || true", "disk space"),
        ("mount -o remount,bind,ro box", "read-only"),
    ] {
        let script = format!(
            "mkdir box; mount -t tmpfs -o size=64k none box; idempotency-check init box/j.jsonl >&2
            idempotency-check status box/j.jsonl >&2; {prevent_writes}
            idempotency-check status box/j.jsonl --json"
        );
        let status = run_in_mount_namespace(&Scratch::new(), &script)
            .assert_exit_code(11)
            .parse_json();
        assert!(
            status["problem"].as_str().unwrap().contains(problem),
            "{status}"
        );
    }
}
