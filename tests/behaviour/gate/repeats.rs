//! `--repeat-after`: a success that expires.

use std::time::{Duration, SystemTime};

use super::{APPEND_EFFECT, FIND_OPTIONS, GateFixture, sleep_until_next_second};
use crate::support::{CommandResult, run_on_terminal};

#[test]
fn a_success_expires_only_with_the_option_and_an_unknown_outcome_never_expires() {
    let gate = GateFixture::new();
    gate.run_script("", APPEND_EFFECT).assert_exit_code(0);
    sleep_until_next_second();
    gate.run_script("", APPEND_EFFECT)
        .assert_exit_code(0)
        .assert_stderr_contains("skipped");
    gate.run_script("--repeat-after 1h", APPEND_EFFECT)
        .assert_exit_code(0)
        .assert_stderr_contains("skipped");

    let other_payload = format!("{APPEND_EFFECT}; exit 1");
    gate.run_script("--repeat-after 1h", &other_payload)
        .assert_exit_code(12);
    gate.run_script("--repeat-after 0s", &other_payload)
        .assert_exit_code(11);
    sleep_until_next_second();
    gate.run_script("--repeat-after 0s", &other_payload)
        .assert_exit_code(11)
        .assert_stderr_contains("not run");
    assert_eq!(gate.count_effects(), 2);
}

#[test]
fn fifty_concurrent_repeats_have_one_effect() {
    let gate = GateFixture::new();
    let script = format!("{APPEND_EFFECT}; echo run $IDEMPOTENCY_ATTEMPT");
    gate.run_script("", &script).assert_exit_code(0);
    let backdate_record = |mut record: serde_json::Value| {
        record["at"] = "2025-01-01T00:00:00Z".into();
        format!("{record}\n")
    };
    gate.write(
        "j.jsonl",
        String::from_iter(gate.read_records().into_iter().map(backdate_record)),
    );

    let spawn_gate = |_| {
        gate.build_gate_command("--repeat-after 1h --wait 120", &script)
            .spawn()
    };
    for child in Vec::from_iter((0..50).map(spawn_gate)) {
        let result = CommandResult::from(child.unwrap().wait_with_output().unwrap());
        assert_eq!(result.assert_exit_code(0).stdout, "run 2\n");
    }
    assert_eq!(gate.count_effects(), 2);
    assert_eq!(gate.read_records()[2]["by"], "repeat-after");
}

#[test]
fn a_repeat_that_is_due_and_cannot_run_is_in_doubt_and_is_not_replayed() {
    let gate = GateFixture::new();
    let script = format!("{APPEND_EFFECT}; echo old receipt");
    gate.run_script("", &script).assert_exit_code(0);
    gate.set_record_times("j.jsonl", SystemTime::now() + Duration::from_secs(3600));
    gate.set_lookup("exit 14");
    let options = format!("--repeat-after 1h {FIND_OPTIONS}");
    for _ in 0..2 {
        let (code, output) = run_on_terminal(gate.build_gate_command(&options, &script));
        assert_eq!(code, 11, "{output}");
        assert!(!output.contains("old receipt"), "{output}");
        assert!(output.contains("overrule the last run"), "{output}");
    }
    for lookup in ["exit 10", "exit 14", "exit 15"] {
        gate.set_lookup(lookup);
        let stdout = gate
            .assert_unchanged(|| gate.run_reconcile("pa*"))
            .assert_exit_code(11)
            .stdout;
        assert!(stdout.contains("overrule the last run"), "{stdout}");
    }
    assert_eq!(gate.read_statuses(), ["started", "succeeded", "unknown"]);
    assert_eq!(gate.count_effects(), 1);
}
