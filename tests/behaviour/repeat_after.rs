//! `repeat_after`: an action may run again once its success has expired.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, SystemTime};

use idempotency_check::{ClaimOptions, Decision, Envelope, Guard, Journal, Outcome, Run};

use crate::support::{Scratch, build_old_record, build_record, list_journal_kinds, parse_envelope};

const HOUR: Duration = Duration::from_secs(3600);

fn build_hourly_options() -> ClaimOptions {
    let mut options = ClaimOptions::default();
    options.repeat_after = Some(HOUR);
    options
}

#[test]
fn fifty_concurrent_repeats_cause_one_effect_with_a_new_key_in_every_store() {
    for location in list_journal_kinds() {
        let scratch = Scratch::with_journal("old.jsonl");
        let first_key = scratch.run_line("claim e old.jsonl").parse_json()["key"].clone();
        scratch
            .run_line("record e old.jsonl succeeded")
            .assert_exit_code(0);
        scratch.set_record_times("old.jsonl", SystemTime::now() - HOUR * 2);
        scratch
            .run(&["migrate", "old.jsonl", location])
            .assert_exit_code(0);

        let effect_count = AtomicU32::new(0);
        let repeat = || {
            let journal = Journal::open(scratch.path(location)).unwrap();
            let run = Guard::new(&journal, parse_envelope("pay", 100), build_hourly_options()).run(
                |claim| {
                    assert_ne!(first_key, claim.key.as_ref().unwrap().as_str());
                    effect_count.fetch_add(1, Relaxed);
                    Outcome::succeeded()
                },
            );
            drop(run.unwrap());
        };
        thread::scope(|scope| (0..50).for_each(|_| _ = scope.spawn(repeat)));
        let records = scratch
            .run(&["history", "pay", location, "--json"])
            .parse_json_lines();
        assert_eq!((effect_count.into_inner(), records.len()), (1, 5));
        assert!(records[2]["overrule"] == true && records[2]["by"] == "repeat-after");
    }
}

#[test]
fn only_a_single_unambiguous_success_with_a_known_age_expires() {
    let build_old_record = |fields: &str| build_old_record("pay", fields);
    let (claim, success) = (
        build_old_record(r#""status":"started""#),
        build_old_record(r#""status":"ok""#),
    );
    let recent_time = humantime::format_rfc3339_seconds(SystemTime::now() - HOUR / 2);
    let is_repeated = |records: &str, envelope: &Envelope, options: &ClaimOptions| {
        let scratch = Scratch::with_journal("j.jsonl");
        scratch.append("j.jsonl", records);
        let journal = Journal::open(scratch.path("j.jsonl")).unwrap();
        let answer = journal.claim_with(envelope, options).unwrap();
        let has_expired = scratch.read("j.jsonl").contains(r#""overrule":true"#);
        assert_eq!(
            has_expired,
            answer.decision == Decision::Execute,
            "{records}"
        );
        has_expired
    };
    let send_records = build_old_record(r#""status":"started","action":"send""#) + &success;
    assert!(
        is_repeated(
            &success,
            &parse_envelope("pay", 100),
            &build_hourly_options()
        ) && is_repeated(
            &success,
            &parse_envelope("pay", 200),
            &build_hourly_options()
        )
    );
    assert!(is_repeated(
        &send_records,
        &parse_envelope("pay", 200).with_action("send"),
        &build_hourly_options()
    ));

    assert!(!is_repeated(
        &success,
        &parse_envelope("pay", 100),
        &ClaimOptions::default()
    ));
    assert!(!is_repeated(
        &send_records,
        &parse_envelope("pay", 100).with_action("refund"),
        &build_hourly_options()
    ));
    let release = build_old_record(r#""status":"not-applied","attempt":1"#);
    let build_second_attempt =
        |status: &str| build_old_record(&format!(r#""status":"{status}","attempt":2"#));
    for records in [
        format!(
            "{claim}{claim}{}",
            build_old_record(r#""status":"ok","by":"ana""#)
        ),
        format!(
            "{claim}{release}{}{}{success}",
            build_second_attempt("started"),
            build_second_attempt("not-applied")
        ),
    ] {
        assert!(
            is_repeated(
                &records,
                &parse_envelope("pay", 100),
                &build_hourly_options()
            ),
            "{records}"
        );
    }
    for records in [
        send_records,
        build_old_record(r#""status":"unknown""#),
        build_record("pay", r#""status":"ok""#),
        build_record("pay", r#""status":"ok","at":"2999-01-01T00:00:00Z""#),
        build_record("pay", &format!(r#""status":"ok","at":"{recent_time}""#)),
        build_old_record(r#""receipt":"a""#) + &build_old_record(r#""receipt":"b""#),
        // After a merge or a late success, another attempt may still be running.
        format!("{claim}{claim}{success}"),
        format!(
            "{claim}{release}{}{success}",
            build_second_attempt("started")
        ),
    ] {
        assert!(
            !is_repeated(
                &records,
                &parse_envelope("pay", 100),
                &build_hourly_options()
            ),
            "{records}"
        );
    }
}

#[test]
fn a_repair_restarts_the_interval_because_a_repeat_may_have_been_lost() {
    let scratch = Scratch::with_journal("j.jsonl");
    let try_run_action = || {
        let journal = Journal::open(scratch.path("j.jsonl")).unwrap();
        let run = Guard::new(&journal, parse_envelope("pay", 100), build_hourly_options())
            .run(|_| Outcome::succeeded());
        matches!(run.unwrap(), Run::Ran { .. })
    };
    assert!(try_run_action());
    scratch.set_record_times("j.jsonl", SystemTime::now() - HOUR * 2);
    scratch.append("j.jsonl", r#"{"operation_id":"pay","payl"#);
    let stdout = scratch
        .run_line("repair j.jsonl")
        .assert_exit_code(0)
        .stdout;
    assert!(
        stdout.contains("keeps its success") && !stdout.contains("in doubt"),
        "{stdout}"
    );
    assert!(!try_run_action());
    scratch.set_record_times("j.jsonl", SystemTime::now() - HOUR * 2);
    assert!(try_run_action());
}
