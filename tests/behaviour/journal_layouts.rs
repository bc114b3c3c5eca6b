//! Journal layouts that users and other programs write.

use crate::support::{Scratch, build_record, list_record_shapes};

#[test]
fn every_layout_gives_the_same_answer_from_a_file_and_a_pipe() {
    let scratch = Scratch::new();
    for layout in list_record_shapes() {
        scratch.write("j", &layout);
        let answer = scratch
            .run_line("check e j")
            .assert_answer(10, "already-succeeded");
        assert_eq!(answer["receipt"]["id"], 7, "{layout}");
        for pipeline in [
            "cat j | idempotency-check e -",
            "cat j | idempotency-check e /dev/stdin",
        ] {
            assert_eq!(
                scratch
                    .run_shell(pipeline)
                    .assert_exit_code(10)
                    .parse_json(),
                answer
            );
        }
    }
}

#[test]
fn a_large_journal_is_read_in_order_and_errors_have_the_correct_line_number() {
    let scratch = Scratch::new();
    // The receipts contain nested records, which a parallel scan could mistake for record
    // boundaries.
    let nested_record = build_record("pay", r#""status":"succeeded""#);
    let lines = (1..=24_000).map(|index| match index % 1000 {
        0 => build_record(
            "pay",
            &format!(r#""status":"started","attempt":{}"#, index / 1000),
        ),
        _ => build_record(
            &format!("other-{index}"),
            &format!(r#""receipt":[{nested_record},{nested_record}]"#),
        ),
    });
    let lines = Vec::from_iter(lines);
    for (prefix, separator, suffix) in [("", "\n", "\n"), ("[", ",\r\n", "]")] {
        scratch.write("j", format!("{prefix}{}{suffix}", lines.join(separator)));
        let history = scratch
            .run_line("history pay j --json")
            .assert_exit_code(0)
            .parse_json_lines();
        assert!(
            history
                .iter()
                .map(|record| record["attempt"].as_u64().unwrap())
                .eq(1..=24)
        );

        for line_number in [19_001, 20_001, 21_001] {
            let mut corrupt_lines = lines.clone();
            corrupt_lines[line_number - 1] = r#"{"operation_id":"x"}"#.to_owned();
            scratch.write(
                "j",
                format!("{prefix}{}{suffix}", corrupt_lines.join(separator)),
            );
            scratch
                .run_line("check e j")
                .assert_error_code("record-field-missing")
                .assert_stderr_contains(&format!("j:{line_number}:1:"))
                .assert_stderr_contains("payload_hash");
        }
    }
}

#[test]
fn only_a_recognized_success_status_or_receipt_means_success() {
    let scratch = Scratch::new();
    let assert_answers = |code, reason, cases: &[&str]| {
        for fields in cases {
            scratch.write("j", build_record("pay", fields));
            let result = scratch.run_line("check e j");
            assert_eq!(
                (result.code, result.parse_json()["reason"].as_str()),
                (Some(code), Some(reason)),
                "{fields}"
            );
        }
    };
    for status in [
        "succeeded",
        "Success",
        "COMPLETED",
        "committed",
        "applied",
        "executed",
        " done ",
        "ok",
    ] {
        assert_answers(
            10,
            "already-succeeded",
            &[&format!(r#""status":"{status}""#)],
        );
    }
    assert_answers(
        10,
        "already-succeeded",
        &[
            r#""outcome":"sent","state":"done""#,
            r#""outcome":"ok""#,
            r#""receipt":"msg_1""#,
            r#""receipt":{"id":1}"#,
            r#""receipt":{"status":"OK"}"#,
        ],
    );
    assert_answers(
        0,
        "not-applied",
        &[
            r#""status":"Not_Applied","attempt":1"#,
            r#""state":" not applied","attempt":"1""#,
        ],
    );
    assert_answers(11, "no-outcome", &[r#""state":"done","status":"STARTED""#]);
    assert_answers(
        11,
        "outcome-unknown",
        &[
            r#""status":"failed","receipt":{"id":1}"#,
            r#""status":"""#,
            r#""status":"notapplied""#,
            r#""status":null,"state":"not-applied""#,
            r#""status":500,"receipt":{"id":1}"#,
            r#""receipt":null"#,
            r#""receipt":"""#,
            r#""receipt":{ }"#,
            r#""receipt":[1]"#,
            r#""receipt":true"#,
            r#""receipt":{"status":"not-applied"}"#,
            r#""receipt":{"status":200}"#,
            r#""receipt":{"status":"ok","status":"failed"}"#,
        ],
    );
}

#[test]
fn one_invalid_record_makes_the_file_unreadable_for_every_operation() {
    let scratch = Scratch::new();
    let valid_record = build_record("other", r#""status":"started""#);
    let too_deep = format!(r#""receipt":{}{}"#, "[".repeat(101), "]".repeat(101));
    #[rustfmt::skip]
    let cases = [
        (r#"{"payload_hash":"h","status":"ok"}"#.into(), "record-field-missing", "no operation_id"),
        (r#"{"operation_id":7,"payload_hash":"h","status":"ok"}"#.into(), "not-a-string", "operation_id"),
        (r#"{"operation_id":"x","payload_hash":null,"status":"ok"}"#.into(), "null-field", "payload_hash"),
        (r#"["x","h","ok"]"#.into(), "record-not-object", "j:2:1:"),
        (r#"{"journal_format":1,"records":[]}"#.into(), "record-field-missing", "no operation_id"),
        (build_record(" ", r#""status":"ok""#), "blank-id", "j:2:1:"),
        (build_record(&"x".repeat(1025), r#""status":"ok""#), "id-too-long", "1024 bytes"),
        (build_record("x", r#""note":"no status""#), "record-field-missing", "no status"),
        (build_record("x", r#""status":null"#), "record-field-missing", "no status"),
        (build_record("x", r#""status":null,"status":"ok""#), "duplicate-key", r#""status""#),
        (build_record("x", r#""status":"ok","operation_id":"pay""#), "duplicate-key", r#""operation_id""#),
        (build_record("x", r#""status":"ok","attempt":1,"attempt":2"#), "duplicate-key", r#""attempt""#),
        (build_record("x", r#""status":"ok","attempt":1e30"#), "attempt-too-large", "j:2:1:"),
        (build_record("x", r#""status":'ok'"#), "json-syntax", "j:2:112:"),
        (build_record("x", r#""status":"ok","#), "json-syntax", "j:2:117:"),
        (build_record("x", &too_deep), "json-too-deep", "100"),
    ];
    for (invalid, code, detail) in cases {
        for journal in [
            format!("{valid_record}\n{invalid}\n{valid_record}\n"),
            format!("[{valid_record},\r{invalid},\r{valid_record}]"),
        ] {
            scratch.write("j", journal);
            scratch
                .run_line("check e j")
                .assert_error_code(code)
                .assert_stderr_contains("error: j:2:")
                .assert_stderr_contains(detail);
        }
    }
}

#[test]
fn a_file_with_records_that_would_be_ignored_is_refused() {
    let scratch = Scratch::new();
    let success = build_record("pay", r#""status":"succeeded""#);
    #[rustfmt::skip]
    let cases = [
        (String::new(), "journal-blank", "j:"),
        ("\u{feff} \r\n".into(), "journal-blank", "j:"),
        ("{}".into(), "record-field-missing", "j:1:1:"),
        ("null".into(), "record-not-object", "j:1:1:"),
        (r#"{"receipts":null}"#.into(), "receipts-not-array", "j:1:13:"),
        (format!(r#"{{"records":[{success}]}}"#), "record-field-missing", "no operation_id"),
        (format!(r#"{{"receipts":[],"old":{{"x":[{success}]}}}}"#), "record-outside-receipts", "j:1:"),
        (r#"{"old":{"oper\u0061tion_id":1},"receipts":[]}"#.into(), "record-outside-receipts", "j:1:"),
        (format!(r#"{{"receipts":[{success}],"receipts":[]}}"#), "duplicate-key", r#""receipts""#),
        (format!("[]\n{success}"), "json-trailing-text", "j:2:1:"),
        (format!("{{\"receipts\":[]}}\n{success}"), "json-trailing-text", "j:2:1:"),
        (format!("{success}\n{{\"receipts\":[]}}"), "record-field-missing", "j:2:1:"),
        (format!("[{success},]"), "json-syntax", "j:1:128:"),
        (format!("[{success}"), "json-truncated", "j:1:"),
        (r#"{"receipts":[]"#.into(), "json-truncated", "j:1:"),
        (r#"{"journal_format":2}"#.into(), "unknown-format", "upgrade"),
        (r#"{"journal_format":2,"more":1}"#.into(), "unknown-format", "upgrade"),
        (r#"{"receipts":[],"journal_format":"1"}"#.into(), "unknown-format", "upgrade"),
    ];
    for (journal, code, detail) in cases {
        scratch.write("j", journal);
        scratch.assert_unchanged(|| {
            ["check e j", "claim e j", "list j", "init j"].map(|line| {
                scratch
                    .run_line(line)
                    .assert_error_code(code)
                    .assert_stderr_contains(detail)
            })
        });
    }
    scratch.write("j", b"[\n  \"caf\xe9\"]");
    scratch
        .run_line("check e j")
        .assert_error_code("not-utf8")
        .assert_stderr_contains("j:2:7:");
}
