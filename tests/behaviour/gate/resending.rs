//! The gate refuses a program that resends its request by default, unless its retry count is set.

use super::{APPEND_EFFECT, GateFixture};
use crate::support::CommandResult;

/// Runs `command` under the gate, with stub scripts for `wget`, `aws` and `sudo` on `PATH`.
fn run_stub(variables: &str, command: &str) -> (GateFixture, CommandResult) {
    let gate = GateFixture::new();
    gate.write("stub", format!("#!/bin/sh\n{APPEND_EFFECT}"));
    let result = gate.run_shell(&format!(
        "for name in wget aws sudo; do cp stub $name; chmod +x $name; done; unset AWS_MAX_ATTEMPTS
        PATH=.:$PATH {variables} idempotency-gate --succeeded-any --id pay j.jsonl {command}"
    ));
    (gate, result)
}

#[test]
fn without_a_retry_count_nothing_starts() {
    let max_attempts = "AWS_MAX_ATTEMPTS=1";
    for (variables, command, setting) in [
        ("", "wget", "--tries=1"),
        ("", "timeout 30 ./wget --timeout=5 -T 5", "--tries=1"),
        ("", "wget -Ot", "--tries=1"),
        ("", "aws sqs send-message", max_attempts),
        ("AWS_MAX_ATTEMPTS=", "aws", max_attempts),
        (max_attempts, "env -i ./aws", max_attempts),
        (max_attempts, "env -u AWS_MAX_ATTEMPTS aws", max_attempts),
        (max_attempts, "env AWS_MAX_ATTEMPTS= aws", max_attempts),
        (max_attempts, "sudo aws", max_attempts),
        ("", "aws AWS_MAX_ATTEMPTS=1", max_attempts),
    ] {
        let (gate, result) = run_stub(variables, command);
        result
            .assert_error_code("resending-program")
            .assert_stderr_contains(setting);
        assert_eq!(
            (gate.count_effects(), gate.read_records().len()),
            (0, 0),
            "{command}"
        );
    }
}

#[test]
fn with_a_retry_count_the_program_runs() {
    for (variables, command) in [
        ("", "wget --tries=1"),
        ("", "wget --tries 1"),
        ("", "wget -t 1"),
        ("", "timeout 30 wget -qt1"),
        ("AWS_MAX_ATTEMPTS=1", "aws"),
        ("AWS_MAX_ATTEMPTS=1", "timeout -s KILL 30 aws"),
        ("", "env -i AWS_MAX_ATTEMPTS=1 ./aws"),
        ("", "sudo AWS_MAX_ATTEMPTS=1 aws"),
    ] {
        let (gate, result) = run_stub(variables, command);
        result.assert_exit_code(0);
        assert_eq!(gate.count_effects(), 1, "{command}");
    }
}
