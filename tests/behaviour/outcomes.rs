//! How `claim`, `record` and `resolve` change the state of an operation.

use serde_json::json;

use crate::support::{Scratch, build_envelope, build_record, get_payload_hash, list_journal_kinds};

const JOURNAL: &str = "j.jsonl";

#[test]
fn an_operation_goes_from_claim_through_an_unknown_outcome_to_success_in_every_store() {
    for journal in list_journal_kinds() {
        let scratch = Scratch::with_journal(journal);
        assert_eq!(
            scratch
                .run_line("claim e JOURNAL --note first")
                .assert_answer(0, "new-operation")["attempt"],
            1
        );
        scratch.assert_unchanged(|| {
            scratch
                .run_line("claim e JOURNAL")
                .assert_answer(11, "no-outcome")
        });
        scratch
            .run_line("record e JOURNAL unknown")
            .assert_exit_code(0);
        scratch
            .run_line("list JOURNAL --unresolved")
            .assert_exit_code(11);
        let resolve_result = scratch
            .run_line("resolve pay JOURNAL not-applied --attempt 1 --note looked --by ops")
            .assert_exit_code(0)
            .parse_json();
        assert_eq!(
            (&resolve_result["by"], &resolve_result["payload_hash"]),
            (&json!("ops"), &json!(get_payload_hash(100)))
        );

        scratch.write("e", build_envelope("pay", 200));
        assert_eq!(
            scratch
                .run_line("claim e JOURNAL")
                .assert_answer(0, "not-applied")["attempt"],
            2
        );
        let stored = scratch
            .run_line(r#"record e JOURNAL succeeded --receipt {"id":1}"#)
            .assert_exit_code(0)
            .parse_json();
        assert_eq!(
            scratch
                .assert_unchanged(|| scratch.run_line("claim e JOURNAL"))
                .assert_answer(10, "already-succeeded")["record"],
            stored
        );
        scratch
            .run_line("list JOURNAL --unresolved")
            .assert_exit_code(0);

        let history = scratch
            .run_line("history pay JOURNAL --json")
            .assert_exit_code(0)
            .parse_json_lines();
        let statuses = Vec::from_iter(
            history
                .iter()
                .map(|record| record["status"].as_str().unwrap()),
        );
        assert_eq!(
            statuses,
            ["started", "unknown", "not-applied", "started", "succeeded"]
        );
        assert_eq!(history[0]["note"], "first");
        assert!(humantime::parse_rfc3339(history[0]["at"].as_str().unwrap()).is_ok());
        assert!(
            !format!("{history:?}").contains("amount"),
            "a payload was stored"
        );
    }
}

#[test]
fn each_outcome_is_stored_ignored_or_refused_according_to_the_state() {
    let claim_record = build_record("pay", r#""status":"started","attempt":1"#);
    let released_journal = claim_record.clone() + &claim_record.replace("started", "not-applied");
    let success_record = claim_record.replace("started", "succeeded");
    let scratch = Scratch::new();
    for (journal, command, expected) in [
        ("[]", "record e", "stored stored refused"),
        ("[]", "resolve pay", "refused refused refused"),
        (&claim_record, "record e", "stored stored stored"),
        (&claim_record, "resolve pay", "stored refused stored"),
        (&released_journal, "record e", "stored stored ignored"),
        (&released_journal, "resolve pay", "stored refused ignored"),
        (&success_record, "record e", "ignored ignored refused"),
        (&success_record, "resolve pay", "ignored refused refused"),
    ] {
        let actual = ["succeeded", "unknown", "not-applied"].map(|outcome| {
            scratch.write("j", journal);
            let result = scratch.run_line(&format!("{command} j {outcome} --attempt 1 --note n"));
            match (
                result.code,
                scratch.read("j") == journal,
                result.stdout.is_empty(),
            ) {
                (Some(0), false, false) => "stored",
                (Some(0), true, false) => "ignored",
                (Some(2), true, true) => "refused",
                _ => panic!("{result:?}"),
            }
        });
        assert_eq!(actual.join(" "), expected, "{command} on {journal}");
    }
}

#[test]
fn a_stale_report_cannot_release_a_later_attempt_in_every_store() {
    for journal in list_journal_kinds() {
        let scratch = Scratch::with_journal(journal);
        scratch.claim_and_exit(journal).assert_exit_code(0);
        scratch
            .run_line("resolve pay JOURNAL not-applied --attempt 1 --note looked")
            .assert_exit_code(0);
        scratch.run_line("claim e JOURNAL").assert_exit_code(0);
        scratch.assert_unchanged(|| {
            for command in ["record e", "resolve pay"] {
                let release = format!("{command} JOURNAL not-applied --note late");
                let stale_result = scratch
                    .run_line(&format!("{release} --attempt 1"))
                    .assert_error_code("attempt-stale");
                // The error must not reveal the current attempt number, which a caller would copy.
                let (_, after_id) = stale_result.stderr.split_once("pay").unwrap();
                assert!(!after_id.contains('2'), "{stale_result:?}");
                scratch
                    .run_line(&format!("{release} --attempt 3"))
                    .assert_error_code("attempt-not-claimed");
                scratch
                    .run_line(&release)
                    .assert_error_code("attempt-required");
            }
        });
        scratch
            .run_line("claim e JOURNAL")
            .assert_answer(11, "no-outcome");
    }
}

#[test]
fn a_late_success_is_stored_after_a_claim_with_a_different_payload() {
    let scratch = Scratch::with_journal(JOURNAL);
    scratch.write("corrected", build_envelope("pay", 200));
    scratch.write("unclaimed", build_envelope("pay", 300));
    scratch.write(
        "tampered",
        build_envelope("pay", 100).replace(&get_payload_hash(100), "x"),
    );
    scratch.write("uppercase", build_envelope("PAY", 200));
    scratch.run_line("claim e j.jsonl").assert_exit_code(0);
    scratch
        .run_line("record e j.jsonl not-applied --attempt 1")
        .assert_exit_code(0);
    scratch
        .run_line("claim corrected j.jsonl")
        .assert_exit_code(0);
    scratch.assert_unchanged(|| {
        scratch
            .run_line("record e j.jsonl unknown --attempt 1")
            .assert_error_code("envelope-blocked")
            .assert_stderr_contains("payload-conflict");
        scratch
            .run_line("record unclaimed j.jsonl succeeded")
            .assert_error_code("envelope-blocked")
            .assert_stderr_contains("payload-conflict");
        scratch
            .run_line("record tampered j.jsonl succeeded")
            .assert_error_code("envelope-blocked")
            .assert_stderr_contains("invalid-payload-hash");
        scratch
            .run_line("record uppercase j.jsonl succeeded")
            .assert_error_code("envelope-blocked")
            .assert_stderr_contains("similar-operation-id");
    });
    assert_eq!(
        scratch
            .run_line("record e j.jsonl succeeded --attempt 1")
            .assert_exit_code(0)
            .stderr,
        ""
    );
    assert!(
        scratch
            .run_line("record corrected j.jsonl succeeded")
            .assert_exit_code(0)
            .stderr
            .contains("twice")
    );
    assert_eq!(
        scratch.run_line("list j.jsonl --json").parse_json()["duplicate"],
        true
    );
}

#[test]
fn a_late_success_is_stored_after_a_claim_with_a_similar_id() {
    let scratch = Scratch::with_journal(JOURNAL);
    scratch.write("uppercase", build_envelope("PAY", 100));
    scratch.run_line("claim e j.jsonl").assert_exit_code(0);
    scratch
        .run_line("record e j.jsonl not-applied --attempt 1")
        .assert_exit_code(0);
    scratch
        .run_line("claim uppercase j.jsonl")
        .assert_exit_code(0);
    scratch
        .run_line("claim e j.jsonl")
        .assert_answer(12, "similar-operation-id");
    scratch
        .run_line("record e j.jsonl succeeded")
        .assert_exit_code(0);
    scratch
        .run_line("claim e j.jsonl")
        .assert_answer(10, "already-succeeded");
}

#[test]
fn only_a_success_that_differs_is_a_duplicate() {
    let scratch = Scratch::with_journal(JOURNAL);
    // Returns whether a record was stored, and whether a duplicate was reported.
    let record_success = |options: &str| {
        let original_journal = scratch.read(JOURNAL);
        let has_warning = !scratch
            .run_line(&format!("record e j.jsonl succeeded{options}"))
            .assert_exit_code(0)
            .stderr
            .is_empty();
        assert_eq!(
            scratch.run_line("list j.jsonl --json").parse_json()["duplicate"],
            has_warning
        );
        (scratch.read(JOURNAL) != original_journal, has_warning)
    };
    assert_eq!(record_success(""), (true, false));
    assert_eq!(record_success(" --receipt null"), (false, false));
    assert_eq!(
        record_success(r#" --receipt {"a":1,"b":9007199254740992}"#),
        (true, false)
    );
    assert_eq!(
        record_success(r#" --receipt {"b":9007199254740992,"a":1.0}"#),
        (false, false)
    );
    assert_eq!(record_success(""), (false, false));
    assert_eq!(
        record_success(r#" --receipt {"a":1,"b":9007199254740993}"#),
        (true, true)
    );
}

#[test]
fn resolve_stores_the_current_attempt_and_the_login_name() {
    let scratch = Scratch::new();
    scratch.write(
        "j",
        build_record("pay", r#""status":"started","attempt":4"#),
    );
    let resolve =
        "USER=night-shift idempotency-check resolve pay j succeeded --attempt 2 --note seen";
    let stored = scratch.run_shell(resolve).assert_exit_code(0).parse_json();
    assert_eq!(
        (&stored["attempt"], &stored["by"]),
        (&json!(4), &json!("night-shift"))
    );
}

#[test]
fn a_receipt_is_stored_on_one_line_with_its_exact_digits_or_refused() {
    let scratch = Scratch::with_journal(JOURNAL);
    scratch.assert_unchanged(|| {
        scratch
            .run_line("record e j.jsonl succeeded --receipt msg_1")
            .assert_error_code("json-syntax")
            .assert_stderr_contains("--receipt: receipt:1:1:");
        scratch
            .run_line(r#"record e j.jsonl succeeded --receipt {"a":1,"a":2}"#)
            .assert_error_code("duplicate-key");
        scratch
            .run_line("record e j.jsonl succeeded --receipt 1 --receipt-text 1")
            .assert_usage_error("cannot be used with");
        scratch
            .run_line("record e j.jsonl unknown --receipt 1")
            .assert_error_code("invalid-outcome");
        scratch
            .run_line("resolve pay j.jsonl succeeded --note=")
            .assert_usage_error("invalid value '' for '--note");
    });
    scratch.write(
        "r",
        "\u{feff}{\r\n \"z\": 1.10,\r\n \"$serde_json::private::RawValue\": \"a b\"\r\n}\r\n",
    );
    scratch
        .run_line("record e j.jsonl succeeded --receipt-file r")
        .assert_exit_code(0);
    assert!(
        scratch
            .read(JOURNAL)
            .ends_with(",\"receipt\":{\"z\":1.10,\"$serde_json::private::RawValue\":\"a b\"}}\n")
    );
}

#[test]
fn the_attempt_number_does_not_overflow() {
    let scratch = Scratch::new();
    scratch.write(
        "j",
        build_record(
            "pay",
            &format!(r#""status":"not-applied","attempt":{}"#, u64::MAX),
        ),
    );
    scratch.assert_unchanged(|| {
        scratch
            .run_line("claim e j")
            .assert_error_code("attempt-too-large")
    });
}

#[test]
fn receipts_that_differ_only_in_a_trailing_newline_are_equal() {
    let scratch = Scratch::with_journal(JOURNAL);
    scratch
        .run(&[
            "record",
            "e",
            JOURNAL,
            "succeeded",
            "--receipt-text",
            "msg_81\n",
        ])
        .assert_exit_code(0);
    let resolve = "resolve pay j.jsonl succeeded --receipt-text msg_81 --note n";
    scratch.assert_unchanged(|| scratch.run_line(resolve).assert_exit_code(0));
}
