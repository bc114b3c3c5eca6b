//! The idempotency key that a worker sends to the provider.

use sha2::{Digest, Sha256};

use crate::support::{Scratch, build_envelope, get_payload_hash};

/// Computes the key of operation `pay` by the manual's formula, without the code under test.
pub fn compute_expected_key(amount: u32, generation: u32) -> String {
    let digits = hex::encode(Sha256::digest(format!(
        "{}\n{generation}\npay",
        get_payload_hash(amount)
    )));
    let variant = u8::from_str_radix(&digits[16..17], 16).unwrap() & 3 | 8;
    // The layout of a version 4 UUID.
    format!(
        "{}-{}-4{}-{variant:x}{}-{}",
        &digits[..8],
        &digits[8..12],
        &digits[13..16],
        &digits[17..20],
        &digits[20..32]
    )
}

/// Runs one attempt for each step on a new journal. A step has the payload's amount, the expected
/// generation of the key, and the commands that end the attempt.
fn assert_key_generations(steps: &[(u32, u32, &[&str])]) {
    let scratch = Scratch::with_journal("j.jsonl");
    for (attempt, &(amount, generation, outcome_commands)) in (1..).zip(steps) {
        scratch.write("e", build_envelope("pay", amount));
        let expected = compute_expected_key(amount, generation);
        assert_eq!(
            scratch
                .claim_and_exit("j.jsonl")
                .assert_exit_code(0)
                .parse_json()["key"],
            expected,
            "{attempt}: {steps:?}"
        );
        let answer = scratch
            .run_line("check e j.jsonl")
            .assert_exit_code(11)
            .parse_json();
        assert!(answer["key"] == expected && answer["record"]["key"] == expected);
        for outcome_command in outcome_commands {
            scratch
                .run_line(&format!("{outcome_command} --attempt {attempt}"))
                .assert_exit_code(0);
        }
    }
}

const RECORD_NOT_APPLIED: &str = "record e j.jsonl not-applied";
const RECORD_UNKNOWN: &str = "record e j.jsonl unknown";
const RECORD_SUCCEEDED: &str = "record e j.jsonl succeeded";
const RESOLVE_NOT_APPLIED: &str = "resolve pay j.jsonl not-applied --note looked";
const OVERRULE_SUCCESS: &str = "resolve pay j.jsonl not-applied --note wrong --overrule";

#[test]
fn the_key_changes_when_the_worker_records_not_applied_or_the_payload_changes() {
    assert_key_generations(&[
        (100, 0, &[RECORD_NOT_APPLIED]),
        (100, 1, &[RECORD_NOT_APPLIED]),
        (200, 0, &[RECORD_NOT_APPLIED]),
        (100, 2, &[]),
    ]);
}

#[test]
fn the_key_is_reused_once_an_attempt_with_it_was_in_doubt() {
    assert_key_generations(&[
        (100, 0, &[RESOLVE_NOT_APPLIED]),
        (100, 0, &[RECORD_NOT_APPLIED]),
        (200, 0, &[RECORD_NOT_APPLIED]),
        (100, 0, &[]),
    ]);
    assert_key_generations(&[
        (100, 0, &[RECORD_NOT_APPLIED]),
        (100, 1, &[RECORD_UNKNOWN, RECORD_NOT_APPLIED]),
        (100, 1, &[]),
    ]);
}

#[test]
fn the_key_changes_after_an_overrule() {
    assert_key_generations(&[
        (
            100,
            0,
            &[RECORD_UNKNOWN, RECORD_SUCCEEDED, OVERRULE_SUCCESS],
        ),
        (100, 1, &[RECORD_NOT_APPLIED]),
        (100, 2, &[]),
    ]);
}

#[test]
fn the_key_of_a_truncated_claim_is_reused_after_a_repair() {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch.append("j.jsonl", r#"{"operation_id":"pay","payl"#);
    scratch.run_line("repair j.jsonl").assert_exit_code(0);
    for (attempt, outcome_command) in [(1, RESOLVE_NOT_APPLIED), (2, RECORD_NOT_APPLIED)] {
        scratch
            .run_line(&format!("{outcome_command} --attempt {attempt}"))
            .assert_exit_code(0);
        assert_eq!(
            scratch.run_line("claim e j.jsonl").parse_json()["key"],
            compute_expected_key(100, 0)
        );
    }
}
