//! How the gate forwards, stores and replays the command's output.

use std::fs::{self, File};
use std::io::{self, Read};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use super::{
    APPEND_EFFECT, GATE_BINARY, GateFixture, WAIT_FOR_RESUME, read_process_status, wait_until,
};
use crate::support::{CommandResult, get_project_path};

const PRINT_OUTPUT_FILE: &str = "echo sent >> effects; cat output";

#[test]
fn text_is_replayed_byte_for_byte() {
    let max_size_output = "16 \"MiB\", exact\n".repeat(1 << 20);
    for output in [
        "",
        "null",
        "two\n\n",
        "\u{feff}é\0\u{1b}[1m\r",
        &max_size_output,
    ] {
        let gate = GateFixture::new();
        gate.write("output", output);
        for _ in 0..2 {
            assert!(
                gate.run_script("", PRINT_OUTPUT_FILE)
                    .assert_exit_code(0)
                    .stdout
                    == output
            );
        }
        assert_eq!(gate.count_effects(), 1);
    }
}

#[test]
fn output_that_cannot_be_a_receipt_is_printed_and_still_a_success() {
    for output in [vec![b'a', 0xff, 0], vec![b'x'; (16 << 20) + 1]] {
        let gate = GateFixture::new();
        gate.write("output", &output);
        let mut first_child = gate
            .build_gate_command("", PRINT_OUTPUT_FILE)
            .output()
            .unwrap();
        assert!(std::mem::take(&mut first_child.stdout) == output);
        CommandResult::from(first_child)
            .assert_exit_code(0)
            .assert_stderr_contains("without its output");
        let repeat = gate
            .run_script("", PRINT_OUTPUT_FILE)
            .assert_exit_code(0)
            .assert_stderr_contains("no output was stored");
        assert_eq!((&*repeat.stdout, gate.count_effects()), ("", 1));
    }
}

#[test]
fn output_that_the_former_shell_gate_stored_is_replayed_byte_for_byte() {
    let gate = GateFixture::new();
    fs::copy(
        get_project_path("tests/data/format-1/gate-sh.jsonl"),
        gate.path("old"),
    )
    .unwrap();
    for (id, output) in [
        ("lines", "two\n\n"),
        ("unended", "-n it's \"é\" \\n\t\r"),
        ("empty", ""),
        ("null", "null"),
        ("json", "{\"b\": 1.0, \"a\": 2}\n"),
        ("binary", ""),
    ] {
        let mut command = gate.build_command(
            GATE_BINARY,
            &[
                "--succeeded-any",
                "--id",
                id,
                "old",
                "sh",
                "-c",
                PRINT_OUTPUT_FILE,
                "é \"\\",
            ],
        );
        let result = CommandResult::from(command.output().unwrap()).assert_exit_code(0);
        assert_eq!(
            result
                .assert_stderr_contains("the command ran at 2027-01-04T")
                .stdout,
            output
        );
    }
    assert_eq!(gate.count_effects(), 0);
}

#[test]
fn a_receipt_from_the_record_command_is_printed_as_a_line() {
    let gate = GateFixture::new();
    gate.run_line("record e j.jsonl succeeded --receipt-text tx_81")
        .assert_exit_code(0);
    let result =
        gate.run_shell("idempotency-gate --succeeded-any --envelope e j.jsonl touch effects");
    assert_eq!(
        (&*result.assert_exit_code(0).stdout, gate.count_effects()),
        ("tx_81\n", 0)
    );
}

#[test]
fn a_replay_reports_that_the_output_was_redacted() {
    let gate = GateFixture::new();
    let script = format!("{APPEND_EFFECT}; echo tx_81");
    gate.run_script("", &script).assert_exit_code(0);
    gate.run_line("redact j.jsonl --id pay").assert_exit_code(0);
    let repeat = gate
        .run_script("", &script)
        .assert_exit_code(0)
        .assert_stderr_contains("was redacted");
    assert_eq!((&*repeat.stdout, gate.count_effects()), ("", 1));
}

#[test]
fn redirections_lose_no_output() {
    for script in [
        "exec 2>&1; echo tx_81; echo warn >/dev/stderr",
        "echo tx_81 >/dev/stdout; echo warn >/dev/stdout",
        "exec bash -c 'exec > >(tee log); echo tx_81; echo warn'",
        "exec bash -c 'exec > >(sleep 0.2; cat); echo tx_81; echo warn'",
    ] {
        let gate = GateFixture::new();
        for _ in 0..2 {
            assert_eq!(
                gate.run_script("", script).assert_exit_code(0).stdout,
                "tx_81\nwarn\n",
                "{script}"
            );
        }
    }
}

