//! Recovery from a truncated last record with `repair`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use idempotency_check::{AttemptRef, Decision, Journal, Outcome};

use crate::support::{Scratch, build_record, get_payload_hash, parse_pay_envelope};

const RELEASE_FIELDS: &str = r#""status":"not-applied","attempt":11"#;

#[test]
fn truncation_at_any_byte_never_leads_to_execute() {
    let scratch = Scratch::new();
    let envelope = parse_pay_envelope();
    scratch.write(
        "j",
        format!("\u{feff}{}\n", build_record("pay", RELEASE_FIELDS)),
    );
    let intact_prefix = scratch.read("j");
    scratch
        .run_line("claim e j --note é€😀")
        .assert_exit_code(0);
    let line = scratch.read("j")[intact_prefix.len()..]
        .trim_end()
        .to_owned();

    for length in 1..line.len() {
        for padding in ["", "\r\n", "\0\0\0"] {
            let fragment = [&line.as_bytes()[..length], padding.as_bytes()].concat();
            scratch.write("j", [intact_prefix.as_bytes(), &fragment].concat());
            let journal = Journal::open(scratch.path("j")).unwrap();
            let error = journal.check(&envelope).unwrap_err();
            assert_eq!(error.code(), "record-truncated");
            assert!(error.message().contains("j:2:1:"), "{error}");

            let repair_without_ids = journal.repair(&[], false);
            let contains_id = length >= r#"{"operation_id":"pay""#.len();
            assert_eq!(
                repair_without_ids.is_ok(),
                contains_id && !padding.contains('\0')
            );
            let repair = repair_without_ids
                .or_else(|_| journal.repair(&[envelope.id().clone()], false))
                .unwrap();
            assert_eq!(fs::read(&repair.kept[0]).unwrap(), fragment);
            assert!(scratch.read("j").starts_with(&intact_prefix));

            // A late duplicate of the release of attempt 11 must not release the truncated claim.
            let late_release = journal.record(
                AttemptRef::Envelope(&envelope, "11".parse().ok()),
                &Outcome::not_applied("declined"),
            );
            let answer = journal.check(&envelope).unwrap();
            assert!(
                late_release.is_err() && answer.decision == Decision::Reconcile,
                "{length}"
            );
            assert_eq!(answer.attempt, "12".parse().ok());
        }
    }
}

