//! A journal that the gate of version 0.3.0 wrote keeps its receipts, in-doubt attempts and keys.

use super::{APPEND_EFFECT, GateFixture};
use crate::support::JOURNAL_OF_0_3_0;

#[test]
fn with_succeeded_any_each_operation_answers_as_before() {
    let gate = GateFixture::new();
    gate.write("j.jsonl", JOURNAL_OF_0_3_0);
    gate.write(
        "action",
        format!("{APPEND_EFFECT}; printf $IDEMPOTENCY_KEY"),
    );
    let run_gate = |options: &str, id: &str| {
        gate.run_shell(&format!(
            "idempotency-gate {options} --id {id} j.jsonl sh action"
        ))
    };
    gate.assert_unchanged(|| {
        for options in ["--succeeded-any", "--succeeded other", ""] {
            assert_eq!(
                run_gate(options, "paid").assert_exit_code(0).stdout,
                "tx_81\n"
            );
            // A stored success is not classified again.
            let replay = run_gate(options, "cancelled").assert_exit_code(0);
            assert_eq!(replay.parse_json()["conclusion"], "cancelled");
        }
        run_gate("--succeeded-any", "in-doubt").assert_exit_code(11);
    });

    let old_claim = &gate
        .run_line("history released j.jsonl --json")
        .parse_json_lines()[0];
    assert_eq!(
        run_gate("--succeeded-any", "released")
            .assert_exit_code(0)
            .stdout,
        old_claim["key"]
    );
    assert_eq!(gate.count_effects(), 1);
}
