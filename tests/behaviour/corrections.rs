//! Overruling a success, and the other corrections that an operator makes to a journal.

use idempotency_check::{Json, Template};
use serde_json::json;

use crate::support::{
    CommandResult, Scratch, build_envelope, build_record, get_payload_hash, list_journal_kinds,
};

/// Creates `journal`, in which `pay` has succeeded with the receipt `"ch_1"`.
fn create_success(journal: &str) -> Scratch {
    let scratch = Scratch::with_journal(journal);
    scratch.run_line("claim e JOURNAL").assert_exit_code(0);
    scratch
        .run_line("record e JOURNAL succeeded --receipt-text ch_1")
        .assert_exit_code(0);
    scratch
}

fn run_overrule(scratch: &Scratch, arguments: &str) -> CommandResult {
    scratch.run_line(&format!(
        "resolve pay JOURNAL --overrule --note looked {arguments}"
    ))
}

fn get_receipt(scratch: &Scratch) -> serde_json::Value {
    scratch
        .run_line("claim e JOURNAL")
        .assert_exit_code(10)
        .parse_json()["receipt"]
        .take()
}

#[test]
fn an_incorrect_success_is_overruled_once_and_stays_in_the_history_in_every_store() {
    for scratch in list_journal_kinds().map(create_success) {
        scratch
            .run_line("resolve pay JOURNAL not-applied --attempt 1 --note looked")
            .assert_error_code("already-succeeded");
        run_overrule(&scratch, "not-applied").assert_usage_error("--attempt");
        run_overrule(&scratch, "not-applied --attempt 2").assert_error_code("attempt-not-claimed");

        let stored = run_overrule(&scratch, "not-applied --attempt 1")
            .assert_exit_code(0)
            .parse_json();
        assert_eq!(
            (&stored["overrule"], &stored["records_seen"]),
            (&json!(true), &json!(2))
        );
        assert_eq!(
            run_overrule(&scratch, "not-applied --attempt 1")
                .assert_exit_code(0)
                .parse_json(),
            stored
        );
        assert_eq!(
            scratch.run_line("list JOURNAL --json").parse_json()["status"],
            "not-applied"
        );
        assert_eq!(
            scratch
                .run_line("claim e JOURNAL")
                .assert_answer(0, "not-applied")["attempt"],
            2
        );
        run_overrule(&scratch, "succeeded --attempt 2").assert_error_code("nothing-to-overrule");
        scratch
            .run_line("record e JOURNAL succeeded --receipt-text ch_2")
            .assert_exit_code(0);

        // A replay of the first overrule, as from a shell's history, must not release attempt 2.
        run_overrule(&scratch, "not-applied --attempt 1").assert_error_code("attempt-stale");
        assert_eq!(get_receipt(&scratch), "ch_2");
        scratch
            .run_line("list JOURNAL --duplicates --unresolved")
            .assert_exit_code(0);
        assert_eq!(
            scratch
                .run_line("history pay JOURNAL --json")
                .parse_json_lines()
                .len(),
            5
        );
    }
}

#[test]
fn only_an_overrule_replaces_the_receipt_of_a_success_in_every_store() {
    for scratch in list_journal_kinds().map(create_success) {
        let resolve = |receipt| {
            let line =
                format!("resolve pay JOURNAL succeeded --note export --receipt-text {receipt}");
            scratch.run_line(&line).assert_exit_code(0).stderr
        };
        assert_eq!(resolve("ch_1"), "");
        assert!(resolve("ch_9").contains("nothing was stored"));
        assert_eq!(
            scratch
                .run_line("history pay JOURNAL --json")
                .parse_json_lines()
                .len(),
            2
        );

        run_overrule(&scratch, "succeeded --attempt 1 --receipt-text ch_9").assert_exit_code(0);
        assert_eq!(get_receipt(&scratch), "ch_9");
        scratch
            .run_line("list JOURNAL --duplicates")
            .assert_exit_code(0);
    }
}

#[test]
fn an_overrule_clears_a_duplicate_until_the_next_success_in_every_store() {
    for scratch in list_journal_kinds().map(create_success) {
        scratch
            .run_line("record e JOURNAL succeeded --receipt-text ch_2")
            .assert_exit_code(0);
        scratch
            .run_line("list JOURNAL --duplicates")
            .assert_exit_code(11);
        run_overrule(&scratch, "succeeded --attempt 1").assert_exit_code(0);
        scratch
            .run_line("list JOURNAL --duplicates")
            .assert_exit_code(0);
        assert_eq!(get_receipt(&scratch), "ch_1");
        scratch
            .run_line("record e JOURNAL succeeded --receipt-text ch_3")
            .assert_exit_code(0);
        scratch
            .run_line("list JOURNAL --duplicates")
            .assert_exit_code(11);
    }
}

