//! Unfinished work: which operations the monitor lists, their age, and the records that end them.

use std::time::Duration;

use idempotency_check::{ClaimOptions, Journal, Lookup};
use serde_json::{Value, json};

use crate::support::{
    OLD_TIMESTAMP, Scratch, build_old_record, build_record, list_journal_kinds, parse_pay_envelope,
    release_by_lookup, run_on_terminal,
};

const MONITOR: &str = "list JOURNAL --unfinished --older-than 10m --json";
const GATE_BINARY: &str = env!("CARGO_BIN_EXE_idempotency-gate");

/// Creates a journal in which `pay` timed out in 2001, and a lookup has just released it.
fn create_released_journal(location: &str) -> (Scratch, Journal) {
    let source = Scratch::with_journal("j.jsonl");
    time_out_attempt(&source);
    source.backdate("j.jsonl");
    let scratch = Scratch::with_records(location, &source.read("j.jsonl"));
    let journal = Journal::open(scratch.path(location)).unwrap();
    release_by_lookup(&journal, "pay", |after| Lookup::Absent { after });
    (scratch, journal)
}

/// Claims `pay`, stores an unknown outcome, and returns the attempt's key.
fn time_out_attempt(scratch: &Scratch) -> Value {
    let claim = scratch.run_line("claim e JOURNAL").assert_exit_code(0);
    scratch
        .run_line("record e JOURNAL unknown")
        .assert_exit_code(0);
    claim.parse_json()["key"].clone()
}

fn get_status(scratch: &Scratch) -> Value {
    let status = scratch.run_line("status JOURNAL --json");
    status.assert_exit_code(0).parse_json()
}

fn get_last_history_row(scratch: &Scratch) -> String {
    let table = scratch
        .run_line("history pay JOURNAL")
        .assert_exit_code(0)
        .stdout;
    table.lines().last().unwrap().into()
}

#[track_caller]
fn assert_nothing_is_unfinished(scratch: &Scratch) {
    scratch
        .run_line("list JOURNAL --unfinished")
        .assert_exit_code(0);
    let status = get_status(scratch);
    assert_eq!(
        [&status["unfinished"], &status["oldest_unfinished"]],
        [&json!(0), &json!(null)]
    );
}

#[test]
fn retries_do_not_reset_the_age_in_every_store() {
    for location in list_journal_kinds() {
        let (scratch, journal) = create_released_journal(location);
        let assert_is_listed = |status: &str| {
            let row = scratch.run_line(MONITOR).assert_exit_code(11).parse_json();
            assert_eq!(
                [&row["status"], &row["unfinished_since"]],
                [status, OLD_TIMESTAMP]
            );
            assert_eq!(get_status(&scratch)["oldest_unfinished"], OLD_TIMESTAMP);
            scratch
                .run_line("list JOURNAL --unresolved --older-than 10m")
                .assert_exit_code(0);
        };
        assert_is_listed("not-applied");
        scratch
            .run_line("list JOURNAL --unresolved")
            .assert_exit_code(0);
        scratch.run_line("claim e JOURNAL").assert_exit_code(0);
        assert_is_listed("started");
        scratch
            .run_line("record e JOURNAL unknown")
            .assert_exit_code(0);
        assert_is_listed("unknown");
        release_by_lookup(&journal, "pay", |after| Lookup::Declined { after });
        assert_is_listed("not-applied");
    }
}

#[test]
fn a_success_or_a_release_by_the_worker_or_an_operator_ends_the_work_in_every_store() {
    for command in [
        "record e JOURNAL succeeded",
        "record e JOURNAL not-applied --attempt 2",
        "resolve pay JOURNAL succeeded --note found",
        "resolve pay JOURNAL not-applied --attempt 2 --note absent",
        "resolve pay JOURNAL not-applied --attempt 2 --note declined --new-key",
    ] {
        for location in list_journal_kinds() {
            let (scratch, _) = create_released_journal(location);
            time_out_attempt(&scratch);
            scratch.run_line(MONITOR).assert_exit_code(11);
            scratch.run_line(command).assert_exit_code(0);
            assert_nothing_is_unfinished(&scratch);
        }
    }
}

