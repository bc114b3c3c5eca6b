//! A command gets the same environment, signals and file descriptors under the gate as without it.

use super::{APPEND_EFFECT, GATE_BINARY, GateFixture};
use crate::support::CommandResult;

#[test]
fn the_command_gets_the_whole_environment_and_its_id_and_attempt() {
    let gate = GateFixture::new();
    let id = "-it's \\n $é";
    let mut command = gate.build_command(
        GATE_BINARY,
        &["--succeeded-any", "--id", id, "j.jsonl", "env"],
    );
    command
        .env_clear()
        .env("A.B", "x y")
        .env("IDEMPOTENCY_ATTEMPT", "9");
    let stdout = CommandResult::from(command.output().unwrap())
        .assert_exit_code(0)
        .stdout;
    let id_assignment = format!("IDEMPOTENCY_OPERATION_ID={id}");
    for expected_line in ["A.B=x y", "IDEMPOTENCY_ATTEMPT=1", &id_assignment] {
        assert!(stdout.lines().any(|line| line == expected_line), "{stdout}");
    }
    assert!(!stdout.contains("IDEMPOTENCY_ATTEMPT=9"), "{stdout}");
}

#[test]
fn the_command_inherits_only_the_signals_and_descriptors_of_the_gates_caller() {
    let gate = GateFixture::new();
    // The pattern omits the highest signals, because the C library reserves some from 32 upward.
    let print_signal_masks = r"sed -nE 's/^Sig[BI].*(.{7})$/\1/p' /proc/self/status";
    for (id, probe) in [print_signal_masks, "ls /proc/self/fd"].iter().enumerate() {
        let gate_command = format!("idempotency-gate --succeeded-any --id {id} j.jsonl {probe}");
        let script = format!("trap '' HUP; exec 7<e; {probe} >bare; {gate_command} >gated");
        gate.run_shell(&script).assert_exit_code(0);
        assert_eq!(gate.read("gated"), gate.read("bare"));
    }
}

#[test]
fn every_argument_after_the_program_is_passed_to_the_command() {
    let arguments = "-- --wait 5 --help --id other";
    for separator in ["", "--"] {
        let command_line = format!(
            "idempotency-gate --succeeded-any --id pay j.jsonl {separator} echo {arguments}"
        );
        assert_eq!(
            GateFixture::new()
                .run_shell(&command_line)
                .assert_exit_code(0)
                .stdout
                .trim_end(),
            arguments
        );
    }
}

#[test]
fn a_caller_that_ignores_sigchld_still_gets_a_success() {
    let gate = GateFixture::new();
    gate.run_shell(
        "env --ignore-signal=CHLD idempotency-gate --succeeded-any --id pay j.jsonl true",
    )
    .assert_exit_code(0);
}

#[test]
fn the_gate_leaves_standard_input_to_the_enclosing_loop_and_to_the_command() {
    let gate = GateFixture::new();
    let loop_body =
        format!("idempotency-gate --succeeded-any --id pay-$n j.jsonl sh -c '{APPEND_EFFECT}'");
    for line_count in [3, 5] {
        gate.run_shell(&format!(
            "seq {line_count} | while read n; do {loop_body}; done"
        ))
        .assert_exit_code(0);
        assert_eq!(gate.count_effects(), line_count);
    }
    assert_eq!(
        gate.run_shell("echo body | idempotency-gate --succeeded-any --id cat j.jsonl cat")
            .stdout,
        "body\n"
    );
}

#[test]
fn a_command_may_remove_its_temporary_directory() {
    let gate = GateFixture::new();
    let command_line = "mkdir tmp; echo tx_81 | TMPDIR=tmp idempotency-gate --succeeded-any --input - --id pay j.jsonl sh -c 'rm -r tmp; cat'";
    for _ in 0..2 {
        assert_eq!(
            gate.run_shell(command_line).assert_exit_code(0).stdout,
            "tx_81\n"
        );
    }
}

#[test]
fn a_program_that_is_missing_stores_nothing() {
    let gate = GateFixture::new();
    for program in ["no-such-program", "./e", "/", "export", "''", "-- --wait"] {
        let result = gate.assert_unchanged(|| {
            gate.run_shell(&format!(
                "idempotency-gate --succeeded-any --id pay j.jsonl {program}"
            ))
        });
        result.assert_error_code("command-not-found");
    }
}

#[test]
fn a_program_that_cannot_start_is_released_and_a_script_needs_no_shebang() {
    let gate = GateFixture::new();
    // A shell creates the executable. If this process did, another test's child could inherit the
    // writable descriptor, and executing the file would fail with ETXTBSY.
    let run_gate = |script: &str| {
        gate.run_shell(&format!("echo '{script}' > pay; chmod +x pay; PATH=$PATH: idempotency-gate --succeeded-any --id pay j.jsonl pay 81"))
    };
    run_gate("#!/no/such/shell")
        .assert_error_code("io")
        .assert_stderr_contains("not run: pay: ");
    assert_eq!(gate.read_statuses(), ["started", "not-applied"]);
    assert_eq!(run_gate("echo tx_$1").assert_exit_code(0).stdout, "tx_81\n");
    run_gate("echo tx_$1")
        .assert_exit_code(0)
        .assert_stderr_contains("skipped");
}

#[test]
fn the_program_path_is_not_normalized_and_a_tilde_in_path_is_literal() {
    let gate = GateFixture::new();
    gate.write("source", "#!/bin/sh\nprintf $0");
    gate.run_shell(
        "mkdir bin ./~; chmod +x source; for dir in . bin ./~; do cp source $dir/pay; done",
    )
    .assert_exit_code(0);
    for (id, (search_path, program, expected_path)) in [
        ("", "./pay", "./pay"),
        ("", "bin/pay", "bin/pay"),
        ("bin", "pay", "bin/pay"),
        (":bin", "pay", "pay"),
        ("~:bin", "pay", "./~/pay"),
    ]
    .into_iter()
    .enumerate()
    {
        let result = gate.run_shell(&format!(
            "PATH='{search_path}' '{GATE_BINARY}' --succeeded-any --id {id} j.jsonl {program}"
        ));
        assert_eq!(result.assert_exit_code(0).stdout, expected_path);
    }
}
