//! The gate runs nothing without a success criterion, and stores a success only if it is met.

use super::{APPEND_EFFECT, GateFixture};
use crate::support::CommandResult;

/// Outputs of failed actions without a failure indicator, each with a suitable criterion and the
/// output of a success.
#[rustfmt::skip]
const UNDETECTED_FAILURES: [(&str, &str, &str); 7] = [
    ("echo 'ACK=Failure&L_ERRORCODE0=10527'", "--succeeded ACK=Success", "ACK=Success&TRANSACTIONID=7"),
    ("echo '<Response><Text>DECLINED</Text></Response>'", "--succeeded APPROVED", "<Text>APPROVED</Text>"),
    ("echo no healthy upstream", r#"--succeeded-json '{"id": "*"}'"#, r#"{"id": 7}"#),
    ("echo 502", "--succeeded 201", "201"),
    ("false | cat", r#"--succeeded-json '{"id": "*"}'"#, r#"{"id": 7}"#),
    ("echo INSERT 0 12", "--succeeded 'INSERT 0 1'", "INSERT 0 1"),
    ("echo '(integer) 10'", "--succeeded '(integer) 1'", "(integer) 1"),
];

impl GateFixture {
    /// Runs the script `action` under the gate with exactly these `options`, which a shell splits.
    fn run_action(&self, options: &str) -> CommandResult {
        self.run_shell(&format!(
            "idempotency-gate {options} --id pay j.jsonl sh action"
        ))
    }

    fn with_action(script: &str) -> Self {
        let gate = Self::new();
        gate.write("action", format!("{APPEND_EFFECT}; {script}"));
        gate
    }
}

#[test]
fn without_a_criterion_nothing_starts_and_the_error_lists_the_stricter_choices_first() {
    let gate = GateFixture::with_action("echo tx_81");
    for options in [
        "",
        "--quiet",
        "--not-applied-on 7",
        "--repeat-after 1h",
        "--find true",
    ] {
        let result = gate.assert_unchanged(|| gate.run_action(options));
        let stderr = result.assert_error_code("criterion-missing").stderr;
        let first_words = stderr
            .lines()
            .filter_map(|line| line.split_whitespace().next());
        assert_eq!(
            Vec::from_iter(first_words.filter(|word| word.starts_with("--"))),
            [
                "--succeeded-json",
                "--succeeded",
                "--succeeded-any",
                "--trust-exit-code"
            ]
        );
    }
}

#[test]
fn each_suggested_line_can_be_pasted() {
    let script = r#"echo '{"id": "HTTP 201"}'"#;
    let stderr = GateFixture::with_action(script)
        .run_action("")
        .assert_exit_code(2)
        .stderr;
    let lines = Vec::from_iter(stderr.lines().filter(|line| line.trim().starts_with("--")));
    assert_eq!(lines.len(), 4, "{stderr}");
    for line in lines {
        let gate = GateFixture::with_action(script);
        gate.run_action(line.split('#').next().unwrap())
            .assert_exit_code(0);
        assert_eq!(gate.count_effects(), 1, "{line}");
    }
}

#[test]
fn two_criteria_are_refused() {
    let gate = GateFixture::with_action("echo tx_81");
    for second_criterion in ["--succeeded tx_", "--trust-exit-code"] {
        gate.assert_unchanged(|| gate.run_action(&format!("--succeeded-any {second_criterion}")))
            .assert_usage_error("cannot be used with");
    }
}

#[test]
fn without_a_criterion_no_lookup_runs_and_no_released_attempt_is_retried() {
    let gate = GateFixture::with_action("exit 1");
    gate.run_action("--succeeded-any").assert_exit_code(11);
    let lookup_option = "--find 'touch lookup-ran; exit 10'";
    gate.assert_unchanged(|| gate.run_action(lookup_option))
        .assert_error_code("criterion-missing");
    gate.release_attempt().assert_exit_code(0);
    gate.assert_unchanged(|| gate.run_action(""))
        .assert_error_code("criterion-missing");
    assert_eq!(gate.count_effects(), 1);
}

#[test]
fn without_a_criterion_reconcile_exits_2_and_runs_no_lookup() {
    let gate = GateFixture::with_action("exit 1");
    gate.run_action("--succeeded-any").assert_exit_code(11);
    // Only a failing test reaches the timeout.
    let reconcile_command = "timeout -s KILL 120 idempotency-gate --reconcile 'pa*' \
        --find 'touch lookup-ran; exit 10' j.jsonl";
    gate.assert_unchanged(|| gate.run_shell(reconcile_command))
        .assert_error_code("criterion-missing");
}

#[test]
fn without_a_criterion_a_stored_success_is_replayed_unless_a_repeat_is_due() {
    let gate = GateFixture::with_action("echo tx_81");
    gate.run_action("--succeeded tx_").assert_exit_code(0);
    gate.backdate("j.jsonl");
    for options in ["", "--repeat-after 100years"] {
        let replay = gate.assert_unchanged(|| gate.run_action(options));
        assert_eq!(
            replay
                .assert_exit_code(0)
                .assert_stderr_contains("skipped")
                .stdout,
            "tx_81\n"
        );
    }
    gate.assert_unchanged(|| gate.run_action("--repeat-after 1h"))
        .assert_error_code("criterion-missing");
    gate.assert_unchanged(|| gate.run_action("--input action"))
        .assert_error_code("criterion-missing");
    assert_eq!(gate.count_effects(), 1);
}

#[test]
fn a_failure_that_exits_0_is_refused_without_a_criterion_and_in_doubt_with_one() {
    for (script, criterion, success_output) in UNDETECTED_FAILURES {
        let gate = GateFixture::with_action(script);
        gate.assert_unchanged(|| gate.run_action(""))
            .assert_error_code("criterion-missing");
        for _ in 0..2 {
            gate.run_action(criterion).assert_exit_code(11);
        }
        assert_eq!(gate.read_statuses(), ["started", "unknown"], "{script}");
        assert_eq!(gate.count_effects(), 1);

        GateFixture::with_action(&format!("echo '{success_output}'"))
            .run_action(criterion)
            .assert_exit_code(0);
    }
}

#[test]
fn a_cancelled_conclusion_vetoes_a_success() {
    for criterion in [
        "--succeeded-any",
        r#"--succeeded-json '{"status": "completed"}'"#,
    ] {
        for (conclusion, exit_code) in [("cancelled", 11), ("success", 0)] {
            let script = format!(r#"echo '{{"status":"completed","conclusion":"{conclusion}"}}'"#);
            GateFixture::with_action(&script)
                .run_action(criterion)
                .assert_exit_code(exit_code);
        }
    }
}
