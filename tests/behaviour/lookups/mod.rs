//! Resolving an in-doubt attempt with the caller's lookup, through the library's `Guard`.

mod deadlines;
mod declines;

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use idempotency_check::{
    Answer, ClaimOptions, Claimant, Decision, Guard, Journal, Lookup, Marker, Outcome, Receipt,
    ResolveOptions, Run, Step,
};

use crate::support::{Scratch, list_journal_kinds, parse_pay_envelope};

const MINUTE: Duration = Duration::from_secs(60);
const ABSENT: Lookup = Lookup::Absent { after: MINUTE };

struct Fixture {
    scratch: Scratch,
    journal: Journal,
}

fn build_success(receipt: &str) -> Outcome {
    Outcome::parse("succeeded", Receipt::text(receipt).ok()).unwrap()
}

impl Fixture {
    fn new(location: &str) -> Self {
        let scratch = Scratch::with_journal(location);
        let journal = Journal::open(scratch.path(location)).unwrap();
        Self { scratch, journal }
    }

    fn with_unknown_outcome() -> Self {
        let fixture = Self::new("j.jsonl");
        fixture
            .start_attempt()
            .finish(&Outcome::unknown("timeout"))
            .unwrap();
        fixture
    }

    fn create_guard(&self) -> Guard {
        Guard::new(&self.journal, parse_pay_envelope(), ClaimOptions::default())
    }

    fn start_attempt(&self) -> Guard {
        let mut guard = self.create_guard();
        assert_eq!(guard.claim().unwrap(), Step::Run);
        guard
    }

    fn replace_in_journal(&self, pattern: &str, replacement: &str) {
        let text = self.scratch.read("j.jsonl");
        assert!(text.contains(pattern), "{text}");
        self.scratch
            .write("j.jsonl", text.replace(pattern, replacement));
    }

