//! The outcomes that the gate stores, and how a retry is handled.

use std::process::Child;

use idempotency_check::cli::VERSION;

use super::{APPEND_EFFECT, GATE_BINARY, GateFixture, WAIT_FOR_RESUME, wait_until};
use crate::support::{CommandResult, list_journal_kinds, run_on_terminal};

#[test]
fn a_repeat_gets_the_output_and_a_change_is_blocked_in_every_store() {
    for journal in list_journal_kinds() {
        let gate = GateFixture::with_journal(journal);
        let command_line = format!(
            "idempotency-gate --succeeded-any --id pay {journal} sh -c '{APPEND_EFFECT}; echo tx_81'"
        );
        let first_result = gate.run_shell(&command_line).assert_exit_code(0);
        assert_eq!(first_result.stdout, "tx_81\n");
        assert_eq!(
            first_result.stderr,
            "idempotency-gate: pay: running attempt 1\n"
        );

        let repeat = gate
            .assert_unchanged(|| gate.run_shell(&command_line))
            .assert_exit_code(0);
        let repeat =
            repeat.assert_stderr_contains("idempotency-gate: pay: skipped: the command ran at 20");
        assert_eq!(repeat.stdout, "tx_81\n");
        let conflict_result =
            gate.assert_unchanged(|| gate.run_shell(&format!("{command_line} more")));
        conflict_result
            .assert_exit_code(12)
            .assert_stderr_contains("blocked: the command line differs from that of attempt 1");
        assert_eq!(gate.count_effects(), 1);
    }
}

#[test]
fn a_failure_keeps_its_output_and_is_not_retried() {
    for last_command in [
        "exit 1",
        "exit 10",
        "exit 14",
        "kill -KILL $$",
        "kill -34 $$",
    ] {
        let gate = GateFixture::new();
        let script = format!("{APPEND_EFFECT}; printf tx_81; {last_command}");
        let run_gate = || {
            gate.run_script("--not-applied-on 77,137", &script)
                .assert_exit_code(11)
        };
        assert_eq!(
            run_gate()
                .assert_stderr_contains("check the provider for the effect of attempt 1")
                .stdout,
            "tx_81"
        );
        assert_eq!(run_gate().assert_stderr_contains("not run").stdout, "");
        assert_eq!(gate.read_statuses(), ["started", "unknown"]);
        assert_eq!(gate.read_records()[1]["receipt"], "tx_81");
        assert_eq!(gate.count_effects(), 1);
    }
}

