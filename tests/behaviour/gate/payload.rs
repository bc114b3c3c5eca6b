//! How the gate builds the payload from the command line and its inputs.

use serde_json::json;

use super::{APPEND_EFFECT, GateFixture};
use crate::support::build_envelope;

#[test]
fn a_changed_input_blocks_and_a_kept_payload_names_the_field() {
    let gate = GateFixture::new();
    let run_gate = || {
        gate.run_script(
            "--input e --input body --keep-payload --note -nightly",
            APPEND_EFFECT,
        )
    };
    gate.write("body", "cents=100");
    run_gate().assert_exit_code(0);
    run_gate()
        .assert_exit_code(0)
        .assert_stderr_contains("skipped");
    gate.write("body", "cents=900");
    run_gate()
        .assert_exit_code(12)
        .assert_stderr_contains("These fields of the payload differ: input2.");

    let claim = &gate.read_records()[0];
    let payload = json!({"0": "sh", "1": "-c", "2": APPEND_EFFECT, "input1": gate.read("e"), "input2": "cents=100"});
    assert_eq!(
        (&claim["payload"], &claim["note"]),
        (&payload, &json!("-nightly"))
    );
    assert_eq!(gate.count_effects(), 1);
}

#[test]
fn input_that_is_long_or_not_text_is_in_the_payload_as_its_hash() {
    let max_inline_text = vec![b'x'; 1 << 20];
    for (content, is_hashed) in [
        (vec![0xff], true),
        (vec![b'x'; 3 << 20], true),
        (max_inline_text, false),
    ] {
        let gate = GateFixture::new();
        gate.write("body", &content);
        gate.run_script("--input body --keep-payload", APPEND_EFFECT)
            .assert_exit_code(0);
        let checksum = gate.run_shell("sha256sum body").stdout;
        let expected = match is_hashed {
            true => json!({"sha256": checksum[..64]}),
            false => json!(gate.read("body")),
        };
        assert!(gate.read_records()[0]["payload"]["input1"] == expected);

        gate.append("body", "x");
        gate.run_script("--input body", APPEND_EFFECT)
            .assert_exit_code(12);
    }
}

#[test]
fn standard_input_can_be_in_the_payload_and_still_reaches_the_command() {
    let gate = GateFixture::new();
    let run_gate = |line_count: u32| {
        let command_line = "TMPDIR=. idempotency-gate --succeeded-any --input - --id pay j.jsonl sh -c 'cat >> effects'";
        gate.run_shell(&format!("seq {line_count} | {command_line}"))
    };
    run_gate(300_000).assert_exit_code(0);
    gate.assert_unchanged(|| run_gate(300_000))
        .assert_exit_code(0)
        .assert_stderr_contains("skipped");
    run_gate(300_001).assert_exit_code(12);
    assert_eq!(gate.count_effects(), 300_000);
}

#[test]
fn input_that_cannot_be_both_hashed_and_forwarded_runs_nothing() {
    let gate = GateFixture::new();
    for (options, error_code, expected_text) in [
        ("--input missing", "io", "missing: "),
        ("--input .", "input-not-regular-file", ".: "),
        ("--input /dev/stdin", "input-not-regular-file", "--input -"),
        ("--input - --input -", "stdin-used-twice", "--input -"),
    ] {
        let command_line = format!(
            "echo body | idempotency-gate --succeeded-any {options} --id pay j.jsonl touch effects"
        );
        gate.assert_unchanged(|| gate.run_shell(&command_line))
            .assert_error_code(error_code)
            .assert_stderr_contains(expected_text);
    }
}

#[test]
fn with_an_envelope_the_command_is_not_the_payload() {
    let gate = GateFixture::new();
    let run_gate = |argument: &str| {
        gate.run_shell(&format!(
            "idempotency-gate --succeeded-any --envelope e j.jsonl -- sh -c '{APPEND_EFFECT}' {argument}"
        ))
    };
    run_gate("\"$(printf '\\377')\"").assert_exit_code(0);
    run_gate("other")
        .assert_exit_code(0)
        .assert_stderr_contains("skipped");
    for changed_envelope in [
        build_envelope("pay", 900),
        build_envelope("PAY", 100),
        build_envelope("new", 100).replace("100", "900"),
    ] {
        gate.write("e", changed_envelope);
        run_gate("other").assert_exit_code(12);
    }
    assert_eq!(gate.count_effects(), 1);
}

#[test]
fn an_argument_that_is_not_utf8_is_refused() {
    let gate = GateFixture::new();
    let command_line =
        "idempotency-gate --succeeded-any --id pay j.jsonl touch \"$(printf '\\377')\"";
    gate.assert_unchanged(|| gate.run_shell(command_line))
        .assert_error_code("argument-not-utf8");
}
