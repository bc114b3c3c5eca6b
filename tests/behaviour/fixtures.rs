//! Runs the real binary on every pair of an envelope and a journal in `fixtures/`.

use std::fs;

use assert_cmd::Command;
use predicates::str::{is_empty, starts_with};

use crate::support::BINARY;

/// The exit code, the decision and the reason.
type ExpectedAnswer = (i32, &'static str, &'static str);

const NEW: ExpectedAnswer = (0, "execute", "new-operation");
const RELEASED: ExpectedAnswer = (0, "execute", "not-applied");
const SUCCEEDED: ExpectedAnswer = (10, "reuse-receipt", "already-succeeded");
const RUNNING: ExpectedAnswer = (11, "reconcile", "no-outcome");
const UNKNOWN: ExpectedAnswer = (11, "reconcile", "outcome-unknown");
const CONFLICT: ExpectedAnswer = (12, "block", "payload-conflict");
const SIMILAR: ExpectedAnswer = (12, "block", "similar-operation-id");
const TAMPERED: ExpectedAnswer = (12, "block", "invalid-payload-hash");

const JOURNALS: [&str; 5] = [
    "receipts-empty.json",
    "receipts-succeeded.json",
    "receipts-started.jsonl",
    "receipts-failed.json",
    "receipts-not-applied.jsonl",
];

fn build_fixture_command() -> Command {
    let mut command = Command::new(BINARY);
    command.current_dir("fixtures");
    command
}

#[test]
fn every_envelope_gets_the_expected_answer_from_every_journal() {
    let table = [
        (
            "action-envelope.json",
            [NEW, SUCCEEDED, RUNNING, UNKNOWN, RELEASED],
        ),
        (
            "changed-envelope.json",
            [NEW, CONFLICT, CONFLICT, CONFLICT, RELEASED],
        ),
        (
            "respelled-envelope.json",
            [NEW, SIMILAR, SIMILAR, SIMILAR, NEW],
        ),
        ("tampered-envelope.json", [TAMPERED; 5]),
    ];
    for (envelope, answers) in table {
        for (journal, (code, decision, reason)) in JOURNALS.into_iter().zip(answers) {
            let expected_prefix = format!(r#"{{"decision":"{decision}","reason":"{reason}","#);
            let assertion = build_fixture_command().args([envelope, journal]).assert();
            assertion
                .code(code)
                .stdout(starts_with(expected_prefix))
                .stderr(is_empty());
        }
    }
    // The one additional file is `payload.json`.
    let tested_file_count = table.len() + JOURNALS.len() + 1;
    assert_eq!(
        fs::read_dir("fixtures").unwrap().count(),
        tested_file_count,
        "a fixture is untested"
    );
}

#[test]
fn sealing_the_payload_gives_the_envelope() {
    let seal_result = build_fixture_command()
        .args(["seal", "invoice-1042:send", "payload.json"])
        .assert();
    let mut envelope = fs::read_to_string("fixtures/action-envelope.json").unwrap();
    envelope.retain(|character| !character.is_whitespace());
    seal_result.success().stdout(envelope + "\n");
}
