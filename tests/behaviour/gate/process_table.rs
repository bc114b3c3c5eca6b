//! A process table that cannot be read in full never proves that a command has ended.

#![cfg(target_os = "linux")]

use super::{APPEND_EFFECT, GateFixture, REMOVE_MARKER};

const MOUNT_FULL_TABLE: &str = "mount -t proc proc /proc";
/// `hidepid` hides only other users' processes, and the namespace has one user. So the tests remove
/// the marker, which makes a process as undetectable as a hidden one.
const MOUNT_INCOMPLETE_TABLES: [&str; 2] = [
    "mount -t tmpfs none /proc",
    "mount -t proc -o hidepid=2 proc /proc",
];

const SIGNAL_GATE: &str = "kill -TERM $PPID; exit 1";

/// Runs the gate three times, with a lookup that finds nothing, and then `epilogue`. Only the first
/// attempt runs `first_attempt`; a later one succeeds. All processes end with the PID namespace.
fn run_with_retries(mount: &str, first_attempt: &str, epilogue: &str) -> GateFixture {
    let gate = GateFixture::new();
    gate.write(
        "pay",
        format!("{APPEND_EFFECT}; [ $IDEMPOTENCY_ATTEMPT = 1 ] || exit 0; {first_attempt}"),
    );
    gate.write(
        "script",
        format!(
            r#"set -e; {mount}
            for run in 1 2 3; do
                idempotency-gate --succeeded-any --not-applied-on 7 --find 'exit 14' \
                    --absent-after 0s --id pay j.jsonl sh pay || true
                sed -i 's/"at":"..../"at":"2020/' j.jsonl
            done
            {epilogue}"#
        ),
    );
    gate.run_shell("unshare --user --map-root-user --mount --pid --fork sh script")
        .assert_exit_code(0);
    gate
}

#[track_caller]
fn assert_stores_lived_on(first_attempt: &str) {
    for mount in MOUNT_INCOMPLETE_TABLES {
        let gate = run_with_retries(mount, first_attempt, "");
        assert_eq!(gate.count_effects(), 1, "{mount}");
        assert_eq!(gate.read_statuses(), ["started", "unknown"], "{mount}");
        assert_eq!(gate.read_records()[1]["lived_on"], true, "{mount}");
    }
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_signalled_gate_stores_lived_on() {
    assert_stores_lived_on(SIGNAL_GATE);
}

#[test]
#[ignore = "needs a mount namespace"]
fn an_open_output_pipe_stores_lived_on() {
    assert_stores_lived_on(&format!("{REMOVE_MARKER} sh -c 'sleep 600 &'; exit 1"));
}

#[test]
#[ignore = "needs a mount namespace"]
fn an_open_output_pipe_stores_lived_on_even_if_no_process_has_the_marker() {
    for exit_code in [1, 7] {
        let first_attempt = format!("{REMOVE_MARKER} sh -c 'sleep 600 &'; exit {exit_code}");
        let gate = run_with_retries(MOUNT_FULL_TABLE, &first_attempt, "");
        assert_eq!(gate.count_effects(), 1, "{exit_code}");
        assert_eq!(gate.read_records()[1]["lived_on"], true, "{exit_code}");
    }
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_surviving_child_stores_lived_on_even_after_a_not_applied_exit_code() {
    for exit_code in [1, 7] {
        assert_stores_lived_on(&format!(
            "{REMOVE_MARKER} sh -c 'sleep 600 >/dev/null &'; exit {exit_code}"
        ));
    }
}

#[test]
#[ignore = "needs a mount namespace"]
fn the_command_of_a_killed_gate_is_not_assumed_to_have_exited() {
    let kill_gate = format!("exec {REMOVE_MARKER} sh -c 'kill -KILL $PPID; exec sleep 600'");
    for mount in MOUNT_INCOMPLETE_TABLES {
        let gate = run_with_retries(mount, &kill_gate, "");
        assert_eq!(gate.count_effects(), 1, "{mount}");
        assert_eq!(gate.read_statuses(), ["started"], "{mount}");
    }
}

#[test]
#[ignore = "needs a mount namespace"]
fn after_lived_on_an_operator_must_confirm_that_the_worker_has_ended() {
    let resolve_command =
        "idempotency-check resolve pay j.jsonl not-applied --attempt 1 --note checked";
    let epilogue = format!(
        "if {resolve_command} 2>refusal; then exit 1; fi; {resolve_command} --worker-ended"
    );
    for mount in MOUNT_INCOMPLETE_TABLES {
        let gate = run_with_retries(mount, SIGNAL_GATE, &epilogue);
        assert!(
            gate.read("refusal").contains("[worker-liveness-unknown]"),
            "{mount}"
        );
        assert_eq!(gate.read_statuses(), ["started", "unknown", "not-applied"]);
    }
}

#[test]
#[ignore = "needs a mount namespace"]
fn an_ordinary_failure_is_still_released() {
    for mount in MOUNT_INCOMPLETE_TABLES {
        let gate = run_with_retries(mount, "exit 1", "");
        assert_eq!(
            gate.read_statuses(),
            ["started", "unknown", "not-applied", "started", "succeeded"]
        );
        assert_eq!(gate.read_records()[2]["by"], "lookup");

        let gate = run_with_retries(mount, "exit 7", "");
        assert_eq!(
            gate.read_statuses(),
            ["started", "not-applied", "started", "succeeded"]
        );
    }
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_full_table_proves_that_the_command_of_a_signalled_gate_has_ended() {
    let gate = run_with_retries(MOUNT_FULL_TABLE, SIGNAL_GATE, "");
    assert_eq!(
        gate.read_statuses(),
        ["started", "unknown", "not-applied", "started", "succeeded"]
    );
}