#[test]
fn repair_is_idempotent_and_the_backup_of_the_fragment_is_private() {
    for journal in ["j.jsonl", "j/"] {
        let scratch = Scratch::with_journal(journal);
        let file = Scratch::get_pay_shard_path(journal);
        scratch.append(
            &file,
            &build_record("pay", r#""status":"started","attempt":1,"note":"#)[..130],
        );
        scratch.assert_unchanged(|| {
            scratch
                .run(&["claim", "e", journal])
                .assert_error_code("record-truncated")
                .assert_stderr_contains("idempotency-check repair")
        });
        let stdout = scratch.run(&["repair", journal]).assert_exit_code(0).stdout;
        assert!(stdout.contains("\"pay\" is in doubt"), "{stdout}");
        let backup_path = stdout
            .split_whitespace()
            .find(|word| word.contains(".cut-"))
            .unwrap();
        assert_eq!(fs::metadata(backup_path).unwrap().mode() & 0o777, 0o600);
        assert_eq!(
            scratch
                .run(&["check", "e", journal])
                .assert_answer(11, "outcome-unknown")["record"]["payload_hash"],
            get_payload_hash(100)
        );

        let second_repair = scratch.assert_unchanged(|| {
            scratch
                .run(&["repair", journal, "--id", "other"])
                .assert_exit_code(0)
        });
        assert!(
            second_repair.stdout.contains(" 1 record"),
            "{second_repair:?}"
        );
        scratch
            .run(&[
                "resolve",
                "pay",
                journal,
                "not-applied",
                "--attempt=1",
                "--note=n",
            ])
            .assert_exit_code(0);
        scratch.run(&["claim", "e", journal]).assert_exit_code(0);
    }
}

#[test]
fn trailing_nul_bytes_need_the_ids_of_the_operations_in_flight() {
    // The NUL bytes are long enough to hide two records, or to cross a read buffer's boundary.
    for nul_count in [400, 40_000, 70_000] {
        let scratch = Scratch::with_journal("j.jsonl");
        scratch.append(
            "j.jsonl",
            &format!(
                "{}{}",
                &build_record("first", "")[..50],
                "\0".repeat(nul_count)
            ),
        );
        scratch.assert_unchanged(|| {
            scratch
                .run_line("check e j.jsonl")
                .assert_error_code("record-truncated");
            scratch
                .run_line("repair j.jsonl")
                .assert_error_code("lost-operations-unknown")
        });
        scratch
            .run_line("repair j.jsonl --id pay")
            .assert_exit_code(0);
        // The payload hashes were lost, so every payload conflicts.
        scratch
            .run_line("check e j.jsonl")
            .assert_answer(12, "payload-conflict");
        assert_eq!(
            scratch
                .run_line("list j.jsonl --unresolved --json")
                .assert_exit_code(11)
                .parse_json_lines()
                .len(),
            2
        );
        // The worker's record supplies the hash again.
        scratch
            .run_line("record e j.jsonl succeeded")
            .assert_exit_code(0);
        scratch.run_line("check e j.jsonl").assert_exit_code(10);
    }
    let scratch = Scratch::with_journal("j.jsonl");
    let intact_journal = scratch.read("j.jsonl");
    scratch.append("j.jsonl", "\0\0");
    scratch
        .run_line("repair j.jsonl --nothing-was-running")
        .assert_exit_code(0);
    assert_eq!(scratch.read("j.jsonl"), intact_journal);
}

#[test]
fn an_id_of_another_shard_does_not_account_for_a_truncated_record() {
    let scratch = Scratch::with_journal("j/");
    scratch.append("j/24d.jsonl", "{\"oper");
    scratch.assert_unchanged(|| {
        scratch
            .run_line("repair j --id py")
            .assert_error_code("lost-operations-unknown")
            .assert_stderr_contains("j/24d.jsonl:")
    });
    scratch
        .run_line("repair j --id py --id pay")
        .assert_exit_code(0);
    assert_eq!(
        scratch
            .run_line("list j --unresolved --json")
            .assert_exit_code(11)
            .parse_json_lines()
            .len(),
        2
    );
}

#[test]
fn a_truncated_outcome_can_be_recorded_again_and_a_success_survives_repair() {
    let scratch = Scratch::with_journal("j.jsonl");
    let outcome = build_record("pay", r#""status":"succeeded","attempt":1,"receipt":"msg"#);
    scratch.run_line("claim e j.jsonl").assert_exit_code(0);
    scratch.append("j.jsonl", &outcome);
    scratch.run_line("repair j.jsonl").assert_exit_code(0);
    scratch
        .run_line("record e j.jsonl not-applied --attempt 1")
        .assert_error_code("attempt-stale");
    scratch
        .run_line("record e j.jsonl succeeded --attempt 1")
        .assert_exit_code(0);
    scratch.append("j.jsonl", &outcome);
    assert!(
        !scratch
            .run_line("repair j.jsonl")
            .assert_exit_code(0)
            .stdout
            .contains("in doubt")
    );
    scratch.run_line("check e j.jsonl").assert_exit_code(10);
}

#[test]
fn repair_refuses_any_other_corruption() {
    let scratch = Scratch::new();
    let success = build_record("pay", r#""status":"succeeded""#);
    let fragment = r#"{"operation_id":"x","receipt":"#;
    let corrupt_record = success.replace('}', r#","record_crc32":"00000000"}"#);
    #[rustfmt::skip]
    let cases = [
        (format!("{success}\n{fragment}\n{success}\n"), "json-truncated", "j:4:1:"),
        (format!("{success}\n{fragment}{success}\n"), "lost-operations-unknown", "further records"),
        (format!("{fragment}\0\0\0\n{success}\n"), "json-syntax", "j:1:31:"),
        (format!("[{success},{fragment}"), "json-truncated", "j:1:158:"),
        ("\0".repeat(500), "json-syntax", "j:1:1:"),
        (format!("{corrupt_record}\n{fragment}"), "checksum-mismatch", "j:1:1:"),
    ];
    for (journal, code, detail) in cases {
        scratch.write("j", journal);
        scratch.assert_unchanged(|| {
            scratch
                .run_line("repair j")
                .assert_error_code(code)
                .assert_stderr_contains(detail)
        });
    }
    scratch.write("j", "\0".repeat(500));
    scratch.assert_unchanged(|| {
        scratch
            .run_line("repair j --nothing-was-running")
            .assert_error_code("json-syntax")
            .assert_stderr_contains("j:1:1:")
    });
}
