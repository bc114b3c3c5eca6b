//! `ClaimOptions::timeout`: the stored deadline, overruns, and the release of an unreported attempt.

use std::time::{Duration, SystemTime};

use idempotency_check::{
    ClaimOptions, Decision, Guard, Lookup, Outcome, Run, Status, Step, Survivors,
};

use super::{ABSENT, Fixture, MINUTE, build_success};
use crate::support::{list_journal_kinds, parse_pay_envelope, wait_until};

const HOUR: Duration = Duration::from_secs(3600);
/// The delay of [`ABSENT`], plus five minutes.
const MARGIN: Duration = Duration::from_secs(6 * 60);

fn build_options(timeout: Duration) -> ClaimOptions {
    let mut options = ClaimOptions::default();
    options.timeout = Some(timeout);
    options
}

impl Fixture {
    fn start_attempt_with_timeout(&self, timeout: Duration) -> Guard {
        let mut guard = Guard::new(&self.journal, parse_pay_envelope(), build_options(timeout));
        assert_eq!(guard.claim().unwrap(), Step::Run);
        guard
    }

    /// Returns a guard of unknown liveness that is frozen past its deadline and the margin.
    fn start_expired_attempt(&self) -> Guard {
        let guard = self.start_attempt_with_timeout(HOUR);
        self.move_to_another_host();
        self.set_deadline(SystemTime::now() - MARGIN - MINUTE);
        guard
    }

    /// Rewrites the deadline of the last claim, and dates every record a day ago.
    fn set_deadline(&self, deadline: SystemTime) {
        let records = self.read_history();
        let mut deadlines = records
            .iter()
            .filter_map(|record| record["deadline"].as_str());
        let new_deadline = humantime::format_rfc3339_millis(deadline).to_string();
        self.replace_in_journal(deadlines.next_back().unwrap(), &new_deadline);
        self.set_record_age(HOUR * 24);
    }

    fn release_by_lookup(&self) {
        let id = parse_pay_envelope().id().clone();
        let pending_lookup = self.journal.doubt(&id, SystemTime::now()).unwrap().unwrap();
        let _ = pending_lookup.settle(ABSENT).unwrap();
        assert_eq!(self.read_history().pop().unwrap()["status"], "not-applied");
    }
}

#[test]
fn a_call_that_ends_in_time_stores_its_deadline_and_no_extra_record_in_every_store() {
    for location in list_journal_kinds() {
        let fixture = Fixture::new(location);
        let (start_time, mut deadline) = (SystemTime::now(), None);
        let run =
            Guard::new(&fixture.journal, parse_pay_envelope(), build_options(HOUR)).run(|claim| {
                deadline = claim.deadline;
                build_success("paid")
            });
        assert!(matches!(run, Ok(Run::Ran { stored: Ok(_), .. })));
        let deadline = deadline.unwrap();
        assert!(start_time + HOUR - MINUTE < deadline && deadline <= SystemTime::now() + HOUR);

        let records = fixture.journal.history(parse_pay_envelope().id()).unwrap();
        let stored_deadline = records[0]
            .as_json()
            .field("deadline")
            .unwrap()
            .plain()
            .into_owned();
        assert_eq!(
            humantime::parse_rfc3339(&stored_deadline).unwrap(),
            deadline
        );
        assert_eq!(records.len(), 2);
    }
}

#[test]
fn an_action_never_starts_after_its_deadline_in_every_store() {
    for location in list_journal_kinds() {
        let fixture = Fixture::new(location);
        let guard = Guard::new(
            &fixture.journal,
            parse_pay_envelope(),
            build_options(Duration::ZERO),
        );
        let error = guard.run(|_| panic!("the action ran")).unwrap_err();
        assert_eq!(error.code(), "deadline-passed");
        let answer = fixture.journal.check(&parse_pay_envelope()).unwrap();
        assert_eq!(answer.decision, Decision::Execute);
    }
}

