//! `--find` and `--reconcile`: in-doubt attempts that the user's lookup resolves.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::{
    APPEND_EFFECT, FIND_OPTIONS, GATE_BINARY, GateFixture, WAIT_FOR_RESUME, sleep_until_next_second,
};
use crate::support::{Scratch, list_journal_kinds};

/// Shell code that logs its key, and fails before the effect unless it is attempt 2.
const SUCCEED_ON_RETRY: &str =
    "echo $IDEMPOTENCY_KEY >> keys; [ $IDEMPOTENCY_ATTEMPT = 2 ] || exit 1; echo paid >> effects";

#[test]
fn a_result_that_the_lookup_finds_is_stored_and_printed() {
    let gate = GateFixture::new();
    gate.set_lookup("echo $IDEMPOTENCY_OPERATION_ID $IDEMPOTENCY_ATTEMPT $IDEMPOTENCY_KEY | tee -a lookups; exit 10");
    let script = format!("{APPEND_EFFECT}; printf $IDEMPOTENCY_KEY; exit 1");
    let first_result = gate.run_script(FIND_OPTIONS, &script).assert_exit_code(11);
    let key = first_result
        .assert_stderr_contains("the next run looks it up")
        .stdout;
    assert_eq!(gate.read_records()[0]["key"], key);

    for _ in 0..2 {
        assert_eq!(
            gate.run_script(FIND_OPTIONS, &script)
                .assert_exit_code(0)
                .assert_stderr_contains("the success was confirmed at")
                .stdout,
            format!("pay 1 {key}\n")
        );
    }
    assert_eq!(gate.read_records()[2]["by"], "lookup");
    assert_eq!(
        (gate.count_effects(), gate.read("lookups").lines().count()),
        (1, 1)
    );
}

#[test]
fn an_absence_lets_the_command_run_again_with_the_same_key() {
    let gate = GateFixture::new();
    gate.set_lookup("exit 14");
    gate.run_script(FIND_OPTIONS, SUCCEED_ON_RETRY)
        .assert_exit_code(11);
    sleep_until_next_second();
    for (options, expected_reason) in [
        ("--find ./find", "requires --absent-after"),
        ("--find ./find --absent-after 1h", "found no effect, but"),
        (
            "--find ./find --absent-after 9999999999999999999s",
            "a request may still be in flight",
        ),
    ] {
        gate.assert_unchanged(|| gate.run_script(options, SUCCEED_ON_RETRY))
            .assert_exit_code(11)
            .assert_stderr_contains(expected_reason);
    }
    gate.run_script(FIND_OPTIONS, SUCCEED_ON_RETRY)
        .assert_exit_code(0)
        .assert_stderr_contains("running attempt 2");
    let keys = gate.read("keys");
    assert_eq!(keys, keys[..37].repeat(2));
    assert_eq!(gate.count_effects(), 1);
}

