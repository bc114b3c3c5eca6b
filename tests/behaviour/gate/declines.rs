//! `--declined-on` and a lookup's exit code 15: a release after which the key always changes.

use super::{APPEND_EFFECT, FIND_OPTIONS, GateFixture, WAIT_FOR_RESUME, sleep_until_next_second};
use crate::support::list_journal_kinds;

/// Shell code that logs its key and exits with the code in the file `code`. Only 0 has an effect.
const PAY_OR_FAIL: &str = "echo $IDEMPOTENCY_KEY >> keys; code=$(cat code); [ $code = 0 ] || exit $code; echo paid >> effects";

impl GateFixture {
    /// Returns whether each attempt after the first had another key than its predecessor.
    fn list_key_changes(&self) -> Vec<bool> {
        let keys = self.read("keys");
        let pairs = keys.lines().zip(keys.lines().skip(1));
        pairs.map(|(previous, next)| previous != next).collect()
    }
}

#[test]
fn a_decline_changes_the_key_even_after_an_in_doubt_attempt_in_every_store() {
    let options = format!("--not-applied-on 77 --declined-on 78,79 {FIND_OPTIONS}");
    for journal in list_journal_kinds() {
        let gate = GateFixture::with_journal(journal);
        gate.set_lookup("exit 14");
        gate.write("code", "1");
        gate.run_script(&options, PAY_OR_FAIL).assert_exit_code(11);
        sleep_until_next_second();
        for (code, gate_code) in [("77", 14), ("79", 14), ("0", 0), ("0", 0)] {
            gate.write("code", code);
            gate.run_script(&options, PAY_OR_FAIL)
                .assert_exit_code(gate_code);
        }
        assert_eq!(gate.list_key_changes(), [false, false, true], "{journal}");
        assert_eq!(gate.count_effects(), 1);
    }
}

#[test]
fn a_lookups_decline_waits_like_an_absence_and_changes_the_key_in_every_store() {
    for journal in list_journal_kinds() {
        let gate = GateFixture::with_journal(journal);
        gate.set_lookup("exit 15");
        gate.write("code", "1");
        gate.run_script("", PAY_OR_FAIL).assert_exit_code(11);
        sleep_until_next_second();
        for (options, reason) in [
            ("--find ./find", "requires --absent-after"),
            ("--find ./find --absent-after 1h", "retry at"),
        ] {
            gate.assert_unchanged(|| gate.run_script(options, PAY_OR_FAIL))
                .assert_exit_code(11)
                .assert_stderr_contains(reason);
        }
        gate.run_script(FIND_OPTIONS, PAY_OR_FAIL)
            .assert_exit_code(11);

        sleep_until_next_second();
        gate.run_reconcile("pa*").assert_exit_code(0);
        gate.write("code", "0");
        gate.run_script("", PAY_OR_FAIL).assert_exit_code(0);
        assert_eq!(gate.list_key_changes(), [true, true], "{journal}");
        assert_eq!(gate.count_effects(), 1);
    }
}

#[test]
fn a_decline_releases_nothing_after_a_signal_or_while_a_process_is_running() {
    for script in [
        "trap 'exit 78' TERM; kill $PPID; while :; do sleep 0.02; done".to_owned(),
        format!("({WAIT_FOR_RESUME}) >/dev/null 2>&1 & exit 78"),
    ] {
        let gate = GateFixture::new();
        let script = format!("{APPEND_EFFECT}; {script}");
        for _ in 0..2 {
            gate.run_script("--declined-on 78", &script)
                .assert_exit_code(11);
        }
        assert_eq!(gate.count_effects(), 1);
    }
}

#[test]
fn an_invalid_list_of_declined_codes_is_a_usage_error() {
    let gate = GateFixture::new();
    for (options, message) in [
        ("--declined-on 0", "'0' for '--declined-on"),
        ("--declined-on 256", "'256' for '--declined-on"),
        (
            "--declined-on 3,78 --not-applied-on 77,78",
            "exit code 78 is in both",
        ),
    ] {
        gate.assert_unchanged(|| gate.run_script(options, APPEND_EFFECT))
            .assert_usage_error(message);
    }
}
