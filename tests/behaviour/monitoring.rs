//! The monitoring commands, and the shortcuts with which an operator resolves an in-doubt attempt.

use serde_json::json;

use crate::support::{CommandResult, Scratch, build_old_record, build_record, list_journal_kinds};

/// The fields of a claim by a worker on another host, whose liveness is therefore unknown.
const REMOTE_CLAIM: &str = r#""status":"started","action":"charge","note":"batch 7","at":"2001-01-01T00:00:00Z","worker":{"user":"a","host":"far","pid":7}"#;

fn create_journal(records: &[String]) -> Scratch {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch.append("j.jsonl", &(records.join("\n") + "\n"));
    scratch
}

/// Runs the command that the last line of `refusal` suggests: first with its blank note, which must
/// fail, and then with a note.
fn run_suggested_command(scratch: &Scratch, refusal: CommandResult) -> CommandResult {
    let stderr = refusal.assert_exit_code(2).stderr;
    let command = stderr.lines().last().unwrap();
    scratch.assert_unchanged(|| scratch.run_shell(command).assert_exit_code(2));
    scratch.run_shell(&command.replace("--note ''", "--note looked"))
}

#[test]
fn status_counts_operations_in_doubt_in_every_store() {
    for journal in list_journal_kinds() {
        let scratch = create_journal(&[
            build_record("far", REMOTE_CLAIM),
            build_record("done", r#""status":"ok""#),
        ]);
        scratch
            .run(&["migrate", "j.jsonl", &journal.replace("j.jsonl", "k.jsonl")])
            .assert_exit_code(0);
        let journal = &journal.replace("j.jsonl", "k.jsonl");
        scratch.run(&["claim", "e", journal]).assert_exit_code(0);
        let running_count = u8::from(cfg!(target_os = "linux"));
        assert_eq!(
            scratch
                .run(&["status", journal, "--json"])
                .assert_exit_code(0)
                .parse_json(),
            json!({
                "in_doubt": 2, "running": running_count, "oldest_doubt": "2001-01-01T00:00:00Z",
                "unfinished": 2, "oldest_unfinished": "2001-01-01T00:00:00Z", "can_execute": true,
            })
        );
        assert!(
            scratch
                .run(&["status", journal])
                .stdout
                .starts_with("in doubt: 2\nrunning: ")
        );
    }
}

/// Runs `status --prometheus`, and returns each sample as `NAME VALUE`, without the name's prefix.
fn read_metrics(scratch: &Scratch, journal: &str) -> Vec<String> {
    let result = scratch.run(&["status", journal, "--prometheus"]);
    let parse_sample = |line: &str| {
        let (name, rest) = line.strip_prefix("idempotency_check_")?.split_once('{')?;
        Some(format!("{name} {}", rest.rsplit_once(' ')?.1))
    };
    result
        .assert_exit_code(0)
        .stdout
        .lines()
        .filter_map(parse_sample)
        .collect()
}

#[test]
fn the_metrics_count_unfinished_operations_in_every_store() {
    let lookup_release = r#""status":"not-applied","attempt":1,"by":"lookup""#;
    let records = [
        build_record("released", REMOTE_CLAIM),
        build_record("released", lookup_release),
        build_old_record("far", r#""status":"unknown""#),
    ];
    for journal in list_journal_kinds() {
        let scratch = Scratch::with_records(journal, &records.join("\n"));
        let expected = [
            "up 1",
            "can_execute 1",
            "unfinished_operations 2",
            "in_doubt_operations 1",
            "running_operations 0",
            "oldest_unfinished_timestamp_seconds 978307200",
            "oldest_in_doubt_timestamp_seconds 1000000000",
        ];
        assert_eq!(read_metrics(&scratch, journal), expected);
    }
}

#[test]
fn the_metrics_report_an_unusable_journal_with_exit_0() {
    let scratch = Scratch::with_records("j.jsonl", &build_record("pay", r#""status":"ok""#));
    let retired_metrics = read_metrics(&scratch, "source.jsonl.migrated");
    assert_eq!(
        retired_metrics[..3],
        ["up 1", "can_execute 0", "unfinished_operations 0"]
    );
    assert!(!retired_metrics.concat().contains("timestamp"));

    scratch.append("j.jsonl", r#"{"operation_i"#);
    for (journal, code) in [
        ("j.jsonl", "[record-truncated]"),
        ("none", "[journal-missing]"),
    ] {
        assert_eq!(read_metrics(&scratch, journal), ["up 0", "can_execute 0"]);
        scratch
            .run(&["status", journal, "--prometheus"])
            .assert_stderr_contains(code);
    }
    scratch
        .run_line("status JOURNAL --prometheus --json")
        .assert_usage_error("cannot be used with");
}

#[test]
fn every_monitoring_command_fails_on_a_migrated_journal() {
    for (journal, retired_name) in [("j.jsonl", "j.jsonl.migrated"), ("j/", "j.migrated")] {
        let scratch = Scratch::with_journal(journal);
        assert_eq!(
            scratch
                .run(&["status", journal, "--json"])
                .assert_exit_code(0)
                .parse_json()["oldest_doubt"],
            json!(null)
        );
        scratch
            .run(&["migrate", journal, "new.jsonl"])
            .assert_exit_code(0);
        let status = scratch
            .run(&["status", retired_name, "--json"])
            .assert_exit_code(11)
            .parse_json();
        assert!(
            status["can_execute"] == false
                && status["problem"].as_str().unwrap().contains("retired")
        );
        for filter in ["--unfinished", "--unresolved", "--duplicates"] {
            assert!(
                scratch
                    .run(&["list", retired_name, filter])
                    .assert_exit_code(11)
                    .stderr
                    .contains("retired")
            );
        }
        scratch.run(&["list", retired_name]).assert_exit_code(0);
        scratch
            .run(&["status", journal])
            .assert_error_code("journal-migrated");
    }
}

#[test]
fn list_filters_by_id_and_status_and_shows_the_action_the_worker_and_the_last_note() {
    let scratch = create_journal(&[
        build_record("invoice-1:pay", REMOTE_CLAIM),
        build_record("invoice-1:pay", r#""status":"unknown","note":"timeout""#),
        build_record("invoice-2:pay", r#""receipt":"a""#),
        build_record("invoice-2:pay", r#""receipt":"b""#),
        build_record("order-3:pay", REMOTE_CLAIM),
    ]);
    for (filter, expected_ids) in [
        ("--id invoice-*", &["invoice-1:pay", "invoice-2:pay"][..]),
        ("--id invoice-1", &[]),
        ("--id *:pay --status started", &["order-3:pay"]),
        ("--status unknown", &["invoice-1:pay"]),
        ("--status succeeded", &["invoice-2:pay"]),
        ("--status duplicate", &["invoice-2:pay"]),
        ("--status running", &[]),
    ] {
        let rows = scratch
            .run_line(&format!("list j.jsonl --json {filter}"))
            .assert_exit_code(0)
            .parse_json_lines();
        assert_eq!(
            Vec::from_iter(rows.iter().map(|row| &row["operation_id"])),
            expected_ids,
            "{filter}"
        );
    }
    scratch
        .run_line("list j.jsonl --status failed")
        .assert_usage_error("possible values");
    let row = scratch
        .run_line("list j.jsonl --json --status unknown")
        .parse_json();
    assert_eq!(
        [&row["action"], &row["worker"]["host"], &row["note"]],
        ["charge", "far", "timeout"]
    );
}

#[test]
fn a_refusal_ends_with_the_command_that_overrides_it() {
    let scratch = create_journal(&[
        build_record("it's pay", REMOTE_CLAIM),
        build_record("done", r#""status":"ok""#),
    ]);
    let release = |id| {
        scratch.run(&[
            "resolve",
            id,
            "j.jsonl",
            "not-applied",
            "--attempt=1",
            "--note=looked",
        ])
    };
    let release_result = run_suggested_command(&scratch, release("it's pay"))
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        (&release_result["status"], &release_result["records_seen"]),
        (&json!("not-applied"), &json!(1))
    );
    assert_eq!(
        run_suggested_command(&scratch, release("done"))
            .assert_exit_code(0)
            .parse_json()["overrule"],
        true
    );
}

#[test]
fn two_consecutive_refusals_suggest_a_command_that_overrides_both() {
    let scratch = create_journal(&[
        build_record("pay", REMOTE_CLAIM),
        build_record("pay", r#""status":"ok","by":"ana""#),
    ]);
    let first_refusal =
        scratch.run_line("resolve pay j.jsonl not-applied --attempt 1 --note looked");
    run_suggested_command(&scratch, run_suggested_command(&scratch, first_refusal))
        .assert_exit_code(0);
}

#[test]
#[cfg(target_os = "linux")]
fn worker_ended_is_refused_while_the_worker_is_alive() {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch.run_line("claim e j.jsonl").assert_exit_code(0);
    let release = "resolve pay j.jsonl not-applied --attempt 1 --note looked --worker-ended";
    scratch.assert_unchanged(|| scratch.run_line(release).assert_error_code("worker-alive"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_worker_on_a_clone_of_this_host_has_unknown_liveness() {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch
        .run_shell("idempotency-check claim e j.jsonl; exit")
        .assert_exit_code(0);
    let original_journal = scratch.read("j.jsonl");
    let release = "resolve pay j.jsonl not-applied --attempt 1 --note looked";
    scratch.write(
        "j.jsonl",
        original_journal.replace(r#""host":""#, r#""host":"clone-of-"#),
    );
    scratch
        .run_line(release)
        .assert_error_code("worker-liveness-unknown");
    scratch.write("j.jsonl", original_journal);
    scratch.run_line(release).assert_exit_code(0);
}

#[test]
fn keep_result_reuses_the_stored_result_and_by_defaults_to_the_sudo_user() {
    let unknown_outcome = r#""status":"unknown","receipt":"Queued 7\n","receipt_form":"output""#;
    let scratch = create_journal(&[
        build_record("pay", unknown_outcome),
        build_record("bare", r#""status":"unknown""#),
    ]);
    let resolve_keeping_result = |id| {
        let mut resolve = scratch.build_checker_command(&[
            "resolve",
            id,
            "j.jsonl",
            "succeeded",
            "--keep-result",
            "--note=seen",
        ]);
        CommandResult::from(resolve.env("SUDO_USER", "ana").output().unwrap())
    };
    scratch
        .assert_unchanged(|| resolve_keeping_result("bare").assert_error_code("no-stored-result"));
    let stored = resolve_keeping_result("pay")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        [&stored["receipt"], &stored["receipt_form"], &stored["by"]],
        ["Queued 7\n", "output", "ana"]
    );
    assert_eq!(
        scratch
            .assert_unchanged(|| resolve_keeping_result("pay"))
            .assert_exit_code(0)
            .parse_json(),
        stored
    );
}

#[test]
fn repair_reads_ids_from_a_file_and_reports_those_that_stay_succeeded() {
    let scratch = create_journal(&[build_record("done", r#""status":"ok""#)]);
    scratch.append("j.jsonl", r#"{"operation_i"#);
    for (ids, code, details) in [
        ("\n", "id-list-empty", &["ids:"][..]),
        (
            "done\npay \n",
            "invisible-character",
            &["ids:2:4:", "U+0020"],
        ),
    ] {
        scratch.write("ids", ids);
        let result = scratch
            .assert_unchanged(|| scratch.run_line("repair j.jsonl --id-file ids"))
            .assert_error_code(code);
        assert!(
            details.iter().all(|detail| result.stderr.contains(detail)),
            "{result:?}"
        );
    }
    scratch.write("ids", "\u{feff}pay\r\n\r\ndone");
    let stdout = scratch
        .run_line("repair j.jsonl --id-file ids")
        .assert_exit_code(0)
        .stdout;
    assert!(
        stdout.contains("\"pay\" is in doubt") && stdout.contains("\"done\" keeps its success"),
        "{stdout}"
    );
}

#[test]
fn a_success_is_stored_without_a_receipt_that_exceeds_the_file_size_limit() {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch.run_line("claim e j.jsonl").assert_exit_code(0);
    scratch.write("big", "x".repeat(200_000));
    let record_command = "idempotency-check record e j.jsonl succeeded --receipt-text-file big";
    let size_limited_result = scratch
        .run_shell(&format!("ulimit -f 64; {record_command}"))
        .assert_exit_code(0);
    assert!(
        size_limited_result.stderr.contains("stored without"),
        "{size_limited_result:?}"
    );
    assert_eq!(
        scratch
            .run_line("check e j.jsonl")
            .assert_exit_code(10)
            .parse_json()["receipt"],
        json!(null)
    );
    assert_eq!(
        scratch.run_shell(record_command).assert_exit_code(0).stderr,
        ""
    );
    assert!(scratch.run_line("check e j.jsonl").parse_json()["receipt"].is_string());
}