#[test]
fn an_operator_dismisses_a_lookups_release_and_keeps_the_key_in_every_store() {
    for location in list_journal_kinds() {
        let (scratch, _) = create_released_journal(location);
        let history = scratch.run_line("history pay JOURNAL --json");
        let dismiss = "resolve pay JOURNAL not-applied --attempt 1 --note cancelled --by ana";
        let record = scratch.run_line(dismiss).assert_exit_code(0).parse_json();
        assert_eq!([&record["by"], &record["note"]], ["ana", "cancelled"]);
        assert_nothing_is_unfinished(&scratch);
        scratch.assert_unchanged(|| scratch.run_line(dismiss).assert_exit_code(0));

        // The next claim is new work, so its age starts at zero.
        assert_eq!(
            time_out_attempt(&scratch),
            history.parse_json_lines()[0]["key"]
        );
        scratch.run_line(MONITOR).assert_exit_code(0);
        scratch
            .run_line("list JOURNAL --unfinished")
            .assert_exit_code(11);
    }
}

#[test]
fn new_key_changes_the_key_once_even_after_a_release_in_every_store() {
    for location in list_journal_kinds() {
        let scratch = Scratch::with_journal(location);
        let release = |attempt: u32, flag: &str| {
            let line =
                format!("resolve pay JOURNAL not-applied --note=x --attempt={attempt}{flag}");
            scratch.run_line(&line)
        };
        let first_key = time_out_attempt(&scratch);
        release(1, " --new-key").assert_exit_code(0);
        let second_key = time_out_attempt(&scratch);
        release(2, "").assert_exit_code(0);
        assert_eq!(time_out_attempt(&scratch), second_key);

        release(3, "").assert_exit_code(0);
        release(3, " --new-key").assert_exit_code(0);
        scratch.assert_unchanged(|| release(3, " --new-key").assert_exit_code(0));
        let row = get_last_history_row(&scratch);
        assert!(
            row.starts_with("declined ") && !row.contains("overrule"),
            "{row}"
        );
        let third_key = time_out_attempt(&scratch);
        assert!(first_key != second_key && ![first_key, second_key].contains(&third_key));
    }
}