#[test]
fn output_with_a_failure_indicator_is_in_doubt_although_the_command_exits_0() {
    let long_failure = format!(r#"{{"log": "{}", "ok": false}}"#, "x".repeat(16 << 20));
    let outputs: [(&[u8], i32); 9] = [
        (b"{\"ok\":false}\n", 11),
        (b"{\n  \"status\": 502\n}", 11),
        (b"false\n", 11),
        (b"Error: card declined\n", 11),
        (b"FAILED \xff", 11),
        (long_failure.as_bytes(), 11),
        (b"{\"ok\":true,\"error\":null}\n", 0),
        (b"no error\n", 0),
        (b"", 0),
    ];
    for (output, exit_code) in outputs {
        let gate = GateFixture::new();
        gate.write("output", output);
        for _ in 0..2 {
            let result = gate
                .build_gate_command("", &format!("{APPEND_EFFECT}; cat output"))
                .output();
            assert_eq!(
                result.unwrap().status.code(),
                Some(exit_code),
                "{:?}",
                gate.read_records()
            );
        }
        assert_eq!(gate.count_effects(), 1);
    }
}

#[test]
fn succeeded_requires_its_text_and_exempts_no_failure() {
    for (script, exit_code) in [
        ("echo refund re_81", 0),
        ("printf ref; sleep 0.1; printf u; sleep 0.1; printf nd", 0),
        ("head -c 20000000 /dev/zero; echo refund", 0),
        ("echo 301 Moved Permanently", 11),
        ("echo Failed to create refund", 11),
        ("echo refund; exit 1", 11),
    ] {
        GateFixture::new()
            .run_script("--succeeded refund", script)
            .assert_exit_code(exit_code);
    }
    let no_output = GateFixture::new()
        .run_script("--succeeded refund", "true")
        .assert_exit_code(11);
    no_output.assert_stderr_contains("exited with 0, but the result lacks the text \"refund\"");
}

#[test]
fn quiet_suppresses_progress_messages_but_not_blocks_or_unknown_outcomes() {
    let gate = GateFixture::new();
    for _ in 0..2 {
        let result = gate.run_script("--quiet", "echo tx_81").assert_exit_code(0);
        assert_eq!((&*result.stdout, &*result.stderr), ("tx_81\n", ""));
    }
    gate.run_script("--quiet", "echo tx_82")
        .assert_exit_code(12)
        .assert_stderr_contains("not run");
    GateFixture::new()
        .run_script("--quiet", "exit 1")
        .assert_stderr_contains("exited with 1");
}

#[test]
fn resolve_commands_are_suggested_only_on_a_terminal() {
    let gate = GateFixture::new();
    let mut terminal_output = String::new();
    for _first_and_retry in 0..2 {
        terminal_output = run_on_terminal(gate.build_gate_command("", "exit 1")).1;
        assert!(terminal_output.contains("--note ''"), "{terminal_output}");
    }
    assert!(!gate.run_script("", "exit 1").stderr.contains("--note"));
    let release_command = terminal_output
        .lines()
        .find(|line| line.ends_with("not-applied"))
        .unwrap();
    gate.run_shell(&release_command.replace("''", "checked"))
        .assert_exit_code(0);
}

#[test]
fn a_listed_exit_code_lets_the_next_attempt_run() {
    let gate = GateFixture::new();
    let script = format!("[ -e token ] || exit 78; {APPEND_EFFECT}; echo $IDEMPOTENCY_ATTEMPT");
    let run_gate = || gate.run_script("--not-applied-on 77,78", &script);
    run_gate()
        .assert_exit_code(14)
        .assert_stderr_contains("exited with 78; attempt 1 had no effect");
    run_gate().assert_exit_code(14);
    gate.write("token", "");
    assert_eq!(
        [
            run_gate().assert_exit_code(0).stdout,
            run_gate().assert_exit_code(0).stdout
        ],
        ["3\n"; 2]
    );
    assert_eq!(gate.count_effects(), 1);
}

#[test]
fn a_listed_exit_code_releases_nothing_while_a_child_may_still_have_the_effect() {
    let gate = GateFixture::new();
    let background_job = format!("({WAIT_FOR_RESUME}; {APPEND_EFFECT}) >/dev/null 2>&1 &");
    let script = format!("{background_job} until [ -e running ]; do sleep 0.02; done; exit 77");
    let run_gate = || {
        gate.run_script("--not-applied-on 77", &script)
            .assert_exit_code(11)
    };
    run_gate().assert_stderr_contains("of the command is running");
    run_gate().assert_stderr_contains("not run");
    assert_eq!(gate.read_statuses(), ["started", "unknown"]);
    gate.write("resume", "");
    gate.wait_for_file("effects");
}

#[test]
fn an_outcome_that_cannot_be_stored_reports_that_the_command_ran() {
    let gate = GateFixture::new();
    let script = format!("{APPEND_EFFECT}; rm j.jsonl; echo tx_81");
    assert_eq!(
        gate.run_script("", &script)
            .assert_exit_code(13)
            .assert_stderr_contains("attempt 1 RAN")
            .stdout,
        "tx_81\n"
    );
    gate.run_script("", &script)
        .assert_error_code("journal-missing")
        .assert_stderr_contains("not run");
    assert_eq!(gate.count_effects(), 1);
}

#[test]
fn a_success_is_stored_even_without_space_for_its_output() {
    let gate = GateFixture::new();
    let command_line = "ulimit -f 16; idempotency-gate --succeeded-any --id pay j.jsonl seq 20000";
    let first_result = gate
        .run_shell(command_line)
        .assert_exit_code(0)
        .assert_stderr_contains("without its output");
    assert_eq!(first_result.stdout.lines().count(), 20000);
    gate.run_shell(command_line)
        .assert_exit_code(0)
        .assert_stderr_contains("no output was stored");
}

fn spawn_twenty_gates(gate: &GateFixture, options: &str, script: &str) -> Vec<Child> {
    (0..20)
        .map(|_| gate.build_gate_command(options, script).spawn().unwrap())
        .collect()
}

#[test]
fn of_twenty_concurrent_gates_one_runs_and_the_others_are_refused() {
    let gate = GateFixture::new();
    let mut children =
        spawn_twenty_gates(&gate, "", &format!("{APPEND_EFFECT}; {WAIT_FOR_RESUME}"));
    let mut poll_exit_codes = || {
        Vec::from_iter(
            children
                .iter_mut()
                .filter_map(|child| child.try_wait().unwrap()?.code()),
        )
    };
    wait_until(|| poll_exit_codes().len() == 19);
    assert_eq!(poll_exit_codes(), [11; 19]);
    gate.write("resume", "");
    wait_until(|| poll_exit_codes().contains(&0));
    assert_eq!(gate.count_effects(), 1);
}

#[test]
fn twenty_concurrent_gates_that_wait_all_print_the_output() {
    let gate = GateFixture::new();
    for child in spawn_twenty_gates(
        &gate,
        "--wait 120",
        &format!("{APPEND_EFFECT}; sleep 0.3; echo tx_81"),
    ) {
        let result = CommandResult::from(child.wait_with_output().unwrap());
        assert_eq!(result.assert_exit_code(0).stdout, "tx_81\n");
    }
    assert_eq!(gate.count_effects(), 1);
}

/// Runs the gate with `arguments`, split at spaces, and asserts that no file changes.
#[track_caller]
fn run_without_changes(gate: &GateFixture, arguments: &str) -> CommandResult {
    let arguments = Vec::from_iter(arguments.split_whitespace());
    let mut command = gate.build_command(GATE_BINARY, &arguments);
    gate.assert_unchanged(|| command.output().unwrap()).into()
}

#[test]
fn a_usage_error_runs_and_stores_nothing() {
    const CONFLICT: &str = "cannot be used with";
    let gate = GateFixture::new();
    #[rustfmt::skip]
    let cases = [
        ("", "Usage:"),
        ("j.jsonl touch effects", "--id"),
        ("--id= j.jsonl touch effects", "--id"),
        ("--id pay j.jsonl", "<COMMAND>"),
        ("--id pay j.jsonl --help", "nothing was done"),
        ("--id pay --version j.jsonl touch effects", "nothing was done"),
        ("--id pay --envelope e j.jsonl touch effects", CONFLICT),
        ("--id pay --rules e j.jsonl touch effects", CONFLICT),
        ("--envelope e --input e j.jsonl touch effects", CONFLICT),
        ("--id pay --wait soon j.jsonl touch effects", "a number of seconds"),
        ("--id pay --not-applied-on 0 j.jsonl touch effects", "1..=255"),
        ("--id pay --succeeded a --trust-exit-code j.jsonl touch effects", CONFLICT),
        ("--id pay --absent-after 1m j.jsonl touch effects", "--find"),
        ("--id pay --repeat-after 10 j.jsonl touch effects", "a number and a unit"),
        ("--id pay --check j.jsonl touch effects", CONFLICT),
        ("--reconcile p* j.jsonl", "--find"),
        ("--reconcile p* --find true j.jsonl touch effects", CONFLICT),
        ("--mcp a --rules e --check touch effects", "put -- before"),
        ("--mcp a --rules e --check j.jsonl touch effects -- a", "put -- before"),
    ];
    for (arguments, expected_message) in cases {
        run_without_changes(&gate, arguments).assert_usage_error(expected_message);
    }
}

#[test]
fn an_invalid_argument_runs_and_stores_nothing() {
    let gate = GateFixture::new();
    #[rustfmt::skip]
    let cases = [
        ("--id pay --succeeded= j.jsonl touch effects", "criterion-blank", "--succeeded"),
        ("--id pay --succeeded-json {} j.jsonl touch effects", "pattern-matches-empty", "{}"),
        ("--id pay --succeeded-json { j.jsonl touch effects", "json-truncated", "the pattern"),
        ("--id pay missing touch effects", "journal-missing", "pay: not run: missing"),
        ("--id pay - touch effects", "journal-blank", "not run"),
        ("--envelope missing j.jsonl touch effects", "io", "not run: missing"),
        ("--id pay -- touch effects", "command-not-found", "missing JOURNAL before `--`"),
        ("--id pay -- touch true", "journal-missing", "missing JOURNAL before `--`"),
        ("--id pay -- j.jsonl no-such-program", "command-not-found", "no-such-program"),
    ];
    for (arguments, error_code, expected_text) in cases {
        run_without_changes(&gate, arguments)
            .assert_error_code(error_code)
            .assert_stderr_contains(expected_text);
    }
}

#[test]
fn help_and_the_version_exit_0_without_other_arguments() {
    let gate = GateFixture::new();
    let help = gate
        .run_shell("idempotency-gate --help")
        .assert_exit_code(0)
        .stdout;
    assert!(help.contains("Exit codes:"), "{help}");
    let version = gate
        .run_shell("idempotency-gate --version")
        .assert_exit_code(0)
        .stdout;
    assert_eq!(version, format!("idempotency-gate {VERSION}\n"));
}