    /// Rewrites the worker's identity, so that its liveness is unknown on this host.
    fn move_to_another_host(&self) {
        self.replace_in_journal(r#""host":""#, r#""host":"far-"#);
        self.replace_in_journal(r#""instance":""#, r#""instance":"far-"#);
    }

    fn set_record_age(&self, age: Duration) {
        self.scratch
            .set_record_times("j.jsonl", SystemTime::now() - age);
    }

    /// Makes a guarded call whose lookup returns `lookup`. Returns `None` if the action ran.
    fn run_guarded_call(&self, lookup: Lookup) -> Option<Answer> {
        let lookup_count = Cell::new(0);
        let run_lookup = |_: &Answer| {
            assert_eq!(
                lookup_count.replace(1),
                0,
                "the lookup ran twice in one call"
            );
            lookup.clone()
        };
        match self
            .create_guard()
            .run_with_lookup(|_| build_success("again"), run_lookup)
            .unwrap()
        {
            Run::Ran { .. } => None,
            Run::Skipped(answer) => Some(answer),
        }
    }

    #[track_caller]
    fn assert_stays_in_doubt(&self, lookup: Lookup, explanation: &str) {
        let answer = self
            .scratch
            .assert_unchanged(|| self.run_guarded_call(lookup))
            .unwrap();
        assert_eq!(answer.decision, Decision::Reconcile);
        assert!(answer.message.contains(explanation), "{}", answer.message);
    }

    fn read_history(&self) -> Vec<serde_json::Value> {
        self.scratch
            .run_line("history pay j.jsonl --json")
            .parse_json_lines()
    }
}

#[test]
fn an_absence_releases_only_once_no_request_can_be_in_flight() {
    let fixture = Fixture::with_unknown_outcome();
    fixture
        .scratch
        .set_record_times("j.jsonl", SystemTime::UNIX_EPOCH + MINUTE * 100_000_000);
    fixture.assert_stays_in_doubt(ABSENT, "retry at 2160-02-18T10:41:01Z");
    let after = Duration::MAX;
    fixture.assert_stays_in_doubt(Lookup::Absent { after }, "in flight");
    fixture.set_record_age(MINUTE / 2);
    fixture.assert_stays_in_doubt(ABSENT, "retry at");

    fixture.set_record_age(MINUTE * 2);
    fixture.assert_stays_in_doubt(Lookup::Unknown, "inconclusive");
    fixture.assert_stays_in_doubt(
        Lookup::Found(Outcome::unknown("it is pending")),
        "it is pending",
    );
    assert!(fixture.run_guarded_call(ABSENT).is_none());
    let records = fixture.read_history();
    assert_eq!(
        (&records[2]["status"], &records[2]["by"]),
        (&"not-applied".into(), &"lookup".into())
    );
    assert!(records[0]["key"].is_string() && records[3]["key"] == records[0]["key"]);
}

#[test]
fn a_claim_from_another_host_waits_five_minutes_longer() {
    let fixture = Fixture::with_unknown_outcome();
    fixture.move_to_another_host();
    fixture.set_record_age(MINUTE * 5);
    fixture.assert_stays_in_doubt(ABSENT, "retry at");
    fixture.set_record_age(MINUTE * 7);
    assert!(fixture.run_guarded_call(ABSENT).is_none());
}

#[test]
fn an_absence_needs_a_key_a_timestamp_a_worker_report_and_no_overlapping_attempts() {
    for (pattern, replacement, explanation) in [
        (r#""key":"#, r#""no_key":"#, "no idempotency key"),
        (r#""at":""#, r#""at":"at "#, "no readable time"),
        (r#""note":"#, r#""lived_on":true,"note":"#, "still running"),
        (
            r#""note":"#,
            r#""by":"hook","note":"#,
            "overlapping attempts",
        ),
        (
            "timeout",
            "stands for a record that was lost or cut short",
            "not the worker's own",
        ),
    ] {
        let fixture = Fixture::with_unknown_outcome();
        fixture.move_to_another_host();
        fixture.set_record_age(MINUTE * 60);
        fixture.replace_in_journal(pattern, replacement);
        fixture.assert_stays_in_doubt(ABSENT, explanation);
    }
    let merged_fixture = Fixture::with_unknown_outcome();
    merged_fixture.set_record_age(MINUTE * 60);
    merged_fixture
        .scratch
        .append("j.jsonl", &merged_fixture.scratch.read("j.jsonl"));
    merged_fixture.assert_stays_in_doubt(ABSENT, "overlapping attempts");

    let unreported_fixture = Fixture::new("j.jsonl");
    drop(unreported_fixture.start_attempt());
    unreported_fixture.move_to_another_host();
    unreported_fixture.set_record_age(MINUTE * 60);
    unreported_fixture.assert_stays_in_doubt(ABSENT, "has not reported");
}

#[test]
fn the_claims_of_the_proxy_and_the_hook_have_no_key() {
    for claimant in [Claimant::Proxy(Marker::random()), Claimant::Call(None)] {
        let (fixture, mut options) = (Fixture::new("j.jsonl"), ClaimOptions::default());
        options.claimant = claimant;
        assert_eq!(
            fixture
                .journal
                .claim_with(&parse_pay_envelope(), &options)
                .unwrap()
                .key,
            None
        );
        assert_eq!(fixture.read_history()[0].get("key"), None);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_absence_delay_for_a_dead_guard_starts_when_its_exit_is_detected() {
    let fixture = Fixture::new("j.jsonl");
    drop(fixture.start_attempt());
    fixture.set_record_age(MINUTE * 60);
    fixture.assert_stays_in_doubt(ABSENT, "has no outcome");

    // Linux assigns no PID above 2²², so this worker counts as exited.
    fixture.replace_in_journal(
        &format!(r#""pid":{}"#, std::process::id()),
        r#""pid":5000000"#,
    );
    fixture.replace_in_journal(r#""guard":true"#, r#""guard":false"#);
    fixture.assert_stays_in_doubt(ABSENT, "has not reported");
    fixture.replace_in_journal(r#""guard":false"#, r#""guard":true"#);
    assert!(
        fixture
            .run_guarded_call(ABSENT)
            .unwrap()
            .message
            .contains("retry at")
    );
    let report = fixture.read_history().pop().unwrap();
    assert_eq!(
        (&report["status"], report.get("by")),
        (&"unknown".into(), None)
    );
    fixture.set_record_age(MINUTE * 2);
    assert!(fixture.run_guarded_call(ABSENT).is_none());
}

#[test]
#[cfg(target_os = "linux")]
fn an_absence_does_not_release_if_unknown_was_recorded_while_the_guard_was_alive() {
    let fixture = Fixture::new("j.jsonl");
    let _running_guard = fixture.start_attempt();
    fixture
        .scratch
        .run_line("record e j.jsonl unknown")
        .assert_exit_code(0);
    fixture.set_record_age(MINUTE * 60);
    fixture.assert_stays_in_doubt(ABSENT, "still running");
}

#[test]
fn a_found_success_is_not_stored_for_an_operation_with_two_payloads() {
    let (fixture, other) = (
        Fixture::with_unknown_outcome(),
        Scratch::with_journal("j.jsonl"),
    );
    other
        .run_line("record --id pay --arg amount=200 j.jsonl unknown")
        .assert_exit_code(0);
    fixture.scratch.append("j.jsonl", &other.read("j.jsonl"));
    let pending_lookup = fixture
        .journal
        .doubt(parse_pay_envelope().id(), SystemTime::now())
        .unwrap()
        .unwrap();
    let _ = fixture.scratch.assert_unchanged(|| {
        pending_lookup
            .settle(Lookup::Found(build_success("found")))
            .unwrap()
    });
}

#[test]
fn a_record_stored_during_the_lookup_invalidates_the_absence() {
    let fixture = Fixture::with_unknown_outcome();
    fixture.set_record_age(MINUTE * 2);
    let run = fixture.create_guard().run_with_lookup(
        |_| panic!("the action ran"),
        |_| {
            fixture
                .scratch
                .run_line("record e j.jsonl unknown")
                .assert_exit_code(0);
            fixture.set_record_age(MINUTE * 2);
            ABSENT
        },
    );
    assert!(
        matches!(run, Ok(Run::Skipped(answer)) if answer.message.contains("during the lookup"))
    );
}

#[test]
fn a_found_receipt_is_reused_and_a_late_success_is_not_a_duplicate_in_every_store() {
    for location in list_journal_kinds() {
        let fixture = Fixture::new(location);
        let mut slow_guard = fixture.start_attempt();
        slow_guard.finish(&Outcome::unknown("timeout")).unwrap();
        let answer = fixture
            .run_guarded_call(Lookup::Found(build_success("found")))
            .unwrap();
        assert_eq!(answer.receipt.unwrap().plain(), "found");
        let late_report = fixture
            .scratch
            .assert_unchanged(|| slow_guard.finish(&build_success("late")).unwrap());
        assert_eq!(
            late_report.record.as_json().field("by").unwrap().plain(),
            "lookup"
        );
    }
}

#[test]
fn a_late_success_is_stored_after_an_earlier_unknown_outcome_or_an_overrule() {
    let release = |fixture: &Fixture, overrule| {
        let mut options = ResolveOptions::default();
        (options.attempt, options.overrule) = ("1".parse().ok(), overrule);
        fixture
            .journal
            .resolve(
                parse_pay_envelope().id(),
                &Outcome::not_applied("looked"),
                &options,
            )
            .unwrap();
    };
    let find_success_before_worker_reports = |fixture: &Fixture| {
        let mut slow_guard = fixture.start_attempt();
        slow_guard.finish(&Outcome::unknown("timeout")).unwrap();
        assert!(
            fixture
                .run_guarded_call(Lookup::Found(build_success("found")))
                .is_some()
        );
        slow_guard
    };
    let fixture = Fixture::with_unknown_outcome();
    release(&fixture, false);
    assert!(
        find_success_before_worker_reports(&fixture)
            .finish(&build_success("late"))
            .unwrap()
            .duplicate
    );

    let fixture = Fixture::new("j.jsonl");
    let mut slow_guard = find_success_before_worker_reports(&fixture);
    release(&fixture, true);
    slow_guard.finish(&build_success("late")).unwrap();
    assert_eq!(
        fixture
            .scratch
            .run_line("check e j.jsonl")
            .assert_exit_code(10)
            .parse_json()["receipt"],
        "late"
    );
}

#[test]
fn check_resolves_an_unknown_outcome_and_claims_nothing() {
    let (fixture, mut options) = (Fixture::with_unknown_outcome(), ClaimOptions::default());
    fixture.set_record_age(MINUTE * 2);
    options.has_lookup = true;
    let mut guard = Guard::new(&fixture.journal, parse_pay_envelope(), options);
    assert_eq!(guard.check().unwrap(), Step::LookUp);
    let _ = guard.settle(ABSENT).unwrap();
    assert_eq!(guard.check().unwrap(), Step::Stop);
    assert_eq!(guard.answer().unwrap().decision, Decision::Execute);
    assert!(!guard.is_running() && fixture.read_history().len() == 3);
}

#[test]
fn an_action_that_panics_is_recorded_as_unknown() {
    let fixture = Fixture::new("j.jsonl");
    let guard = fixture.create_guard();
    let run = std::thread::spawn(|| guard.run(|_| panic!("halfway")));
    assert!(run.join().is_err());
    fixture
        .scratch
        .run_line("check e j.jsonl")
        .assert_answer(11, "outcome-unknown");
}
