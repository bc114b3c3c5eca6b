//! The worker that holds a claim, and its liveness.

#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::support::{BINARY, Scratch, build_record, run_on_terminal};

const RESOLVE_NOT_APPLIED: &str = "resolve pay j.jsonl not-applied --attempt 1 --note looked";
const RECORD_NOT_APPLIED: &str = "record e j.jsonl not-applied --attempt 1";

/// Spawns a shell that claims `pay`, and then runs until its standard input is closed.
pub fn spawn_worker(scratch: &Scratch) -> Child {
    let mut shell =
        scratch.build_command("sh", &["-c", "\"$0\" claim e j.jsonl && exec cat", BINARY]);
    let mut child = shell
        .env("USER", "deploy")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    child
}

fn is_running(scratch: &Scratch) -> bool {
    let (answer, row) = (
        scratch
            .run_line("check e j.jsonl")
            .assert_exit_code(11)
            .parse_json(),
        scratch.run_line("list j.jsonl --json").parse_json(),
    );
    assert_eq!(answer.get("running"), row.get("running"));
    answer
        .get("running")
        .inspect(|&running| assert_eq!(running, true))
        .is_some()
}

#[test]
fn a_release_is_refused_until_the_worker_has_exited() {
    let scratch = Scratch::with_journal("j.jsonl");
    let mut worker = spawn_worker(&scratch);
    let message = scratch.run_line("check e j.jsonl").parse_json()["message"].clone();
    assert!(is_running(&scratch));
    for release in [RESOLVE_NOT_APPLIED, RECORD_NOT_APPLIED] {
        let refusal = scratch.assert_unchanged(|| scratch.run_line(release));
        refusal
            .assert_error_code("worker-alive")
            .assert_stderr_contains(&format!("process {} (deploy@", worker.id()))
            .assert_stderr_contains("hint: stop")
            .assert_stderr_contains("as unknown");
    }

    // The killed worker stays a zombie until `wait`, and a zombie must count as exited.
    worker.kill().unwrap();
    while !std::fs::read_to_string(format!("/proc/{}/stat", worker.id()))
        .unwrap()
        .contains(") Z")
    {}
    assert!(!is_running(&scratch));
    assert_eq!(
        scratch.run_line("check e j.jsonl").parse_json()["message"],
        message
    );
    scratch.run_line(RESOLVE_NOT_APPLIED).assert_exit_code(0);
    worker.wait().unwrap();
}

#[test]
fn a_running_worker_is_cleared_by_unknown_and_may_release_its_own_attempt() {
    let scratch = Scratch::with_journal("j.jsonl");
    let mut worker = spawn_worker(&scratch);
    scratch
        .run_line("record --id pay --attempt 1 j.jsonl unknown")
        .assert_exit_code(0);
    assert!(!is_running(&scratch));
    scratch.run_line(RESOLVE_NOT_APPLIED).assert_exit_code(0);
    worker.wait().unwrap();

    let record_from_grandchild =
        "sh -c 'idempotency-check record e j.jsonl not-applied --attempt 2; exit'";
    scratch
        .run_shell(&format!(
            "idempotency-check claim e j.jsonl && {record_from_grandchild}; exit"
        ))
        .assert_exit_code(0);
}

#[test]
fn a_descendant_of_an_unreported_worker_cannot_resolve_its_attempt_as_not_applied() {
    for option in ["", "--worker-ended"] {
        let scratch = Scratch::with_journal("j.jsonl");
        let resolve = format!("idempotency-check {RESOLVE_NOT_APPLIED} {option}");
        for descendant in [resolve.clone(), format!("sh -c '{resolve}; exit'")] {
            scratch.write("j.jsonl", "{\"journal_format\":1}\n");
            let worker =
                format!("idempotency-check claim e j.jsonl >/dev/null && {descendant}; exit");
            scratch.run_shell(&worker).assert_error_code("worker-alive");
            scratch
                .run_line("claim e j.jsonl")
                .assert_answer(11, "no-outcome");
        }
    }
}

#[test]
fn a_late_report_of_an_earlier_attempt_does_not_clear_the_worker() {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch.run_line("claim e j.jsonl").assert_exit_code(0);
    scratch.run_line(RECORD_NOT_APPLIED).assert_exit_code(0);
    let mut worker = spawn_worker(&scratch);
    scratch
        .run_line("record e j.jsonl unknown --attempt 1")
        .assert_exit_code(0);
    scratch
        .run_line("record e j.jsonl not-applied --attempt 2")
        .assert_error_code("worker-alive");
    worker.wait().unwrap();
}