#[test]
fn the_largest_timeout_is_stored_as_the_largest_time() {
    let fixture = Fixture::new("j.jsonl");
    drop(fixture.start_attempt_with_timeout(Duration::MAX));
    assert_eq!(
        fixture.read_history()[0]["deadline"],
        "9999-12-31T23:59:59.000Z"
    );
}

#[test]
fn an_unreported_attempt_is_released_only_after_the_margin_and_keeps_its_key() {
    let fixture = Fixture::new("j.jsonl");
    let _frozen_guard = fixture.start_expired_attempt();
    let deadline = SystemTime::now() - MARGIN + MINUTE / 2;
    fixture.set_deadline(deadline);
    let answer = fixture
        .scratch
        .assert_unchanged(|| fixture.run_guarded_call(ABSENT))
        .unwrap();
    let rounding_error = answer
        .retry_at
        .unwrap()
        .duration_since(answer.deadline.unwrap() + MARGIN);
    assert!(rounding_error.unwrap() < Duration::from_secs(1));
    assert!(answer.to_json().field("retry_at").is_some());

    fixture.set_deadline(deadline - MINUTE);
    assert!(fixture.run_guarded_call(ABSENT).is_none());
    let records = fixture.read_history();
    assert_eq!(records[1]["by"], "lookup");
    assert_eq!(records[2]["key"], records[0]["key"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_worker_that_is_alive_is_never_released_even_if_an_export_predates_it() {
    let fixture = Fixture::new("j.jsonl");
    let _running_guard = fixture.start_expired_attempt();
    let id = parse_pay_envelope().id().clone();
    let pending_lookup = fixture
        .journal
        .doubt(&id, SystemTime::now())
        .unwrap()
        .unwrap();
    fixture.replace_in_journal("far-", "");
    let _ = fixture
        .scratch
        .assert_unchanged(|| pending_lookup.settle(ABSENT).unwrap());
    let answer = fixture
        .scratch
        .assert_unchanged(|| fixture.run_guarded_call(ABSENT))
        .unwrap();
    assert!(answer.running && answer.retry_at.is_none());
}

#[test]
fn a_deadline_counts_only_in_a_guards_own_claim() {
    for (pattern, replacement) in [
        (r#""guard":true"#, r#""guard":false"#),
        (r#""deadline":""#, r#""deadline":"not "#),
        ("record_crc32", "other_field"),
    ] {
        let fixture = Fixture::new("j.jsonl");
        let _frozen_guard = fixture.start_expired_attempt();
        fixture.replace_in_journal(pattern, replacement);
        let answer = fixture
            .scratch
            .assert_unchanged(|| fixture.run_guarded_call(ABSENT));
        assert_eq!(answer.unwrap().retry_at, None, "{pattern}");
    }
}

#[test]
fn an_overrun_prevents_a_release_until_the_worker_reports() {
    let fixture = Fixture::new("j.jsonl");
    let mut slow_guard = fixture.start_expired_attempt();
    slow_guard.report_overrun().unwrap();
    fixture.assert_stays_in_doubt(ABSENT, "still running after its deadline");
    assert_eq!(fixture.run_guarded_call(ABSENT).unwrap().retry_at, None);

    slow_guard.finish(&Outcome::unknown("timeout")).unwrap();
    assert!(fixture.run_guarded_call(ABSENT).unwrap().retry_at.is_some());
    fixture.set_record_age(HOUR);
    assert!(fixture.run_guarded_call(ABSENT).is_none());
}

#[test]
fn a_closure_that_outlasts_its_deadline_gets_one_overrun_in_every_store() {
    // The timeout must cover a stall of the claim's write.
    const TIMEOUT: Duration = Duration::from_secs(10);
    let fixtures = Vec::from_iter(list_journal_kinds().map(Fixture::new));
    let start_attempt = |fixture: &Fixture| fixture.start_attempt_with_timeout(TIMEOUT);
    let guards = Vec::from_iter(fixtures.iter().map(start_attempt));
    for (fixture, mut guard) in fixtures.iter().zip(guards) {
        let read_records = || fixture.journal.history(parse_pay_envelope().id()).unwrap();
        wait_until(|| read_records().len() == 2);
        let deadline = guard.answer().unwrap().deadline.unwrap();
        assert!(deadline.elapsed().unwrap() >= Duration::from_secs(10));

        guard.finish(&build_success("late")).unwrap();
        let records = read_records();
        assert_eq!(records[1].as_json().field("by").unwrap().plain(), "overrun");
        assert_eq!(records.len(), 3);
        let answer = fixture.journal.check(&parse_pay_envelope()).unwrap();
        assert_eq!(answer.decision, Decision::ReuseReceipt);
    }
}

#[test]
fn wait_skips_an_attempt_that_is_past_its_deadline() {
    let fixture = Fixture::new("j.jsonl");
    let _running_guard = fixture.start_attempt_with_timeout(HOUR);
    let claim_with_wait = || {
        let mut options = ClaimOptions::default();
        options.wait = HOUR;
        Guard::new(&fixture.journal, parse_pay_envelope(), options)
            .claim()
            .unwrap()
    };
    assert!(matches!(claim_with_wait(), Step::Pause(_)));
    fixture.set_deadline(SystemTime::now() - MINUTE);
    assert_eq!(claim_with_wait(), Step::Stop);
}

#[test]
fn the_success_of_a_released_worker_is_stored_as_a_duplicate() {
    let fixture = Fixture::new("j.jsonl");
    let mut frozen_guard = fixture.start_expired_attempt();
    assert!(fixture.run_guarded_call(ABSENT).is_none());
    assert!(
        frozen_guard
            .finish(&build_success("late"))
            .unwrap()
            .duplicate
    );
}

#[test]
fn the_late_report_of_a_released_worker_restarts_the_delay_and_needs_no_operator() {
    let fixture = Fixture::new("j.jsonl");
    let mut frozen_guard = fixture.start_expired_attempt();
    fixture.release_by_lookup();
    fixture
        .start_attempt()
        .finish(&Outcome::unknown("timeout"))
        .unwrap();
    frozen_guard.finish(&Outcome::unknown("timeout")).unwrap();
    // The second claim is from this host, and the late report may not be.
    fixture.set_record_age(MINUTE * 5);
    fixture.assert_stays_in_doubt(ABSENT, "retry at");
    fixture.set_record_age(MINUTE * 7);
    assert!(fixture.run_guarded_call(ABSENT).is_none());
}

#[test]
fn a_late_report_with_a_declined_key_needs_no_operator() {
    let fixture = Fixture::new("j.jsonl");
    let mut frozen_guard = fixture.start_expired_attempt();
    fixture.release_by_lookup();
    fixture
        .start_attempt()
        .finish(&Outcome::declined("402"))
        .unwrap();
    fixture
        .start_attempt()
        .finish(&Outcome::unknown("timeout"))
        .unwrap();
    frozen_guard.finish(&Outcome::unknown("late")).unwrap();
    fixture.set_record_age(HOUR);
    assert!(fixture.run_guarded_call(ABSENT).is_none());
}

#[test]
fn a_late_report_needs_an_operator_if_a_lookup_could_miss_its_request() {
    // The second claim gets another key, or the late report has a surviving process.
    for (pattern, replacement) in [
        (r#""key":""#, r#""key":"other-"#),
        (r#""note":"late""#, r#""lived_on":true"#),
    ] {
        let fixture = Fixture::new("j.jsonl");
        let mut frozen_guard = fixture.start_expired_attempt();
        fixture.release_by_lookup();
        fixture
            .start_attempt()
            .finish(&Outcome::unknown("timeout"))
            .unwrap();
        frozen_guard.finish(&Outcome::unknown("late")).unwrap();
        let text = fixture.scratch.read("j.jsonl");
        let (prefix, suffix) = text.rsplit_once(pattern).unwrap();
        fixture
            .scratch
            .write("j.jsonl", format!("{prefix}{replacement}{suffix}"));
        fixture.set_record_age(HOUR);
        fixture.assert_stays_in_doubt(ABSENT, "only an operator");
        fixture.assert_stays_in_doubt(Lookup::Declined { after: MINUTE }, "only an operator");
    }
}

#[test]
fn a_retry_that_never_started_leaves_the_operation_unfinished() {
    let fixture = Fixture::new("j.jsonl");
    let miss_deadline = || {
        let options = build_options(Duration::ZERO);
        Guard::new(&fixture.journal, parse_pay_envelope(), options)
            .claim()
            .unwrap_err();
        fixture.journal.status().unwrap().unfinished
    };
    assert_eq!(miss_deadline(), 0);
    let _frozen_guard = fixture.start_expired_attempt();
    fixture.release_by_lookup();
    assert_eq!(miss_deadline(), 1);
    fixture
        .start_attempt()
        .finish(&Outcome::not_applied("400"))
        .unwrap();
    assert_eq!(miss_deadline(), 0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_guard_that_is_known_to_have_exited_gets_the_full_delay_after_its_deadline() {
    let fixture = Fixture::new("j.jsonl");
    drop(fixture.start_expired_attempt());
    fixture.replace_in_journal("far-", "");
    // Linux assigns no PID above 2²², so this worker counts as exited.
    fixture.replace_in_journal(
        &format!(r#""pid":{}"#, std::process::id()),
        r#""pid":5000000"#,
    );
    assert!(fixture.run_guarded_call(ABSENT).unwrap().retry_at.is_some());
}

#[test]
fn a_worker_cannot_release_the_late_report_of_an_earlier_attempt() {
    for release in [Outcome::not_applied("400"), Outcome::declined("402")] {
        let fixture = Fixture::new("j.jsonl");
        let mut frozen_guard = fixture.start_expired_attempt();
        fixture.release_by_lookup();
        let mut second_guard = fixture.start_attempt();
        frozen_guard.finish(&Outcome::unknown("timeout")).unwrap();
        assert_eq!(
            second_guard.finish(&release).unwrap().record.status(),
            Status::Unknown
        );
        fixture.set_record_age(HOUR);
        assert!(fixture.run_guarded_call(ABSENT).is_none());
    }
}

#[test]
fn an_overrun_after_the_release_blocks_every_lookup_until_its_worker_reports() {
    for has_second_attempt in [false, true] {
        let fixture = Fixture::new("j.jsonl");
        let mut slow_guard = fixture.start_expired_attempt();
        fixture.release_by_lookup();
        if has_second_attempt {
            fixture
                .start_attempt()
                .finish(&Outcome::not_applied("400"))
                .unwrap();
        }
        slow_guard.report_overrun().unwrap();
        fixture.set_record_age(HOUR);
        fixture.assert_stays_in_doubt(ABSENT, "still running after its deadline");

        slow_guard.finish(&Outcome::unknown("timeout")).unwrap();
        fixture.set_record_age(HOUR);
        assert!(fixture.run_guarded_call(ABSENT).is_none());
    }
}

#[test]
fn no_overrun_follows_the_late_release_of_an_expired_attempt() {
    let fixture = Fixture::new("j.jsonl");
    let mut frozen_guard = fixture.start_expired_attempt();
    fixture.release_by_lookup();
    frozen_guard
        .finish(&Outcome::not_applied("not started"))
        .unwrap();
    fixture
        .scratch
        .assert_unchanged(|| frozen_guard.report_overrun().unwrap());
}

#[test]
fn a_surviving_process_of_an_expired_attempt_needs_an_operator() {
    for outcome in [Outcome::unknown("timeout"), Outcome::not_applied("400")] {
        let fixture = Fixture::new("j.jsonl");
        let mut frozen_guard = fixture.start_expired_attempt();
        fixture.release_by_lookup();
        frozen_guard.set_survivors(Survivors::Certain);
        frozen_guard.finish(&outcome).unwrap();
        fixture.set_record_age(HOUR);
        fixture.assert_stays_in_doubt(ABSENT, "only an operator");
    }
}