#[test]
fn output_is_forwarded_while_the_command_runs() {
    let gate = GateFixture::new();
    let mut child = gate
        .build_gate_command("", &format!("printf early; {WAIT_FOR_RESUME}"))
        .spawn()
        .unwrap();
    let mut early_output = [0; 5];
    child
        .stdout
        .take()
        .unwrap()
        .read_exact(&mut early_output)
        .unwrap();
    assert_eq!(&early_output, b"early");
    assert_eq!(gate.read_statuses(), ["started"]);
    gate.write("resume", "");
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_reader_that_is_slower_than_the_command_gets_everything() {
    let gate = GateFixture::new();
    let script = "head -c 100000 /dev/zero; touch ended";
    let child = gate.build_gate_command("--quiet", script).spawn().unwrap();
    gate.wait_for_file("ended");
    // This exceeds the gate's grace period for a process that keeps the output pipe open.
    thread::sleep(Duration::from_millis(3500));
    let result = CommandResult::from(child.wait_with_output().unwrap()).assert_exit_code(0);
    assert_eq!((result.stdout.len(), &*result.stderr), (100_000, ""));
}

#[test]
fn a_failed_write_to_stdout_neither_kills_the_command_nor_loses_the_receipt() {
    let closed_pipe = Stdio::from(io::pipe().unwrap().1);
    for output in [closed_pipe, File::create("/dev/full").unwrap().into()] {
        let gate = GateFixture::new();
        let script = format!("seq 100000 && {APPEND_EFFECT}");
        let first_result = gate
            .build_gate_command("", &script)
            .stdout(output)
            .output()
            .unwrap();
        CommandResult::from(first_result)
            .assert_exit_code(13)
            .assert_stderr_contains("the command RAN and its success is stored");
        assert_eq!(
            gate.run_script("", &script)
                .assert_exit_code(0)
                .stdout
                .lines()
                .count(),
            100_000
        );
        assert_eq!(gate.count_effects(), 1);
    }
}

#[test]
fn a_daemon_does_not_block_the_gate_and_survives_its_exit() {
    let silent_daemon = format!("{WAIT_FOR_RESUME}; seq 100000");
    let verbose_daemon =
        "while [ -e e ] && [ ! -e resume ]; do echo tick; sleep 0.01; done; seq 100000";
    for daemon in [&silent_daemon, verbose_daemon] {
        let gate = GateFixture::new();
        let script = format!("echo started; ({daemon} && {APPEND_EFFECT}) 2>/dev/null &");
        let first_result = gate
            .run_script("", &script)
            .assert_exit_code(0)
            .assert_stderr_contains("keeps the output pipe open");
        assert!(first_result.stdout.starts_with("started\n"));
        assert_eq!(
            gate.run_script("", &script).assert_exit_code(0).stdout,
            first_result.stdout
        );
        gate.write("resume", "");
        wait_until(|| gate.count_effects() == 1);
    }
}

#[test]
fn long_output_is_forwarded_in_bounded_memory() {
    let gate = GateFixture::new();
    let script = format!("head -c 128M /dev/zero; {WAIT_FOR_RESUME}");
    let mut child = gate
        .build_gate_command("--succeeded absent", &script)
        .spawn()
        .unwrap();
    let mut output = child.stdout.take().unwrap().take(128 << 20);
    assert_eq!(io::copy(&mut output, &mut io::sink()).unwrap(), 128 << 20);

    let peak_memory = read_process_status(child.id(), "VmHWM");
    let peak_kib: u64 = peak_memory.trim_end_matches(" kB").parse().unwrap();
    gate.write("resume", "");
    assert_eq!(child.wait().unwrap().code(), Some(11));
    assert!(peak_kib < 64 << 10, "{peak_kib} KiB");
}

#[test]
fn a_quiet_replay_prints_a_message_only_if_no_output_was_stored() {
    for (print_command, expected_stdout, is_silent) in [
        ("echo tx_81", "tx_81\n", true),
        ("true", "", true),
        (r"printf '\377'", "", false),
    ] {
        let gate = GateFixture::new();
        let script = format!("{APPEND_EFFECT}; {print_command}");
        assert!(
            gate.build_gate_command("--quiet", &script)
                .output()
                .unwrap()
                .status
                .success()
        );
        let replay = gate.run_script("--quiet", &script).assert_exit_code(0);
        assert_eq!(replay.stdout, expected_stdout);
        if is_silent {
            assert_eq!(replay.stderr, "");
        } else {
            replay.assert_stderr_contains("no output was stored");
        }
        assert_eq!(gate.count_effects(), 1);
    }
}
