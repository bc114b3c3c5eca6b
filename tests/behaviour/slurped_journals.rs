//! `jq -s . journal.jsonl` makes an array whose first item is the format marker.

use crate::support::{Scratch, build_envelope};

/// Creates `j.json` with the records of the succeeded operation `pay`, as `jq -s .` prints them.
fn create_slurped_journal() -> Scratch {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch.run_line("claim e j.jsonl").assert_exit_code(0);
    scratch
        .run_line("record e j.jsonl succeeded --receipt-text tx_81")
        .assert_exit_code(0);
    let items = scratch.run_shell("cat j.jsonl").parse_json_lines();
    assert_eq!(items[0].to_string(), r#"{"journal_format":1}"#);
    scratch.write("j.json", serde_json::to_string_pretty(&items).unwrap());
    scratch.write("other", build_envelope("other", 100));
    scratch
}

#[test]
fn a_slurped_journal_is_readable_and_accepts_new_records() {
    let scratch = create_slurped_journal();
    scratch
        .run_line("claim other j.json")
        .assert_answer(0, "new-operation");
    scratch
        .run_line("claim other j.json")
        .assert_answer(11, "no-outcome");
    assert_eq!(
        scratch
            .run_line("claim e j.json")
            .assert_exit_code(10)
            .parse_json()["receipt"],
        "tx_81"
    );
    assert_eq!(
        scratch
            .run_line("list j.json --json")
            .assert_exit_code(0)
            .parse_json_lines()
            .len(),
        2
    );
    assert_eq!(
        scratch.read("j.json").parse::<serde_json::Value>().unwrap()[3]["operation_id"],
        "other"
    );
}

#[test]
fn a_slurped_journal_can_be_redacted() {
    let scratch = create_slurped_journal();
    scratch
        .run_line("redact j.json --id pay")
        .assert_exit_code(0);
    assert!(!scratch.read("j.json").contains("tx_81"));
    scratch
        .run_line("claim e j.json")
        .assert_answer(10, "already-succeeded");
}

#[test]
fn a_slurped_journal_can_be_migrated() {
    for target in ["new.json", "new.jsonl", "new/"] {
        let scratch = create_slurped_journal();
        let history = scratch
            .run_line("history pay j.json --json")
            .assert_exit_code(0)
            .parse_json_lines();
        scratch
            .run(&["migrate", "j.json", target])
            .assert_exit_code(0);
        assert_eq!(
            scratch
                .run(&["history", "pay", target, "--json"])
                .parse_json_lines(),
            history
        );
        scratch
            .run(&["claim", "e", target])
            .assert_answer(10, "already-succeeded");
    }
}

#[test]
fn an_empty_slurped_journal_accepts_a_claim() {
    let scratch = Scratch::new();
    scratch.write("j.json", "[\n  {\n    \"journal_format\": 1\n  }\n]\n");
    scratch
        .run_line("claim e j.json")
        .assert_answer(0, "new-operation");
    scratch
        .run_line("claim e j.json")
        .assert_answer(11, "no-outcome");
}

#[test]
fn a_newer_format_or_any_other_item_without_an_id_is_refused() {
    let scratch = Scratch::new();
    for (item, code, field) in [
        (
            r#"{"journal_format":99}"#,
            "unknown-format",
            "journal_format",
        ),
        (
            r#"{"journal_format":1,"status":"succeeded"}"#,
            "record-field-missing",
            "operation_id",
        ),
        ("{}", "record-field-missing", "operation_id"),
    ] {
        scratch.write("j.json", format!("[{item}]"));
        scratch
            .assert_unchanged(|| scratch.run_line("claim e j.json"))
            .assert_error_code(code)
            .assert_stderr_contains(field);
    }
}
