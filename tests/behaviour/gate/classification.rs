//! How the gate classifies a command's output under each success criterion.

use std::process::Stdio;

use super::{APPEND_EFFECT, GateFixture};

#[test]
fn each_criterion_exempts_only_the_failure_indicators_that_it_names() {
    let print_pending = r#"echo '{"id":"re_1","status":"pending"}'"#;
    for (options, script, exit_code) in [
        ("", print_pending, 11),
        (r#"--succeeded-json {"status":"pending"}"#, print_pending, 0),
        (r#"--succeeded-json {"id":"*"}"#, print_pending, 11),
        (r#"--succeeded-json {"id":"*"}"#, "echo re_1", 11),
        (r#"--succeeded "status":"pending""#, print_pending, 0),
        ("--trust-exit-code", "echo Error: old news", 0),
        ("--trust-exit-code", "exit 1", 11),
    ] {
        GateFixture::new()
            .run_script(options, script)
            .assert_exit_code(exit_code);
    }
}

#[test]
fn an_unknown_outcome_names_the_failure_indicator_and_suggests_a_criterion() {
    let gate = GateFixture::new();
    let result = gate
        .run_script("", r#"echo '{"status":"pending"}'"#)
        .assert_exit_code(11);
    result
        .assert_stderr_contains(r#""status" is "pending""#)
        .assert_stderr_contains("--succeeded-json PATTERN");
    let failure_result = GateFixture::new()
        .run_script("", "exit 1")
        .assert_exit_code(11);
    assert!(
        !failure_result.stderr.contains("--succeeded"),
        "{failure_result:?}"
    );
}

#[test]
fn output_over_the_receipt_limit_is_still_judged() {
    let print_padding = |byte_count: usize| format!("head -c {byte_count} /dev/zero | tr '\\0' x");
    let (under_limit, over_limit) = (print_padding((16 << 20) - 3), print_padding(17 << 20));
    for (options, script, exit_code) in [
        ("", format!("{over_limit}; printf '\\nfatal: late'"), 11),
        ("", format!("echo Error; {over_limit}"), 11),
        ("", format!("printf '[\"'; {over_limit}; echo '\"]'"), 11),
        (
            "--succeeded refund",
            format!("{under_limit}; echo refund; {}", print_padding(99_999)),
            0,
        ),
        (
            r#"--succeeded-json {"id":1}"#,
            format!("{over_limit}; echo; echo '{{\"id\":1}}'"),
            11,
        ),
    ] {
        let gate = GateFixture::new();
        let result = gate
            .build_gate_command(options, &script)
            .stdout(Stdio::null())
            .output();
        assert_eq!(result.unwrap().status.code(), Some(exit_code), "{script}");
    }
}

#[test]
fn a_program_that_exits_0_after_a_failure_needs_a_criterion() {
    let gate = GateFixture::new();
    let install_stubs =
        "for name in curl http psql redis-cli valkey-cli; do cp script $name; chmod +x $name; done";
    gate.write(
        "script",
        format!("#!/bin/sh\n{APPEND_EFFECT}; echo HTTP 201"),
    );
    gate.run_shell(install_stubs).assert_exit_code(0);
    let run_gate = |options: &str, command: &str| {
        gate.run_shell(&format!(
            "PATH=.:$PATH idempotency-gate {options} --id pay j.jsonl {command}"
        ))
    };
    for (options, command, expected_hint) in [
        ("", "curl", "%{http_code}"),
        ("--trust-exit-code", "./curl", "%{http_code}"),
        ("", "timeout -s KILL 30 env A=b curl", "%{http_code}"),
        ("", "http", "--check-status"),
        ("", "psql", "ON_ERROR_STOP"),
        ("", "redis-cli", "-e --no-raw"),
        ("--succeeded-any", "curl", "--disable"),
        ("--succeeded-any", "http", "--ignore-stdin"),
        ("--succeeded-any", "valkey-cli", "'(integer) 1'"),
        ("--trust-exit-code", "valkey-cli", "-e --no-raw"),
    ] {
        gate.assert_unchanged(|| run_gate(options, command))
            .assert_error_code("lenient-program")
            .assert_stderr_contains(expected_hint);
    }
    run_gate("--succeeded 'HTTP 201'", "curl").assert_exit_code(0);
    assert_eq!(
        run_gate("", "curl").assert_exit_code(0).stdout,
        "HTTP 201\n"
    );
    gate.backdate("j.jsonl");
    gate.assert_unchanged(|| run_gate("--repeat-after 0s", "curl"))
        .assert_error_code("lenient-program")
        .assert_stderr_contains("%{http_code}");
    assert_eq!(gate.count_effects(), 1);
    gate.run_shell("idempotency-gate --succeeded-any --id other j.jsonl echo curl")
        .assert_exit_code(0);
}
