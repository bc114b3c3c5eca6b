//! The conditions under which a different boot id in a claim proves that its worker has exited.

#![cfg(target_os = "linux")]

use std::fs;

use super::{APPEND_EFFECT, GateFixture};

const INITIAL_PID_NAMESPACE: &str = "4026531836";
const RESOLVE_COMMAND: &str =
    "idempotency-check resolve pay j.jsonl not-applied --attempt 1 --note checked";
const RECONCILE_COMMAND: &str =
    "idempotency-gate --succeeded-any --reconcile 'pa*' --find 'exit 14' --absent-after 0s j.jsonl";

/// Creates a claim without an outcome that has this host's name, another boot id and `pid_namespace`.
fn claim_in_another_boot(pid_namespace: &str) -> GateFixture {
    let gate = GateFixture::new();
    assert_eq!(
        gate.run_script("", &format!("{APPEND_EFFECT}; kill -KILL $PPID"))
            .code,
        None
    );
    let mut claim = gate.read_records().remove(0);
    claim["worker"]["instance"] = format!("00000000-0000/{pid_namespace}/1").into();
    gate.write("j.jsonl", format!("{claim}\n"));
    gate
}

/// Asserts that neither a lookup nor `resolve` releases the attempt. `wrapper` prefixes both commands.
#[track_caller]
fn assert_liveness_unknown(gate: &GateFixture, wrapper: &str) {
    gate.assert_unchanged(|| {
        gate.run_shell(&format!("{wrapper} {RECONCILE_COMMAND}"))
            .assert_exit_code(11);
        gate.run_shell(&format!("{wrapper} {RESOLVE_COMMAND}"))
            .assert_error_code("worker-liveness-unknown");
    });
}

#[test]
fn a_claim_that_is_newer_than_this_boot_does_not_prove_a_restart() {
    assert_liveness_unknown(&claim_in_another_boot(INITIAL_PID_NAMESPACE), "");
}

#[test]
fn a_claim_from_another_pid_namespace_does_not_prove_a_restart() {
    let gate = claim_in_another_boot("4026532999");
    gate.backdate("j.jsonl");
    assert_liveness_unknown(&gate, "");
}

#[test]
fn a_claim_from_before_this_boot_proves_a_restart_only_in_the_initial_pid_namespace() {
    let gate = claim_in_another_boot(INITIAL_PID_NAMESPACE);
    gate.backdate("j.jsonl");
    let current_namespace = fs::read_link("/proc/self/ns/pid").unwrap();
    if current_namespace
        .to_str()
        .unwrap()
        .contains(INITIAL_PID_NAMESPACE)
    {
        gate.run_shell(RECONCILE_COMMAND).assert_exit_code(11);
        assert_eq!(gate.read_statuses(), ["started", "unknown"]);
        gate.run_shell(RESOLVE_COMMAND).assert_exit_code(0);
    } else {
        assert_liveness_unknown(&gate, "");
    }
}

#[test]
#[ignore = "needs a pid namespace"]
fn a_caller_in_another_pid_namespace_cannot_detect_a_restart() {
    let gate = claim_in_another_boot(INITIAL_PID_NAMESPACE);
    gate.backdate("j.jsonl");
    assert_liveness_unknown(
        &gate,
        "unshare --user --map-root-user --pid --fork --mount-proc",
    );
}
