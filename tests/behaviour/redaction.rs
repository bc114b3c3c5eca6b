//! Erasing receipts, notes and payloads with `redact`.

use std::thread;

use crate::support::{
    Scratch, assert_message_contains, build_record, list_journal_kinds, list_record_shapes,
};

fn is_stored_anywhere(scratch: &Scratch, secret: &str) -> bool {
    let mut files = scratch.take_snapshot().into_values();
    files.any(|bytes| String::from_utf8_lossy(&bytes).contains(secret))
}

#[test]
fn redaction_erases_the_data_and_a_retry_reports_it_in_every_store() {
    for journal in list_journal_kinds() {
        let scratch = Scratch::with_journal(journal);
        for id in ["ada", "bob"] {
            scratch
                .run_line(&format!(
                    "claim --id {id} --arg to={id}@x --keep-payload --note {id}@x JOURNAL"
                ))
                .assert_exit_code(0);
            scratch
                .run_line(&format!(
                    "record --id {id} --attempt 1 JOURNAL succeeded --receipt-text {id}@x"
                ))
                .assert_exit_code(0);
        }
        let rows = scratch.run_line("list JOURNAL --json").stdout;
        scratch
            .run_line("redact JOURNAL")
            .assert_usage_error("--id");
        scratch
            .run_line("redact JOURNAL --id ada --id eve")
            .assert_error_code("operation-not-found");
        assert!(
            scratch
                .run_line("history ada JOURNAL")
                .stdout
                .contains("ada@x")
        );

        assert!(
            scratch
                .run_line("redact JOURNAL --id ada")
                .assert_exit_code(0)
                .stdout
                .ends_with(": redacted 2 records of 1 operation\n")
        );
        assert!(
            scratch
                .run_line("redact JOURNAL --id ada")
                .assert_exit_code(0)
                .stdout
                .ends_with(": redacted 0 records of 0 operations\n")
        );
        let replay_result = scratch
            .run_line("resolve ada JOURNAL succeeded --note export --receipt-text ada@x")
            .assert_exit_code(0);
        assert!(replay_result.stderr.contains("receipt was"));
        scratch
            .run_line("record --id ada --attempt 1 JOURNAL succeeded --receipt-text ada@x")
            .assert_exit_code(0);
        scratch
            .run_line("resolve ada JOURNAL succeeded --overrule --attempt 1 --note fine")
            .assert_exit_code(0);

        assert!(
            !is_stored_anywhere(&scratch, "ada@x")
                && scratch
                    .run_line("history bob JOURNAL")
                    .stdout
                    .contains("bob@x")
        );
        let repeat = scratch
            .run_line("claim --id ada --arg to=ada@x JOURNAL")
            .assert_answer(10, "already-succeeded");
        assert!(repeat["receipt"].is_null());
        assert_message_contains(&repeat, "redacted");
        scratch
            .run_line("claim --id ada --arg to=eve@x JOURNAL")
            .assert_answer(12, "payload-conflict");
        assert_eq!(
            scratch
                .run_line("list JOURNAL --json")
                .stdout
                .lines()
                .last(),
            rows.lines().last()
        );
        assert_eq!(scratch.count_hidden_files(), 0);
    }
}