#[test]
fn a_worker_counts_as_exited_only_if_this_host_can_verify_it() {
    let scratch = Scratch::with_journal("j.jsonl");
    let mut worker = spawn_worker(&scratch);
    let (journal, claim) = (
        scratch.read("j.jsonl"),
        scratch.run_line("history pay j.jsonl --json").parse_json(),
    );
    let instance = claim["worker"]["instance"].as_str().unwrap();
    let replace_instance_part = |index: usize| {
        let mut parts = Vec::from_iter(instance.split('/'));
        parts[index] = "1";
        journal.replace(instance, &parts.join("/"))
    };
    // A different start time means that the PID was reused.
    scratch.write("j.jsonl", replace_instance_part(2));
    assert!(!is_running(&scratch));
    scratch
        .run_line("claim e j.jsonl --wait 9999")
        .assert_exit_code(11);
    scratch.run_line(RESOLVE_NOT_APPLIED).assert_exit_code(0);

    // Another host, and containers with a different boot id or PID namespace.
    let other_host = replace_instance_part(0).replace(r#""host":""#, r#""host":"another-"#);
    for unknown_liveness in [
        other_host,
        replace_instance_part(0),
        replace_instance_part(1),
    ] {
        scratch.write("j.jsonl", &unknown_liveness);
        assert!(!is_running(&scratch));
        let refusal = scratch.assert_unchanged(|| scratch.run_line(RESOLVE_NOT_APPLIED));
        refusal
            .assert_error_code("worker-liveness-unknown")
            .assert_stderr_contains("deploy@");
        scratch
            .run_line("record e j.jsonl unknown")
            .assert_exit_code(0);
        scratch.run_line(RESOLVE_NOT_APPLIED).assert_exit_code(0);
        // The worker's own report needs no confirmation that it has exited.
        scratch.write("j.jsonl", &unknown_liveness);
        scratch.run_line(RECORD_NOT_APPLIED).assert_exit_code(0);
    }
    worker.wait().unwrap();
}

#[test]
fn tables_show_the_worker_within_80_columns_and_respect_no_color() {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch.append(
        "j.jsonl",
        &build_record(&"z".repeat(70), r#""status":"ok""#),
    );
    let mut worker = spawn_worker(&scratch);
    for arguments in [&["list", "j.jsonl"][..], &["history", "pay", "j.jsonl"]] {
        let render_table = |no_color| {
            let mut command = scratch.build_checker_command(arguments);
            command.env("NO_COLOR", no_color);
            run_on_terminal(command).1
        };
        assert!(render_table("").contains("\n\x1b[36mrunning\x1b[0m  "));
        let plain_table = render_table("1");
        let visible_text = String::from_iter(plain_table.lines().nth(1).unwrap().chars().take(80));
        let cells = Vec::from_iter(visible_text.split_whitespace());
        assert!(
            cells[0] == "running" && cells[1].ends_with('s') && !plain_table.contains('\x1b'),
            "{plain_table}"
        );
        assert!(
            cells[3].starts_with("deploy@") && cells[3].ends_with(&format!(":{}", worker.id()))
        );
    }
    worker.wait().unwrap();
}

#[test]
fn neither_a_repair_nor_a_merge_hides_a_worker() {
    let merged_records = ["started", "unknown", "not-applied"]
        .map(|status| build_record("pay", &format!(r#""status":"{status}","attempt":1"#)));
    for (appended_text, attempt) in [("{\"operat".to_owned(), 2), (merged_records.concat(), 1)] {
        let scratch = Scratch::with_journal("j.jsonl");
        let mut worker = spawn_worker(&scratch);
        scratch.append("j.jsonl", &appended_text);
        scratch
            .run_line("repair j.jsonl --id pay")
            .assert_exit_code(0);
        let release = RESOLVE_NOT_APPLIED.replace('1', &attempt.to_string());
        scratch.run_line(&release).assert_error_code("worker-alive");
        scratch
            .run_line("record --id pay --attempt 1 j.jsonl unknown")
            .assert_exit_code(0);
        scratch.run_line(&release).assert_exit_code(0);
        worker.wait().unwrap();
    }
}