#[test]
fn new_key_overrides_no_refusal() {
    let remote_claim = r#""status":"started","worker":{"user":"a","host":"far","pid":7}"#;
    let records = [
        build_old_record("far", remote_claim),
        build_old_record("done", r#""status":"ok""#),
    ];
    let scratch = Scratch::with_records("j.jsonl", &records.concat());
    let resolve = |arguments: &str| {
        let line = format!("resolve --note=x --new-key {arguments}");
        scratch.assert_unchanged(|| scratch.run_line(&line))
    };
    resolve("done JOURNAL not-applied --attempt=1").assert_error_code("already-succeeded");
    resolve("far JOURNAL not-applied").assert_error_code("attempt-required");
    resolve("far JOURNAL succeeded").assert_error_code("invalid-resolve-options");
    resolve("far JOURNAL not-applied --attempt=1")
        .assert_error_code("worker-liveness-unknown")
        .assert_stderr_contains("--worker-ended --new-key --attempt 1");
}

/// Lists the histories whose repeat is due and cannot run.
fn list_blocked_histories() -> [String; 4] {
    let build = |fields: &str| build_old_record("pay", fields);
    let (claim, success) = (build(r#""status":"started""#), build(r#""status":"ok""#));
    let duplicate = build(r#""receipt":"a""#) + &build(r#""receipt":"b""#);
    let rival_claim = format!("{claim}{claim}{success}");
    let later_claim = [
        claim,
        build(r#""status":"not-applied","attempt":1"#),
        build(r#""status":"started","attempt":2"#),
        success,
    ];
    let future_success = build_record("pay", r#""status":"ok","at":"2999-01-01T00:00:00Z""#);
    [duplicate, rival_claim, later_claim.concat(), future_success]
}

/// Calls the gate on a terminal with `--repeat-after`, and returns its exit code and output.
fn run_hourly_action(scratch: &Scratch, location: &str) -> (i32, String) {
    let options = ["--envelope=e", "--repeat-after=1h", "--succeeded-any"];
    let mut gate = scratch.build_command(GATE_BINARY, &options);
    gate.args([location, "sh", "-c", "echo paid >> effects"]);
    run_on_terminal(gate)
}

/// Returns the suggested command in `output` that stores `outcome`, with a note and the journal.
fn complete_suggestion(output: &str, outcome: &str, location: &str) -> String {
    let is_match = |line: &&str| line.starts_with("  idempotency-check") && line.ends_with(outcome);
    let command = output.lines().find(is_match).expect(output);
    command
        .replace("--note ''", "--note looked")
        .replace("JOURNAL", &format!("'{location}'"))
}

#[test]
fn a_blocked_repeat_is_listed_until_the_suggested_overrule_in_every_store() {
    for records in list_blocked_histories() {
        for (outcome, effects) in [("succeeded", ""), ("not-applied", "paid\n")] {
            for location in list_journal_kinds() {
                let scratch = Scratch::with_records(location, &records);
                scratch.write("effects", "");
                assert_nothing_is_unfinished(&scratch);
                let (code, output) = run_hourly_action(&scratch, location);
                assert_eq!(code, 11, "{output}");
                let command = complete_suggestion(&output, outcome, location);
                let retry = scratch.assert_unchanged(|| run_hourly_action(&scratch, location));
                assert_eq!(retry, (11, output));
                assert!(get_last_history_row(&scratch).starts_with("repeat-blocked "));

                scratch
                    .run_line("resolve pay JOURNAL succeeded --note looked")
                    .assert_exit_code(0)
                    .assert_stderr_contains("--overrule");
                scratch
                    .run_line("list JOURNAL --unfinished")
                    .assert_exit_code(11);
                scratch
                    .run_line("list JOURNAL --unresolved")
                    .assert_exit_code(11);

                assert_eq!(scratch.run_shell(&command).assert_exit_code(0).stderr, "");
                assert_nothing_is_unfinished(&scratch);
                let row = get_last_history_row(&scratch);
                assert!(
                    row.starts_with(outcome) && row.contains("overrule=true"),
                    "{row}"
                );
                assert_eq!(run_hourly_action(&scratch, location).0, 0);
                assert_eq!(scratch.read("effects"), effects, "{records}");
            }
        }
    }
}

#[test]
fn an_overrun_is_shown_and_its_release_needs_the_workers_exit() {
    let scratch = Scratch::with_journal("j.jsonl");
    let mut options = ClaimOptions::default();
    options.timeout = Some(Duration::from_secs(3600));
    let journal = Journal::open(scratch.path("j.jsonl")).unwrap();
    let answer = journal.claim_with(&parse_pay_envelope(), &options).unwrap();
    assert!(get_last_history_row(&scratch).contains(r#"Z" (in "#));

    let deadline = humantime::format_rfc3339_millis(answer.deadline.unwrap()).to_string();
    let claim = scratch.read("j.jsonl").replace(&deadline, OLD_TIMESTAMP);
    let overrun = build_old_record("pay", r#""status":"unknown","by":"overrun""#);
    scratch.write(
        "j.jsonl",
        claim.replace(r#""instance":""#, r#""instance":"other-"#) + &overrun,
    );
    let deadline = scratch.run_line("check e JOURNAL --field deadline").stdout;
    let row = scratch
        .run_line("list JOURNAL --unfinished --json")
        .parse_json();
    assert_eq!(
        [json!(deadline.trim()), row["deadline"].clone()],
        ["2001-09-09T01:46:40.000Z"; 2]
    );
    let history = scratch.run_line("history pay JOURNAL").stdout;
    assert!(
        history.contains("d ago)") && history.contains("\noverrun "),
        "{history}"
    );

    let (_, output) = run_on_terminal(scratch.build_checker_command(&["check", "e", "j.jsonl"]));
    assert!(output.contains("Stop its worker"), "{output}");
    let refusal = scratch
        .run_shell(&complete_suggestion(&output, "not-applied", "j.jsonl"))
        .assert_error_code("worker-liveness-unknown");
    scratch
        .run_shell(&complete_suggestion(
            &refusal.stderr,
            "not-applied",
            "j.jsonl",
        ))
        .assert_exit_code(0);
    assert_nothing_is_unfinished(&scratch);
}

#[test]
fn the_age_column_is_the_age_that_is_filtered_on() {
    let (scratch, _) = create_released_journal("j.jsonl");
    let is_age_in_days = |line: &str| {
        let table = scratch.run_line(line).stdout;
        let row = table.lines().nth(1).unwrap();
        row.split_whitespace().nth(1).unwrap().ends_with('d')
    };
    assert!(is_age_in_days("list JOURNAL --unfinished") && !is_age_in_days("list JOURNAL"));
}

#[test]
fn an_operation_of_unknown_age_counts_as_old() {
    for time in ["monday", "2999-01-01T00:00:00Z"] {
        let claim = build_record("pay", &format!(r#""status":"started","at":"{time}""#));
        Scratch::with_records("j.jsonl", &claim)
            .run_line(MONITOR)
            .assert_exit_code(11);
    }
}