#[test]
fn redaction_by_age_skips_in_doubt_duplicate_undated_and_recent_operations_in_every_store() {
    let build_old_record = |id: &str, fields: &str| {
        build_record(id, &format!(r#"{fields},"at":"2001-01-01T00:00:00Z""#))
    };
    let lines = [
        build_old_record("done", r#""receipt":"gone-1""#),
        build_old_record(
            "released",
            r#""status":"not-applied","attempt":1,"note":"gone-2""#,
        ),
        build_old_record("in-doubt", r#""status":"unknown","receipt":"kept-1""#),
        build_old_record("duplicate", r#""receipt":"kept-2""#),
        build_old_record("duplicate", r#""receipt":"kept-3""#),
        build_record("undated", r#""receipt":"kept-4""#),
        build_record(
            "future",
            r#""receipt":"kept-5","at":"2999-01-01T00:00:00Z""#,
        ),
        build_old_record("recent", r#""status":"started","note":"kept-6""#),
    ];
    for journal in list_journal_kinds() {
        let scratch = Scratch::new();
        scratch.write("from.jsonl", lines.join("\n"));
        scratch
            .run(&["migrate", "from.jsonl", journal])
            .assert_exit_code(0);
        scratch
            .run(&["resolve", "recent", journal, "succeeded", "--note", "today"])
            .assert_exit_code(0);
        let list_rows = || {
            scratch
                .run(&["list", journal, "--json"])
                .parse_json_lines_without(&["note"])
        };
        let original_rows = list_rows();

        let redact_result = scratch
            .run(&["redact", journal, "--older-than", "90d"])
            .assert_exit_code(0);
        assert!(
            redact_result
                .stdout
                .ends_with("2 records of 2 operations\n"),
            "{redact_result:?}"
        );
        assert_eq!(list_rows(), original_rows);
        let histories = [
            "done",
            "released",
            "in-doubt",
            "duplicate",
            "undated",
            "future",
            "recent",
        ]
        .map(|id| scratch.run(&["history", id, journal, "--json"]).stdout)
        .concat();
        assert_eq!(
            (
                histories.matches("gone").count(),
                histories.matches("kept").count()
            ),
            (0, 6)
        );
    }
}

#[test]
fn redaction_warns_about_copies_that_it_did_not_change() {
    let scratch = Scratch::with_journal("old.jsonl");
    scratch.run_line("claim e old.jsonl").assert_exit_code(0);
    scratch.run_line("migrate old.jsonl j/").assert_exit_code(0);
    scratch.append(
        &Scratch::get_pay_shard_path("j/"),
        r#"{"operation_id":"pay","rec"#,
    );
    scratch
        .run_line("redact j --id pay")
        .assert_error_code("record-truncated");
    scratch.run_line("repair j").assert_exit_code(0);
    for unrelated_name in ["notes.cut-1.txt", "film.cut-1-final"] {
        scratch.write(unrelated_name, "");
    }
    let from_inside = scratch.run_shell("cd j && idempotency-check redact . --id pay");
    assert!(
        from_inside
            .assert_exit_code(0)
            .stderr
            .contains("/old.jsonl.migrated ")
    );
    let warnings = scratch
        .run_line("redact j --id pay")
        .assert_exit_code(0)
        .stderr;
    let reported_paths =
        Vec::from_iter(warnings.lines().map(|line| line.split(' ').nth(1).unwrap()));
    assert!(
        matches!(reported_paths[..], ["./old.jsonl.migrated", backup_path] if backup_path.starts_with("j/24d.jsonl.cut-")),
        "{reported_paths:?}"
    );
}

#[test]
fn redaction_preserves_the_other_records_in_every_layout() {
    for layout in list_record_shapes() {
        let scratch = Scratch::new();
        scratch.write("j", &layout);
        let rows = scratch.run_line("list j --json").assert_exit_code(0).stdout;
        scratch.run_line("redact j --id pay").assert_exit_code(0);
        assert_eq!(
            scratch.run_line("list j --json").assert_exit_code(0).stdout,
            rows
        );
        assert!(
            scratch
                .run_line("check e j")
                .assert_exit_code(10)
                .parse_json()["receipt"]
                .is_null()
        );
        let final_journal = scratch.read("j");
        assert_eq!(
            final_journal.matches("-1.5e+3").count(),
            layout.matches("-1.5e+3").count()
        );
        assert_eq!(
            final_journal.starts_with('\u{feff}'),
            layout.starts_with('\u{feff}')
        );
    }
}

#[test]
fn redaction_loses_no_concurrent_write_in_every_store() {
    for journal in list_journal_kinds() {
        let scratch = Scratch::with_journal(journal);
        let run_successfully = |line: &str| scratch.run_line(line).assert_exit_code(0);
        run_successfully("claim e JOURNAL");
        let write_attempts = || {
            for attempt in 1..=15 {
                run_successfully(&format!(
                    "record e JOURNAL not-applied --attempt {attempt} --note secret"
                ));
                run_successfully("claim e JOURNAL --note secret");
            }
        };
        thread::scope(|scope| {
            let writer = scope.spawn(write_attempts);
            while !writer.is_finished() {
                run_successfully("redact JOURNAL --id pay");
            }
        });
        run_successfully("redact JOURNAL --id pay");
        assert_eq!(
            run_successfully("history pay JOURNAL --json")
                .parse_json_lines()
                .len(),
            31
        );
        assert!(!is_stored_anywhere(&scratch, "secret"));
    }
}
