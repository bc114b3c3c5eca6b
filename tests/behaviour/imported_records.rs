//! Journals that were merged, exported or edited.

use idempotency_check::{AttemptRef, Decision, Journal, Outcome, Receipt};

use crate::support::{
    FILE_JOURNALS, Scratch, assert_message_contains, build_envelope, build_record,
    get_payload_hash, parse_envelope,
};

/// Returns the answer of `check` on a journal with one record of `pay` for each set of fields.
fn check_records(records: &[&str]) -> serde_json::Value {
    let scratch = Scratch::new();
    scratch.write(
        "j",
        Vec::from_iter(records.iter().map(|fields| build_record("pay", fields))).join("\n"),
    );
    scratch.run_line("check e j").parse_json()
}

#[test]
fn concatenated_copies_stay_in_doubt_until_resolved() {
    let scratch = Scratch::with_journal("a.jsonl");
    let script = "cp a.jsonl b.jsonl
        idempotency-check claim e a.jsonl && idempotency-check record e a.jsonl unknown &&
        idempotency-check claim e b.jsonl && idempotency-check record e b.jsonl not-applied --attempt 1 &&
        cat a.jsonl b.jsonl > j";
    scratch.run_shell(script).assert_exit_code(0);
    let answer = scratch
        .run_line("claim e j")
        .assert_answer(11, "outcome-unknown");
    assert_message_contains(&answer, "merge");
    scratch.assert_unchanged(|| {
        scratch
            .run_line("record e j not-applied --attempt 1")
            .assert_error_code("overlapping-attempts")
    });
    let resolve_result = scratch
        .run_line("resolve pay j not-applied --attempt 1 --note looked")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(resolve_result["records_seen"], 4);
    scratch
        .run_line("claim e j")
        .assert_answer(0, "not-applied");
}