#[test]
fn an_inconclusive_lookup_stores_nothing() {
    let gate = GateFixture::new();
    let options = format!(r#"{FIND_OPTIONS} --succeeded-json {{"id":"*"}}"#);
    gate.run_script(&options, SUCCEED_ON_RETRY)
        .assert_exit_code(11);
    sleep_until_next_second();
    for (lookup, expected_reason) in [
        (r#"echo '{"id":1}'"#, "The lookup exited with 0"),
        ("exit 1", "The lookup exited with 1"),
        ("no-such-program", "The lookup exited with 127"),
        ("kill -KILL $$", "still in doubt. The lookup "),
        ("exit 10", "does not match"),
        (r#"echo '{"id":1,"status":"pending"}'; exit 10"#, "pending"),
    ] {
        gate.set_lookup(lookup);
        let result = gate.assert_unchanged(|| gate.run_script(&options, SUCCEED_ON_RETRY));
        assert_eq!(
            result
                .assert_exit_code(11)
                .assert_stderr_contains(expected_reason)
                .stdout,
            ""
        );
    }
}

#[test]
fn a_lookup_inherits_neither_stdin_nor_the_callers_key() {
    let gate = GateFixture::new();
    gate.run_line("record e j.jsonl unknown")
        .assert_exit_code(0);
    gate.set_lookup("cat; echo $IDEMPOTENCY_KEY; exit 10");
    let command_line = format!(
        "echo body | IDEMPOTENCY_KEY=outer idempotency-gate --succeeded-any {FIND_OPTIONS} --envelope e j.jsonl true"
    );
    assert_eq!(
        gate.run_shell(&command_line).assert_exit_code(0).stdout,
        "no-key\n"
    );
}

#[test]
fn a_lookup_that_is_interrupted_proves_nothing() {
    let gate = GateFixture::new();
    gate.set_lookup(&format!("trap 'exit 14' TERM; {WAIT_FOR_RESUME}"));
    gate.run_script(FIND_OPTIONS, SUCCEED_ON_RETRY)
        .assert_exit_code(11);
    sleep_until_next_second();
    let mut child = gate
        .build_gate_command(FIND_OPTIONS, SUCCEED_ON_RETRY)
        .process_group(0)
        .spawn()
        .unwrap();
    gate.wait_for_file("running");
    killpg(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(2));
    assert_eq!(gate.read_statuses(), ["started", "unknown"]);
}

#[test]
fn an_absence_releases_nothing_while_the_command_of_a_killed_gate_is_alive() {
    let gate = GateFixture::new();
    gate.set_lookup("exit 14");
    let mut command = gate.build_gate_command("", &format!("{WAIT_FOR_RESUME}; {APPEND_EFFECT}"));
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    gate.wait_for_file("running");
    let stdout = gate.run_reconcile("pa*").assert_exit_code(11).stdout;
    assert!(stdout.contains("Its worker was still running."), "{stdout}");

    kill(Pid::from_raw(child.id() as i32), Signal::SIGKILL).unwrap();
    child.wait().unwrap();
    for _ in 0..2 {
        sleep_until_next_second();
        gate.run_reconcile("pa*").assert_exit_code(11);
    }
    assert_eq!(gate.read_statuses(), ["started"]);
    gate.write("resume", "");
    gate.wait_for_file("effects");
}

#[test]
fn reconcile_looks_up_only_matching_in_doubt_operations() {
    let gate = GateFixture::new();
    for id in ["pay-found", "pay-absent", "pay-unclear", "refund-1"] {
        let result = gate
            .build_command(
                GATE_BINARY,
                &["--succeeded-any", "--id", id, "j.jsonl", "false"],
            )
            .output();
        assert!(!result.unwrap().status.success());
    }
    gate.run_shell("idempotency-gate --succeeded-any --id pay-done j.jsonl true")
        .assert_exit_code(0);
    gate.set_lookup(
        "case $IDEMPOTENCY_OPERATION_ID in *found) exit 10;; *unclear) exit 3;; *) exit 14;; esac",
    );
    sleep_until_next_second();
    assert_eq!(
        gate.run_reconcile("pay-*").assert_exit_code(11).stdout,
        "pay-absent: released, and may run again\n\
         pay-found: succeeded\n\
         pay-unclear: in doubt: The lookup exited with 3, which is not 10 (found), 14 (absent) or 15 (declined).\n\
         3 in-doubt operations: 1 succeeded, 1 released, 1 left\n"
    );
    let no_match = gate
        .assert_unchanged(|| gate.run_reconcile("pay-*d"))
        .assert_exit_code(0);
    assert_eq!(
        no_match.stdout,
        "0 in-doubt operations: 0 succeeded, 0 released, 0 left\n"
    );
    for pattern in ["*", "**"] {
        gate.assert_unchanged(|| gate.run_reconcile(pattern))
            .assert_error_code("pattern-matches-all");
    }
}

#[test]
fn the_reconcile_summary_counts_concurrent_resolutions_and_is_printed_after_an_error() {
    let gate = GateFixture::new();
    let build_failing_script = |ids| {
        format!("for id in {ids}; do idempotency-gate --succeeded-any --id $id j.jsonl false; done")
    };
    gate.run_shell(&build_failing_script("pay-1 pay-2 send-1 send-2"))
        .assert_exit_code(11);
    gate.set_lookup(
        "idempotency-check resolve pay-2 j.jsonl succeeded --note checked >&2; exit 10",
    );
    let stdout = gate.run_reconcile("pay-*").assert_exit_code(0).stdout;
    assert!(
        stdout.ends_with("1 resolved concurrently, 0 left\n"),
        "{stdout}"
    );

    gate.set_lookup("[ $IDEMPOTENCY_OPERATION_ID = send-2 ] && rm j.jsonl; exit 10");
    let stdout = gate.run_reconcile("send-*").assert_exit_code(2).stdout;
    assert!(
        stdout.ends_with("1 succeeded, 0 released, 1 left\n"),
        "{stdout}"
    );
}

#[test]
fn every_lookup_of_a_reconcile_uses_the_start_time_of_the_gate() {
    let gate = GateFixture::new();
    gate.run_shell(
        "for n in 1 2; do idempotency-gate --succeeded-any --id pay-$n j.jsonl false; done",
    )
    .assert_exit_code(11);
    // The lookup of pay-1 gives pay-2 a new in-doubt attempt, and sleeps until that attempt is older
    // than `--absent-after`. The gate started before that attempt, so it must not release it.
    gate.set_lookup(
        "[ $IDEMPOTENCY_OPERATION_ID = pay-2 ] && exit 14
         idempotency-check resolve pay-2 j.jsonl not-applied --attempt 1 --note checked
         idempotency-gate --succeeded-any --id pay-2 j.jsonl false; sleep 1.1; exit 1",
    );
    let stdout = gate.run_reconcile("pay-*").assert_exit_code(11).stdout;
    assert!(
        stdout.contains("pay-2: in doubt: The lookup found no effect"),
        "{stdout}"
    );
}

#[test]
fn after_an_outage_one_reconcile_and_one_more_run_make_each_payout_once_in_every_store() {
    let payout_count = 24;
    for journal in list_journal_kinds().filter(|journal| !journal.ends_with(".json")) {
        let scratch = Scratch::with_journal(journal);
        // During the outage, one request in three is lost, and so is the reply to the next.
        scratch.write(
            "pay",
            "[ -e outage ] && [ $(($1 % 3)) = 0 ] && exit 28
             echo $IDEMPOTENCY_KEY po_$1 >> ledger
             [ -e outage ] && [ $(($1 % 3)) = 1 ] && exit 28
             echo po_$1",
        );
        let job = format!(
            "for n in $(seq {payout_count}); do idempotency-gate --succeeded-any --quiet --id payout-$n {journal} sh pay $n || failed=1; done; exit ${{failed-0}}"
        );
        scratch
            .run_shell(&format!("touch outage; {job}"))
            .assert_exit_code(1);
        sleep_until_next_second();
        let lookup =
            r#"line=$(grep -F "$IDEMPOTENCY_KEY" ledger) || exit 14; echo ${line#* }; exit 10"#;
        let reconcile_options =
            format!("--reconcile 'payout-*' --find '{lookup}' --absent-after 0s {journal}");
        scratch
            .run_shell(&format!(
                "rm outage; idempotency-gate --succeeded-any {reconcile_options}"
            ))
            .assert_exit_code(0);

        let receipts = scratch.run_shell(&job).assert_exit_code(0).stdout;
        assert_eq!(
            receipts,
            String::from_iter((1..=payout_count).map(|number| format!("po_{number}\n")))
        );
        let ledger = scratch.read("ledger");
        let paid_ids = BTreeSet::from_iter(ledger.lines().map(|line| &line[37..]));
        assert_eq!(
            (paid_ids.len(), ledger.lines().count()),
            (payout_count, payout_count)
        );
    }
}

#[test]
fn a_pattern_that_matches_no_in_doubt_operation_prints_a_warning() {
    let gate = GateFixture::new();
    gate.set_lookup("exit 14");
    assert_eq!(gate.run_reconcile("p[a]*").assert_exit_code(0).stderr, "");
    gate.run_script("", "exit 1").assert_exit_code(11);
    let result = gate.assert_unchanged(|| gate.run_reconcile("p[a]*"));
    result
        .assert_exit_code(0)
        .assert_stderr_contains("the journal has 1 in-doubt operation with other ids");
}

#[test]
fn a_retry_is_advised_only_if_it_can_help() {
    let gate = GateFixture::new();
    gate.run_script("", "exit 1").assert_exit_code(11);
    let read_advice = |lookup, options| {
        gate.set_lookup(lookup);
        let stderr = gate
            .run_script(options, "exit 1")
            .assert_exit_code(11)
            .stderr;
        ["again later", "retry at 20", "idempotency-check resolve"]
            .map(|text| stderr.contains(text))
    };
    let pending_lookup = r#"echo '{"status":"pending"}'; exit 10"#;
    assert_eq!(read_advice("exit 1", FIND_OPTIONS), [true, false, true]);
    assert_eq!(
        read_advice(pending_lookup, FIND_OPTIONS),
        [true, false, true]
    );
    assert_eq!(
        read_advice("exit 14", "--find ./find"),
        [false, false, true]
    );
    let too_early_options = "--find ./find --absent-after 1h";
    assert_eq!(
        read_advice("exit 14", too_early_options),
        [false, true, false]
    );

    // Only an operator can release an attempt whose `unknown` was redacted.
    gate.run_line("redact JOURNAL --id pay").assert_exit_code(0);
    assert_eq!(
        read_advice("exit 14", too_early_options),
        [false, false, true]
    );
}
