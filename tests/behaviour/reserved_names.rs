//! An operator cannot store a record with a value of `by` that the decision rules reserve.

use crate::support::Scratch;

const RESERVED_NAMES: [&str; 5] = ["lookup", "hook", "repeat-after", "rate-limit", "overrun"];
const RESOLVE: &str = "idempotency-check resolve pay j.jsonl succeeded --receipt 1 --note looked";

fn create_unknown_outcome() -> Scratch {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch.run_line("claim e j.jsonl").assert_exit_code(0);
    scratch
        .run_line("record e j.jsonl unknown")
        .assert_exit_code(0);
    scratch
}

#[test]
fn the_by_option_refuses_a_reserved_name() {
    let scratch = create_unknown_outcome();
    for name in RESERVED_NAMES {
        scratch
            .assert_unchanged(|| scratch.run_shell(&format!("{RESOLVE} --by {name}")))
            .assert_error_code("invalid-resolve-options")
            .assert_stderr_contains(name);
    }
    let record = scratch
        .run_shell(&format!("{RESOLVE} --by lookup-team"))
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(record["by"], "lookup-team");
}

#[test]
fn a_login_with_a_reserved_name_hides_no_duplicate() {
    for variable in ["USER", "LOGNAME", "SUDO_USER"] {
        for name in RESERVED_NAMES {
            let scratch = create_unknown_outcome();
            let script = format!("unset USER LOGNAME SUDO_USER; {variable}={name} {RESOLVE}");
            assert_eq!(
                scratch.run_shell(&script).assert_exit_code(0).parse_json()["by"],
                format!("user {name}")
            );
            let late_success = scratch.run_line("record e j.jsonl succeeded --receipt 2");
            assert!(late_success.stderr.contains("twice"), "{late_success:?}");
        }
    }
}
