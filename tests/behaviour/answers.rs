//! The output of `check` and `hash`.

use serde_json::{Value, json};

use crate::support::{
    Scratch, assert_message_contains, build_envelope, build_record, get_payload_hash,
};

/// Returns the keys of `answer` that not every answer has, separated by spaces.
fn list_extra_fields(answer: &Value) -> String {
    let common_fields = [
        "decision",
        "reason",
        "message",
        "operation_id",
        "payload_hash",
    ];
    assert!(
        common_fields.iter().all(|key| answer[key].is_string()),
        "{answer}"
    );
    let keys = answer.as_object().unwrap().keys().map(String::as_str);
    Vec::from_iter(keys.filter(|key| !common_fields.contains(key))).join(" ")
}

#[test]
fn each_reason_has_its_specific_fields_and_message() {
    let scratch = Scratch::new();
    let check_journal = |journal: String, code, reason, expected_text: &str| {
        scratch.write("j", journal);
        let answer = scratch
            .assert_unchanged(|| scratch.run_line("check e j"))
            .assert_answer(code, reason);
        assert_message_contains(&answer, expected_text);
        answer
    };
    let claim_record = build_record(
        "pay",
        r#""status":"started","attempt":3,"at":"2001-01-01T00:00:00Z""#,
    );

    let new = check_journal("[]".into(), 0, "new-operation", "nothing was reserved");
    assert_eq!(list_extra_fields(&new), "");
    let release = build_record("pay", r#""status":"not-applied","attempt":1"#);
    let release_result = check_journal(release, 0, "not-applied", "Claim");
    assert_eq!(list_extra_fields(&release_result), "");
    let success_result = check_journal(
        build_record("pay", r#""status":"ok""#),
        10,
        "already-succeeded",
        "receipt",
    );
    assert_eq!(
        (
            list_extra_fields(&success_result).as_str(),
            &success_result["receipt"]
        ),
        ("receipt record", &Value::Null)
    );

    let running_result = check_journal(claim_record.clone(), 11, "no-outcome", "is running");
    assert_eq!(
        (
            list_extra_fields(&running_result).as_str(),
            &running_result["attempt"]
        ),
        ("attempt record", &json!(3))
    );
    let journal_with_late_outcome =
        claim_record.clone() + &build_record("pay", r#""status":"Timed Out","attempt":1"#);
    let unknown = check_journal(
        journal_with_late_outcome,
        11,
        "outcome-unknown",
        "\"Timed Out\"",
    );
    assert_eq!(
        (&unknown["attempt"], &unknown["record"]["attempt"]),
        (&json!(3), &json!(1))
    );

    let conflict = check_journal(
        claim_record.replace(&get_payload_hash(100), "junk"),
        12,
        "payload-conflict",
        "original payload",
    );
    assert_eq!(
        (
            list_extra_fields(&conflict).as_str(),
            &conflict["recorded_hash"]
        ),
        ("record recorded_hash", &json!("junk"))
    );
    let similar_id_result = check_journal(
        claim_record.replace("\"pay\"", "\"Pay \""),
        12,
        "similar-operation-id",
        "\"Pay \"",
    );
    assert_eq!(
        (
            list_extra_fields(&similar_id_result).as_str(),
            &similar_id_result["recorded_id"]
        ),
        ("recorded_id", &json!("Pay "))
    );

    scratch.write("e", build_envelope("pay", 100).replace(":100", ":200"));
    let tampered_result = check_journal("[]".into(), 12, "invalid-payload-hash", "Restore");
    assert_eq!(list_extra_fields(&tampered_result), "declared_hash");
    assert_eq!(
        (
            &tampered_result["declared_hash"],
            &tampered_result["payload_hash"]
        ),
        (&json!(get_payload_hash(100)), &json!(get_payload_hash(200)))
    );
}

#[test]
fn the_first_receipt_is_returned_with_its_exact_digits() {
    let scratch = Scratch::new();
    let build_success =
        |receipt: &str| build_record("pay", &format!(r#""status":"ok","receipt":{receipt}"#));
    for receipt in [
        "0",
        "false",
        "1.10",
        r#"{"z":12345678901234567890123,"a":"\u00e9","a":1e999}"#,
    ] {
        let multiline_receipt = receipt.replace(',', ",\n ");
        scratch.write(
            "j",
            [
                build_success("null"),
                build_success(&multiline_receipt),
                build_success("\"later\""),
            ]
            .join("\n"),
        );
        let answer = scratch.run_line("check e j").assert_exit_code(10).stdout;
        assert!(
            answer.ends_with(&format!(
                "\"receipt\":{receipt}}},\"receipt\":{receipt}}}\n"
            )),
            "{answer}"
        );
        assert_eq!(
            scratch
                .run_line("check e j --field receipt")
                .assert_exit_code(10)
                .stdout,
            format!("{receipt}\n")
        );
    }
}

#[test]
fn field_prints_a_raw_value_and_explains_a_refusal_on_stderr() {
    let scratch = Scratch::with_journal("j.jsonl");
    let run_with_field = |line: &str, code| {
        let result = scratch.run_line(line).assert_exit_code(code);
        (
            result.stdout,
            result.stderr.starts_with("Do not run the action"),
        )
    };
    assert_eq!(
        run_with_field("--field decision e j.jsonl", 0),
        ("execute\n".into(), false)
    );
    assert_eq!(
        run_with_field("check e j.jsonl --field attempt", 0),
        (String::new(), false)
    );
    scratch.assert_unchanged(|| {
        scratch
            .run_line("claim e j.jsonl --field atempt")
            .assert_usage_error("invalid value")
    });
    assert_eq!(
        run_with_field("--lock-timeout 1 claim e j.jsonl --field attempt", 0),
        ("1\n".into(), false)
    );
    assert_eq!(
        run_with_field("claim e j.jsonl --field receipt", 11),
        (String::new(), true)
    );
    scratch
        .run(&[
            "record",
            "e",
            "j.jsonl",
            "succeeded",
            "--receipt-text",
            "-a \"b\"\\n",
        ])
        .assert_exit_code(0);
    assert_eq!(
        run_with_field("claim e j.jsonl --field=receipt", 10),
        ("-a \"b\"\\n\n".into(), false)
    );
}

#[test]
fn extra_envelope_fields_are_reported_and_not_hashed() {
    let scratch = Scratch::with_journal("j.json");
    let with_extra_fields =
        build_envelope("pay", 100).replacen('{', "\u{feff}{\"trace\":1e999,\r\n\"amount\":5,", 1);
    scratch.write(
        "e",
        with_extra_fields.replace(
            &get_payload_hash(100),
            &format!("sha256:{}", get_payload_hash(100).to_uppercase()),
        ),
    );
    let answer = scratch
        .run_shell("idempotency-check - j.json < e")
        .assert_answer(0, "new-operation");
    assert_eq!(
        (&answer["ignored_fields"], &answer["payload_hash"]),
        (&json!(["amount", "trace"]), &json!(get_payload_hash(100)))
    );
}

#[test]
fn hash_needs_only_the_payload() {
    let scratch = Scratch::new();
    scratch.write("e", r#"{"payload": {"to": "a", "amount": 100}}"#);
    let expected = "bfd5db155a5de67c9afcf0cdbd060d802b923953c7ee93ca0fc14c447bdc5d58\n";
    assert_eq!(
        scratch.run_line("hash e").assert_exit_code(0).stdout,
        expected
    );
    assert_eq!(
        scratch
            .run_line("hash e --canonical")
            .assert_exit_code(0)
            .stdout,
        r#"{"amount":100,"to":"a"}"#
    );
    scratch.write("e", r#"{"payload": null}"#);
    assert_eq!(
        scratch
            .run_line("hash e --canonical")
            .assert_exit_code(0)
            .stdout,
        "null"
    );
}
