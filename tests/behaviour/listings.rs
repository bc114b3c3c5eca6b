//! The output of `list`, `history` and `completions`.

use serde_json::json;

use crate::support::{Scratch, build_record, get_payload_hash};

fn create_sample_journal() -> Scratch {
    let scratch = Scratch::new();
    let records = [
        build_record("請求書", r#""status":"started","attempt":2,"at":"monday""#),
        build_record(
            "請求書",
            r#""status":"not-applied","attempt":1,"at":"tuesday""#,
        ),
        build_record(
            "pay",
            r#""state":"Done","at":17,"receipt":{"id":1.10},"team":"billing""#,
        ),
        build_record("pay", r#""status":"ok","attempt":2,"note":"a\nb""#),
        build_record("PAY", r#""status":"not-applied","attempt":1"#),
        build_record("evil\n\u{1b}[2J", r#""status":"started","at":"\u001b""#),
    ];
    scratch.write("j", records.join("\n"));
    scratch
}

#[test]
fn list_is_aligned_sorted_and_escaped() {
    let expected = r#"STATUS       AGE  ATTEMPT  WORKER  NOTE    OPERATION
not-applied  -    1        -       -       PAY
started      -    1        -       -       "evil\n\u{1b}[2J"
duplicate    -    2        -       "a\nb"  pay
unknown      -    2        -       -       請求書
"#;
    assert_eq!(
        create_sample_journal()
            .run_line("list j")
            .assert_exit_code(0)
            .stdout,
        expected
    );
}

#[test]
fn a_note_is_one_escaped_and_truncated_cell_before_the_id() {
    let long_text = "é".repeat(100_000);
    for (note, expected_cell) in [
        (json!("card declined"), "card declined".into()),
        (
            json!("a\tb\r\u{1b}[2J\u{202e}"),
            r#""a\tb\r\u{1b}[2J\u{202e}""#.into(),
        ),
        (json!(""), r#""""#.into()),
        (json!(null), "-".into()),
        (
            json!({"code": [402, "a\nb"]}),
            r#"{"code":[402,"a\nb"]}"#.into(),
        ),
        (json!(long_text), "é".repeat(50) + "…"),
    ] {
        let scratch = Scratch::new();
        scratch.write(
            "j",
            build_record("pay 1", &format!(r#""status":"unknown","note":{note}"#)),
        );
        let table = scratch.run_line("list j").assert_exit_code(0).stdout;
        let cells = table.lines().skip(1).flat_map(|row| row.split("  "));
        let cells = Vec::from_iter(cells.map(str::trim).filter(|cell| !cell.is_empty()));
        assert_eq!(cells[4..], [&*expected_cell, "pay 1"]);
    }
}

#[test]
fn unresolved_lists_only_operations_in_doubt() {
    let rows = create_sample_journal()
        .run_line("list j --unresolved --json")
        .assert_exit_code(11)
        .parse_json_lines();
    let stale_release = json!({
        "operation_id": "請求書", "payload_hash": get_payload_hash(100), "status": "unknown",
        "attempt": 2, "at": "tuesday", "duplicate": false,
    });
    assert_eq!((rows.len(), &rows[1]), (2, &stale_release));
}

#[test]
fn history_shows_every_field_of_one_operation() {
    let scratch = create_sample_journal();
    let expected = r#"STATUS     AGE  ATTEMPT  WORKER  HASH          DETAILS
succeeded  -    1        -       ############  state="Done" at=17 receipt={"id":1.10} team="billing"
succeeded  -    2        -       ############  status="ok" note="a\nb"
"#;
    assert_eq!(
        scratch.run_line("history pay j").assert_exit_code(0).stdout,
        expected.replace("############", &get_payload_hash(100)[..12])
    );
    let journal = scratch.read("j");
    assert!(
        scratch
            .run_line("history pay j --json")
            .assert_exit_code(0)
            .stdout
            .lines()
            .eq(journal.lines().skip(2).take(2))
    );
    scratch
        .run_line("history Pay j")
        .assert_error_code("operation-not-found")
        .assert_stderr_contains(r#"j: operation "Pay""#);
}

#[test]
fn completions_include_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let script = Scratch::new()
            .run(&["completions", shell])
            .assert_exit_code(0)
            .stdout;
        assert!(
            ["migrate", "receipt-file", "unresolved"]
                .iter()
                .all(|word| script.contains(word)),
            "{shell}"
        );
    }
}