#[test]
fn the_answer_explains_why_a_not_applied_record_does_not_release() {
    let (first_claim, second_claim) = (
        r#""status":"started","attempt":1"#,
        r#""status":"started","attempt":"2""#,
    );
    for (records, explanation) in [
        (
            &[r#""status":"timeout""#, r#""status":"not_applied""#][..],
            "names no attempt",
        ),
        (
            &[first_claim, r#""status":"not-applied","attempt":"one""#],
            "names no attempt",
        ),
        (
            &[second_claim, r#""status":"not-applied","attempt":"1""#],
            "is that of attempt 1",
        ),
        (
            &[second_claim, r#""status":"unknown","attempt":1"#],
            "is that of attempt 1",
        ),
        (
            &[
                first_claim,
                first_claim,
                r#""status":"not-applied","attempt":1"#,
            ],
            "merge",
        ),
        (
            &[r#""status":"not-applied","attempt":1,"records_seen":1"#],
            "every earlier record",
        ),
        (
            &[
                first_claim,
                r#""status":"not-applied","attempt":1,"records_seen":"all""#,
            ],
            "merge",
        ),
        (
            &[
                first_claim,
                r#""status":"not-applied","attempt":1,"records_seen":1,"records_seen":1"#,
            ],
            "merge",
        ),
        (
            &[
                r#""status":"done","ok":false"#,
                r#""status":"not-applied","attempt":1"#,
            ],
            "every earlier record",
        ),
        (
            &[r#""status":"not-applied","outcome":"succeeded","attempt":1"#],
            "contradicted",
        ),
        (
            &[r#""state":"not-applied","outcome":"timeout","attempt":1"#],
            "contradicted",
        ),
    ] {
        let answer = check_records(records);
        assert_eq!(answer["reason"], "outcome-unknown", "{records:?}");
        assert_message_contains(&answer, explanation);
    }
    for release in [
        r#""attempt":"2""#,
        r#""attempt":2,"records_seen":"1""#,
        r#""attempt":2,"records_seen":null,"state":null,"worker":7,"call":[]"#,
    ] {
        let release = format!(r#""status":"not-applied",{release}"#);
        assert_eq!(
            check_records(&[second_claim, &release])["reason"],
            "not-applied",
            "{release}"
        );
    }
}

#[test]
fn a_failure_indicator_vetoes_a_success_unless_it_is_in_the_receipt_of_an_explicit_success() {
    #[rustfmt::skip]
    let failure_indicators = [
        r#""error":"x""#, r#""errors":[{}]"#, r#""error":1"#, r#""isError":true"#, r#""is_error":true"#,
        r#""ok":false"#, r#""success":false"#, r#""statusCode":400"#, r#""status_code":"503""#,
        r#""state":"Failed""#, r#""outcome":"timeout""#, r#""conclusion":"cancelled""#, r#""result":"not_applied""#,
        r#""Status":"failed""#, r#""STATE":"pending""#, r#""succeeded":false"#, r#""Success":"False""#,
        r#""Error":"x""#, r#""IsError":true"#, r#""is-success":false"#, r#""StatusCode":500"#,
    ];
    #[rustfmt::skip]
    let neutral_fields = [
        r#""error":null"#, r#""error":false"#, r#""errors":0.0"#, r#""errors":[ ]"#, r#""error":{}"#, r#""error":"""#,
        r#""isError":false"#, r#""ok":true"#, r#""statusCode":399"#, r#""result":"sent""#, r#""data":{"error":1}"#,
        r#""Status":"succeeded""#, r#""succeeded":true"#, r#""Error":null"#,
    ];
    for (fields, decision) in [
        (&failure_indicators[..], "reconcile"),
        (&neutral_fields, "reuse-receipt"),
    ] {
        for field in fields {
            let at_top_level = format!(r#""status":"completed",{field}"#);
            assert_eq!(
                check_records(&[&at_top_level])["decision"],
                decision,
                "{at_top_level}"
            );
            let in_receipt = format!(r#""receipt":{{{field}}}"#);
            assert_eq!(
                check_records(&[&in_receipt])["decision"],
                decision,
                "{in_receipt}"
            );
            let explicit_success = format!(r#""status":"succeeded",{in_receipt}"#);
            assert_eq!(
                check_records(&[&explicit_success])["decision"],
                "reuse-receipt",
                "{explicit_success}"
            );
        }
    }
}

#[test]
fn a_failure_indicator_beside_a_receipt_is_matched_case_insensitively() {
    for (field, expected) in [
        (r#""Status":"failed""#, "reconcile"),
        (r#""Status":"declined""#, "reconcile"),
        (r#""OUTCOME":"rolled back""#, "reconcile"),
        (r#""succeeded":false"#, "reconcile"),
        (r#""Status":"Succeeded""#, "reuse-receipt"),
    ] {
        let record = format!(r#""receipt":{{"id":7}},{field}"#);
        assert_eq!(check_records(&[&record])["decision"], expected, "{record}");
    }
    assert_eq!(
        check_records(&[r#""receipt":{"Status":"declined"}"#])["decision"],
        "reconcile"
    );
}

#[test]
fn a_failed_or_partial_export_is_refused() {
    let scratch = Scratch::new();
    let success = build_record("pay", r#""status":"succeeded""#);
    let (batch, many_records) = (
        build_record("batch", r#""status":"done""#),
        vec![&*success; 1000].join(","),
    );
    let utf16_record = String::from_iter(success.chars().flat_map(|character| [character, '\0']));
    #[rustfmt::skip]
    let cases = [
        (r#"{"receipts":[],"error":"unauthorized"}"#.to_owned(), "export-failed", r#""error""#),
        (r#"{"status":"pending","receipts":[]}"#.into(), "export-failed", "j:1:"),
        (r#"{"receipts":[],"has_more":true}"#.into(), "export-paginated", "j:1:"),
        (r#"{"Status":"Failed","receipts":[]}"#.into(), "export-failed", "j:1:"),
        (r#"{"receipts":[],"Success":false}"#.into(), "export-failed", "j:1:"),
        (r#"{"receipts":[],"HasMore":true}"#.into(), "export-paginated", "j:1:"),
        (r#"{"receipts":[],"next-cursor":"x"}"#.into(), "export-paginated", "j:1:"),
        (r#"{"nextPageToken":"x","receipts":[]}"#.into(), "export-paginated", "j:1:"),
        (batch.replacen('{', &format!(r#"{{"receipts":[{success}],"#), 1), "nested-receipts", "j:1:"),
        (batch.replacen('{', &format!(r#"{{"receipts":[{many_records}],"#), 1), "record-outside-receipts", "j:1:"),
        (batch.replace('}', &format!(r#","receipts":[{many_records}]}}"#)), "nested-receipts", "j:1:"),
        (format!("{success}\n<<<<<<< HEAD\n{success}\n=======\n>>>>>>> b\n"), "conflict-marker", "j:2:1:"),
        (format!("[{success},\n=======\n{success}]"), "conflict-marker", "j:2:1:"),
        (format!("{success}\n{utf16_record}"), "utf16", "j:2:2:"),
    ];
    for (journal, code, detail) in cases {
        scratch.write("j", journal);
        scratch.assert_unchanged(|| {
            scratch
                .run_line("claim e j")
                .assert_error_code(code)
                .assert_stderr_contains(detail)
        });
    }
    scratch.write(
        "j",
        r#"{"ok":true,"error":null,"receipts":[],"has_more":false,"next":null}"#,
    );
    scratch
        .run_line("check e j")
        .assert_answer(0, "new-operation");
}

#[test]
fn a_new_id_with_an_invisible_character_is_blocked() {
    let scratch = Scratch::with_journal("j.jsonl");
    for (id, expected_text) in [
        ("\u{feff}pay", "character 1 of the id is U+FEFF"),
        ("pay\r", "character 4 of the id is U+000D"),
        ("é\u{a0}pay", "character 2 of the id is U+00A0"),
        ("pay\u{3000}", "U+3000"),
        ("p\u{1b}ay", "U+001B"),
        (" pay", "U+0020"),
        ("p\u{202e}ay", "U+202E"),
        ("p\u{2060}ay", "U+2060"),
    ] {
        scratch.write("e", build_envelope(id, 100));
        let answer = scratch
            .assert_unchanged(|| scratch.run_line("claim e j.jsonl"))
            .assert_answer(12, "invisible-characters");
        assert_message_contains(&answer, expected_text);
    }
    for valid_id in ["pay 1", "می\u{200c}خواهم", "👩\u{200d}💻"] {
        scratch.write("e", build_envelope(valid_id, 100));
        scratch.run_line("claim e j.jsonl").assert_exit_code(0);
    }
    // An id that is already in the journal is not blocked.
    scratch.write("e", build_envelope("old\r", 100));
    scratch.append(
        "j.jsonl",
        &build_record("old\r", r#""status":"not-applied","attempt":1"#),
    );
    scratch
        .run_line("claim e j.jsonl")
        .assert_answer(0, "not-applied");
}

#[test]
fn the_checksum_is_crc32_and_a_mismatch_prevents_every_execute() {
    for journal_name in FILE_JOURNALS {
        let scratch = Scratch::with_journal(journal_name);
        let stored = scratch
            .run(&["record", "e", journal_name, "succeeded", "--receipt", "7"])
            .assert_exit_code(0)
            .parse_json();
        assert_eq!(stored["record_crc32"], "d4f648dd");
        let (file, intact) = (
            Scratch::get_pay_shard_path(journal_name),
            scratch.read(&Scratch::get_pay_shard_path(journal_name)),
        );

        scratch.write(&file, intact.replace("\"pay\"", "\"pax\""));
        scratch.assert_unchanged(|| {
            for line in [
                "check e JOURNAL",
                "claim e JOURNAL",
                "list JOURNAL",
                "repair JOURNAL",
                "migrate JOURNAL new",
                "init JOURNAL",
            ] {
                scratch
                    .run_line(line)
                    .assert_error_code("checksum-mismatch")
                    .assert_stderr_contains(&format!("{file}:2:1:"))
                    .assert_stderr_contains("record_crc32");
            }
        });
        // A corrupt record never serves as a receipt, but the intact records stay readable.
        let altered_journal = intact.replace("\"attempt\":1", "\"attempt\":3");
        scratch.write(&file, &altered_journal);
        for command in ["check", "claim"] {
            scratch
                .run(&[command, "e", journal_name])
                .assert_error_code("checksum-mismatch");
        }
        scratch
            .run(&["history", "pay", journal_name])
            .assert_error_code("checksum-mismatch");
        scratch
            .run(&["history", "pay", journal_name, "--json"])
            .assert_error_code("checksum-mismatch");
        scratch.write(&file, intact.replace("\"pay\"", "\"pax\""));
        scratch
            .run(&["record", "e", journal_name, "succeeded", "--receipt", "8"])
            .assert_exit_code(0);
        assert_eq!(
            scratch
                .run(&["claim", "e", journal_name])
                .assert_exit_code(10)
                .parse_json()["receipt"],
            8
        );

        let reformatted_journal = intact
            .replace(",\"receipt\":7", "")
            .replace("\"pay\"", " \"p\\u0061y\" ");
        scratch.write(
            &file,
            reformatted_journal.replace("\"attempt\":1", "\"attempt\":\"1\""),
        );
        scratch.run(&["list", journal_name]).assert_exit_code(0);
    }
}

#[test]
fn no_flipped_bit_turns_an_answer_into_execute() {
    for journal_name in ["j.json", "j.jsonl"] {
        let scratch = Scratch::with_journal(journal_name);
        let open_journal = || Journal::open(scratch.path(journal_name)).unwrap();
        let envelopes = ["done", "running", "retried", "é"].map(|id| parse_envelope(id, 100));
        let [succeeded, running, retried, unknown] = &envelopes;
        let (journal, first_attempt) = (open_journal(), "1".parse().ok());
        for envelope in [succeeded, running, retried, unknown] {
            let _ = journal.claim(envelope).unwrap();
        }
        for (envelope, status, receipt) in [
            (succeeded, "succeeded", Receipt::text("r").ok()),
            (unknown, "unknown", None),
            (retried, "not-applied", None),
        ] {
            let outcome = Outcome::parse(status, receipt).unwrap();
            journal
                .record(AttemptRef::Envelope(envelope, first_attempt), &outcome)
                .unwrap();
        }
        let _ = journal.claim(retried).unwrap();

        let intact_bytes = scratch.read(journal_name).into_bytes();
        let file = std::fs::File::options()
            .write(true)
            .open(scratch.path(journal_name))
            .unwrap();
        for (offset, bit) in
            (0..intact_bytes.len()).flat_map(|offset| (0..8).map(move |bit| (offset, bit)))
        {
            let write_byte = |byte| {
                std::os::unix::fs::FileExt::write_all_at(&file, &[byte], offset as u64).unwrap()
            };
            write_byte(intact_bytes[offset] ^ 1 << bit);
            for envelope in &envelopes {
                let decision = open_journal().check(envelope).map(|answer| answer.decision);
                assert_ne!(
                    decision.ok(),
                    Some(Decision::Execute),
                    "{journal_name}: byte {offset}, bit {bit}"
                );
            }
            write_byte(intact_bytes[offset]);
        }
    }
}

#[test]
fn resolving_a_late_success_creates_no_duplicate() {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch.write("corrected", build_envelope("pay", 200));
    for line in [
        "claim e JOURNAL",
        "record e JOURNAL not-applied --attempt 1",
        "claim corrected JOURNAL",
        "record e JOURNAL succeeded --attempt 1",
    ] {
        scratch.run_line(line).assert_exit_code(0);
    }
    let resolve = |options: &str| {
        scratch
            .run_line(&format!("resolve pay j.jsonl succeeded --note n{options}"))
            .assert_exit_code(0)
    };
    let with_receipt = resolve(" --receipt 7");
    assert_eq!(
        (
            &with_receipt.parse_json()["payload_hash"],
            with_receipt.stderr.as_str()
        ),
        (&get_payload_hash(100).into(), "")
    );
    scratch.assert_unchanged(|| [resolve(" --receipt 7.0"), resolve("")]);
    scratch
        .run_line("list j.jsonl --duplicates")
        .assert_exit_code(0);
    let conflict_result = scratch.assert_unchanged(|| resolve(" --receipt 8"));
    assert!(
        conflict_result.stderr.contains("nothing was stored"),
        "{conflict_result:?}"
    );
}
