//! Commands that take `--id` and a payload option instead of an envelope file.

use serde_json::json;

use crate::support::{Scratch, assert_message_contains, build_record, get_payload_hash};

#[test]
fn an_id_and_a_payload_are_equivalent_to_a_sealed_envelope() {
    let scratch = Scratch::with_journal("j.jsonl");
    for (options, payload) in [
        ("", "null"),
        (r#"--payload '{"b": 1.0, "a": [2]}'"#, r#"{"a":[2],"b":1}"#),
        ("--payload -5", "-5"),
        ("--payload-file p", "[1]"),
        ("--payload-file - < p", "[1]"),
        (
            r#"--arg to='a="b"' --arg n=1 --arg empty="#,
            r#"{"empty":"","n":"1","to":"a=\"b\""}"#,
        ),
    ] {
        scratch.write("p", payload);
        let seal_result = scratch
            .run_shell("idempotency-check seal -- -pay p | idempotency-check - j.jsonl")
            .assert_exit_code(0);
        let inline_result = scratch
            .run_shell(&format!(
                "idempotency-check check j.jsonl --id=-pay {options}"
            ))
            .assert_exit_code(0);
        assert_eq!(inline_result.stdout, seal_result.stdout, "{options}");
    }
    #[rustfmt::skip]
    let usage_errors = [
        ("claim --id pay e j.jsonl", "unexpected argument"),
        ("claim e j.jsonl --arg a=1", "--id"),
        ("claim --id pay --arg a j.jsonl", "NAME=VALUE"),
        ("claim --id pay --arg a=1 --payload 1 j.jsonl", "cannot be used with"),
        ("list j.jsonl --older-than 18446744073709551615s1000000000ns", "for '--older-than"),
        ("claim --id pay -h", "nothing was done"),
    ];
    for (line, message) in usage_errors {
        scratch.assert_unchanged(|| scratch.run_line(line).assert_usage_error(message));
    }
    #[rustfmt::skip]
    let coded_errors = [
        ("claim --id= j.jsonl", "blank-id", "--id"),
        ("claim --id pay --arg a=1 --arg a=2 j.jsonl", "duplicate-key", r#""a""#),
        ("claim --id pay --payload {a} j.jsonl", "json-syntax", "--payload: payload:1:2:"),
        ("check --id pay --payload-file - -", "stdin-used-twice", "standard input"),
        ("record --id pay j.jsonl succeeded", "attempt-or-payload-required", "--attempt"),
        ("record --id pay --attempt 1 j.jsonl succeeded", "operation-not-found", r#""pay""#),
    ];
    for (line, code, detail) in coded_errors {
        scratch
            .assert_unchanged(|| scratch.run_line(line))
            .assert_error_code(code)
            .assert_stderr_contains(detail);
    }
    assert_eq!(
        scratch
            .run_line("claim e j.jsonl --note --id")
            .assert_exit_code(0)
            .parse_json()["operation_id"],
        "pay"
    );
}

#[test]
fn a_record_by_id_uses_the_payload_hash_of_its_attempt() {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch
        .run_line(r#"claim --id pay --payload {"amount":100} JOURNAL"#)
        .assert_exit_code(0);
    scratch
        .run_line("record --id pay --attempt 1 JOURNAL not-applied")
        .assert_exit_code(0);
    scratch
        .run_line(r#"claim --id pay --payload {"amount":200} JOURNAL"#)
        .assert_exit_code(0);
    scratch
        .run_line("record --id pay --attempt 3 JOURNAL succeeded")
        .assert_error_code("attempt-not-claimed");
    assert_eq!(
        scratch
            .run_line("record --id pay --attempt 2 JOURNAL unknown")
            .assert_exit_code(0)
            .parse_json()["payload_hash"],
        get_payload_hash(200)
    );
    assert_eq!(
        scratch
            .run_line("record --id pay --attempt 1 JOURNAL succeeded")
            .assert_exit_code(0)
            .parse_json()["payload_hash"],
        get_payload_hash(100)
    );

    scratch.append(
        "j.jsonl",
        &build_record("pay", r#""status":"started","attempt":2"#),
    );
    scratch
        .run_line("record --id pay --attempt 2 JOURNAL succeeded")
        .assert_error_code("attempt-ambiguous");
}

#[test]
fn a_text_file_is_stored_byte_for_byte_up_to_the_limit() {
    let largest_text = "\u{1b}".repeat(16 << 20);
    for text in ["\u{feff}a\0\r\n\n", "", &largest_text] {
        let scratch = Scratch::with_journal("j.jsonl");
        scratch.write("r", text);
        scratch
            .run_shell("idempotency-check record e j.jsonl succeeded --receipt-text-file - <r")
            .assert_exit_code(0);
        assert!(
            scratch
                .run_line("check e j.jsonl --field record.receipt")
                .assert_exit_code(10)
                .stdout
                == format!("{text}\n")
        );
    }
    let scratch = Scratch::with_journal("j.jsonl");
    for (bytes, code, detail) in [
        (b"\xff".to_vec(), "not-utf8", "error: r:"),
        ((largest_text + "x").into_bytes(), "too-large", "16 MiB"),
    ] {
        scratch.write("r", bytes);
        scratch
            .run_line("record e j.jsonl succeeded --receipt-text-file r")
            .assert_error_code(code)
            .assert_stderr_contains(detail);
    }
}

#[test]
fn a_conflict_reports_the_status_and_with_a_kept_payload_the_differing_fields() {
    let scratch = Scratch::with_journal("j.jsonl");
    let check_conflicting_payload = |id| {
        let line = format!(r#"check --id {id} --payload {{"to":"a","amount":2,"new":1}} j.jsonl"#);
        scratch
            .run_line(&line)
            .assert_answer(12, "payload-conflict")
    };
    let payload = r#"--payload {"amount":1,"old":1,"to":"\u0061"}"#;
    scratch
        .run_line(&format!("claim --id plain {payload} j.jsonl"))
        .assert_exit_code(0);
    assert!(
        !scratch.read("j.jsonl").contains("amount")
            && check_conflicting_payload("plain").get("differs").is_none()
    );

    scratch
        .run_line(&format!("claim --id kept {payload} j.jsonl --keep-payload"))
        .assert_exit_code(0);
    for (status, expected_text) in [
        ("unknown", "attempt 1 is in doubt"),
        ("succeeded", "succeeded with"),
    ] {
        scratch
            .run_line(&format!("record --id kept --attempt 1 j.jsonl {status}"))
            .assert_exit_code(0);
        let answer = check_conflicting_payload("kept");
        assert_eq!(
            (&answer["differs"], &answer["record"]["status"]),
            (&json!(["amount", "new", "old"]), &json!(status))
        );
        assert_message_contains(&answer, expected_text);
    }

    scratch.write("p", format!("[\"{}\"]", "x".repeat(16 << 20)));
    scratch.assert_unchanged(|| {
        scratch
            .run_line("claim --id big --payload-file p --keep-payload j.jsonl")
            .assert_error_code("too-large")
            .assert_stderr_contains("16 MiB")
    });
}

#[test]
fn a_waiting_claim_holds_no_lock_and_answers_from_the_new_outcome() {
    for (outcome, expected_codes) in [
        ("succeeded", [10, 10]),
        ("unknown", [11, 11]),
        ("not-applied", [0, 11]),
    ] {
        let scratch = Scratch::with_journal("j.jsonl");
        scratch.run_line("claim e j.jsonl").assert_exit_code(0);
        scratch
            .run_line("claim e j.jsonl --wait 0.05")
            .assert_answer(11, "no-outcome");
        let waiters = [(); 2].map(|()| {
            scratch
                .build_checker_command(&["claim", "e", "j.jsonl", "--wait", "2"])
                .spawn()
                .unwrap()
        });
        std::thread::sleep(std::time::Duration::from_millis(100));
        scratch
            .run_line(&format!(
                "record e j.jsonl {outcome} --attempt 1 --lock-timeout 1"
            ))
            .assert_exit_code(0);
        let mut exit_codes =
            waiters.map(|waiter| waiter.wait_with_output().unwrap().status.code().unwrap());
        exit_codes.sort_unstable();
        assert_eq!(exit_codes, expected_codes);
    }
}

#[test]
fn the_monitoring_command_lists_only_old_in_doubt_operations_and_duplicates() {
    let scratch = Scratch::with_journal("j.jsonl");
    let list_alerts = |code| {
        let rows = scratch
            .run_line("list j.jsonl --unresolved --duplicates --older-than 10m --json")
            .assert_exit_code(code);
        Vec::from_iter(
            rows.parse_json_lines()
                .iter()
                .map(|row| row["operation_id"].as_str().unwrap().to_owned()),
        )
    };
    let append_record =
        |id, fields: &str| scratch.append("j.jsonl", &(build_record(id, fields) + "\n"));
    let build_old_fields =
        |status| format!(r#""status":"{status}","at":"2001-01-01T00:00:00.5+00:00""#);
    scratch.run_line("claim e j.jsonl").assert_exit_code(0);
    append_record("done", &build_old_fields("succeeded"));
    assert!(list_alerts(0).is_empty());
    append_record("old", &build_old_fields("started"));
    append_record("undated", r#""status":"started","at":"monday""#);
    append_record("twice", &build_old_fields("succeeded"));
    append_record(
        "twice",
        &(build_old_fields("succeeded") + r#","attempt":2"#),
    );
    assert_eq!(list_alerts(11), ["old", "twice", "undated"]);
    assert_eq!(
        scratch
            .run_line("list j.jsonl --duplicates --json")
            .assert_exit_code(11)
            .parse_json()["operation_id"],
        "twice"
    );
    assert_eq!(
        scratch
            .run_line("list j.jsonl --older-than 2h --json")
            .assert_exit_code(0)
            .parse_json_lines()
            .len(),
        4
    );
}