#[test]
fn an_overrule_keeps_the_first_payload_unless_it_names_the_receipt_of_the_second() {
    for (option, kept_amount, dropped_amount) in
        [("", 100, 200), (" --receipt-text ch_2", 200, 100)]
    {
        let scratch = create_success("j.jsonl");
        let second_success = build_record("pay", r#""status":"ok","receipt":"ch_2""#);
        scratch.append(
            "j.jsonl",
            &second_success.replace(&get_payload_hash(100), &get_payload_hash(200)),
        );
        run_overrule(&scratch, &format!("succeeded --attempt 1{option}")).assert_exit_code(0);
        assert_eq!(
            scratch.run_line("list JOURNAL --json").parse_json()["payload_hash"],
            get_payload_hash(kept_amount)
        );
        for (amount, code) in [(kept_amount, 10), (dropped_amount, 12)] {
            scratch.write("e", build_envelope("pay", amount));
            scratch.run_line("claim e JOURNAL").assert_exit_code(code);
        }
    }
}

#[test]
fn an_overrule_before_a_merge_leaves_an_unknown_outcome_that_needs_resolve() {
    let scratch = create_success("j.jsonl");
    let shared_records = scratch.read("j.jsonl");
    run_overrule(&scratch, "not-applied --attempt 1").assert_exit_code(0);
    scratch.write("j.jsonl", shared_records + &scratch.read("j.jsonl"));
    scratch
        .run_line("claim e JOURNAL")
        .assert_answer(11, "outcome-unknown");
    scratch
        .run_line("list JOURNAL --unresolved")
        .assert_exit_code(11);
    scratch
        .run_line("record e JOURNAL not-applied --attempt 1")
        .assert_error_code("overlapping-attempts");
    scratch
        .run_line("resolve pay JOURNAL not-applied --attempt 1 --note looked")
        .assert_exit_code(0);
    scratch.run_line("claim e JOURNAL").assert_exit_code(0);
}

#[test]
#[cfg(target_os = "linux")]
fn an_overrule_is_refused_while_an_unreported_worker_is_running() {
    let scratch = Scratch::with_journal("j.jsonl");
    let mut worker = crate::workers::spawn_worker(&scratch);

    scratch
        .run_line("resolve pay JOURNAL succeeded --note found")
        .assert_exit_code(0);
    run_overrule(&scratch, "not-applied --attempt 1").assert_error_code("worker-alive");
    let clear_result = scratch
        .run_line("record --id pay --attempt 1 JOURNAL unknown")
        .assert_exit_code(0);
    assert_eq!(clear_result.parse_json()["status"], "unknown");
    scratch.run_line("check e JOURNAL").assert_exit_code(10);
    run_overrule(&scratch, "not-applied --attempt 1").assert_exit_code(0);
    worker.wait().unwrap();
}

#[test]
fn a_past_action_is_imported_by_id_and_payload_in_every_store() {
    for journal in list_journal_kinds() {
        let scratch = Scratch::with_journal(journal);
        scratch
            .run_line("record --id old JOURNAL succeeded")
            .assert_error_code("attempt-or-payload-required");
        scratch
            .run_line("record --id old --arg to=a JOURNAL succeeded --receipt-text msg_80")
            .assert_exit_code(0);
        assert_eq!(
            scratch
                .run_line("claim --id old --arg to=a JOURNAL")
                .assert_exit_code(10)
                .parse_json()["receipt"],
            "msg_80"
        );
        scratch
            .run_line("record --id old --arg to=b JOURNAL succeeded")
            .assert_error_code("envelope-blocked")
            .assert_stderr_contains("payload-conflict");
        scratch
            .run_line("record --id other\r --arg to=a JOURNAL succeeded")
            .assert_error_code("envelope-blocked")
            .assert_stderr_contains("invisible-characters");
    }
}

#[test]
fn an_id_imported_with_a_line_ending_blocks_regardless_of_its_hash() {
    let scratch = Scratch::new();
    scratch.write("j", build_record("payout/17\r", r#""status":"ok""#));
    let answer = scratch.run_line("claim --id payout/17 --arg n=17 j");
    assert_eq!(
        answer.assert_answer(12, "similar-operation-id")["recorded_id"],
        "payout/17\r"
    );
    scratch.write("j", build_record("PAYOUT/17", r#""status":"ok""#));
    scratch
        .run_line("claim --id payout/17 --arg n=17 j")
        .assert_exit_code(0);
}

#[test]
fn older_than_includes_far_future_timestamps_and_reads_any_utc_offset() {
    let scratch = Scratch::new();
    let format_future_time = |minutes: u64, offset: &str| {
        let time = std::time::SystemTime::now() + std::time::Duration::from_secs(minutes * 60);
        humantime::format_rfc3339_seconds(time)
            .to_string()
            .replace('Z', offset)
    };
    for (timestamp, is_listed) in [
        (format_future_time(525_600, "Z"), true),
        (format_future_time(2, "Z"), false),
        (format_future_time(120, "+02:00"), false),
        (format_future_time(0, "+02:00"), true),
    ] {
        scratch.write(
            "j",
            build_record("pay", &format!(r#""status":"started","at":"{timestamp}""#)),
        );
        scratch
            .run_line("list j --unresolved --older-than 1h")
            .assert_exit_code(if is_listed { 11 } else { 0 });
    }
}

#[test]
fn a_hashed_template_argument_can_be_any_value_except_null_or_blank() {
    let template = Template::new("mail-{to:hash}", Vec::new()).unwrap();
    let render_id = |recipient: &str| {
        let arguments =
            Json::parse("arguments", format!(r#"{{"to":{recipient}}}"#).as_bytes()).unwrap();
        template
            .seal(&arguments)
            .ok()
            .map(|envelope| envelope.id().as_str().to_owned())
    };
    assert_eq!(
        render_id(r#"{ "amount": 1e2 }"#),
        Some(format!("mail-{}", &get_payload_hash(100)[..16]))
    );
    assert_ne!(
        render_id(r#"["a","b"]"#).unwrap(),
        render_id(r#"" a\nb""#).unwrap()
    );
    assert_eq!([render_id("null"), render_id(r#"" ""#)], [None, None]);
    assert_eq!(Vec::from_iter(template.paths()), ["to"]);
}

#[test]
fn a_template_argument_with_leading_or_trailing_whitespace_is_refused() {
    let template = Template::new("invoice-{n}:pay", Vec::new()).unwrap();
    for value in ["7 ", "7\u{3000}", "\u{2009}7"] {
        let arguments =
            Json::parse("arguments", json!({"n": value}).to_string().as_bytes()).unwrap();
        let error = template.seal(&arguments).unwrap_err();
        assert_eq!(error.code(), "invalid-template");
        assert!(error.message().contains("space"), "{error}");
    }
}

#[test]
fn the_success_of_an_earlier_payload_is_not_attributed_to_a_later_payload() {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch
        .run_line("claim --id pay --arg eur=100 j.jsonl")
        .assert_exit_code(0);
    scratch
        .run_line("record --id pay --attempt 1 j.jsonl not-applied")
        .assert_exit_code(0);
    scratch
        .run_line("claim --id pay --arg eur=5 j.jsonl")
        .assert_exit_code(0);
    scratch
        .run_line("resolve pay j.jsonl succeeded --attempt 1 --note paid")
        .assert_error_code("attempt-payload-differs");
    scratch
        .run_line("record --id pay --attempt 1 j.jsonl succeeded")
        .assert_exit_code(0);
    scratch
        .run_line("claim --id pay --arg eur=100 j.jsonl")
        .assert_exit_code(10);
    scratch
        .run_line("claim --id pay --arg eur=5 j.jsonl")
        .assert_exit_code(12);
}

#[test]
fn recording_unknown_clears_each_worker_of_merged_claims_with_different_payloads() {
    let claim = build_record(
        "pay",
        r#""status":"started","attempt":1,"worker":{"host":"far","pid":7}"#,
    );
    let scratch = Scratch::new();
    scratch.write(
        "j",
        claim.clone() + &claim.replace(&get_payload_hash(100), &get_payload_hash(200)),
    );
    let resolve = "resolve pay j not-applied --attempt 1 --note looked";
    for record_unknown in [
        "record e j unknown",
        "record --id pay --attempt 1 j unknown",
    ] {
        scratch
            .run_line(resolve)
            .assert_error_code("worker-liveness-unknown");
        scratch.run_line(record_unknown).assert_exit_code(0);
    }
    scratch
        .run_line("record e j unknown")
        .assert_error_code("envelope-blocked")
        .assert_stderr_contains("payload-conflict");
    scratch.run_line(resolve).assert_exit_code(0);
}

#[test]
fn recording_a_success_again_restores_its_lost_hash_without_a_duplicate() {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch.append("j.jsonl", r#"{"operation_id":"pay","payl"#);
    scratch.run_line("repair j.jsonl").assert_exit_code(0);
    let resolve = "resolve pay j.jsonl succeeded --receipt-text ch_1 --note found";
    let refusal = scratch.assert_unchanged(|| scratch.run_line(resolve));
    refusal
        .assert_error_code("payload-hash-lost")
        .assert_stderr_contains("record --id=pay --payload-file FILE -- j.jsonl succeeded\n");
    // Version 0.2.0 stored this record instead of refusing the command.
    let legacy_success =
        r#"{"operation_id":"pay","payload_hash":"lost","status":"succeeded","receipt":"ch_1"}"#;
    scratch.append("j.jsonl", legacy_success);
    scratch
        .run_line("claim e j.jsonl")
        .assert_answer(12, "payload-conflict");
    assert_eq!(
        scratch
            .run_line("record e j.jsonl succeeded --receipt-text ch_1")
            .assert_exit_code(0)
            .stderr,
        ""
    );
    scratch.run_line("claim e j.jsonl").assert_exit_code(10);
    scratch
        .run_line("list j.jsonl --duplicates")
        .assert_exit_code(0);
}
