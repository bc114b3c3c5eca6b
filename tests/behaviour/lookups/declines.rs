//! A decline releases the attempt, and always changes the key.

use std::time::SystemTime;

use idempotency_check::{
    ClaimOptions, Decision, Guard, Lookup, Outcome, ResolveOptions, Status, Step,
};

use super::{Fixture, MINUTE, build_success};
use crate::keys::compute_expected_key;
use crate::support::{list_journal_kinds, parse_pay_envelope};

const DECLINED: Lookup = Lookup::Declined { after: MINUTE };

impl Fixture {
    #[track_caller]
    fn start_attempt_with_key(&self, expected_generation: u32) -> Guard {
        let guard = self.start_attempt();
        let key = guard.answer().unwrap().key.as_ref().unwrap();
        assert_eq!(key.as_str(), compute_expected_key(100, expected_generation));
        guard
    }

    fn release_as_operator(&self, attempt: &str, new_key: bool) {
        let mut options = ResolveOptions::default();
        (options.attempt, options.new_key) = (attempt.parse().ok(), new_key);
        let release = Outcome::not_applied("checked");
        self.journal
            .resolve(parse_pay_envelope().id(), &release, &options)
            .unwrap();
    }
}

#[test]
fn a_decline_changes_a_key_that_an_ordinary_release_keeps_in_every_store() {
    for location in list_journal_kinds() {
        let fixture = Fixture::new(location);
        fixture
            .start_attempt_with_key(0)
            .finish(&Outcome::unknown("timeout"))
            .unwrap();
        fixture.release_as_operator("1", false);
        fixture
            .start_attempt_with_key(0)
            .finish(&Outcome::not_applied("400"))
            .unwrap();
        fixture
            .start_attempt_with_key(0)
            .finish(&Outcome::declined("402"))
            .unwrap();
        fixture
            .start_attempt_with_key(1)
            .finish(&Outcome::unknown("timeout"))
            .unwrap();

        fixture.release_as_operator("4", false);
        // The operation is already released, and the second request changes nothing more.
        fixture.release_as_operator("4", true);
        fixture.release_as_operator("4", true);
        drop(fixture.start_attempt_with_key(2));
        let records = fixture.journal.history(parse_pay_envelope().id()).unwrap();
        assert_eq!(records.len(), 12);
    }
}

#[test]
fn a_lookups_decline_has_the_conditions_of_an_absence() {
    let fixture = Fixture::with_unknown_outcome();
    fixture.assert_stays_in_doubt(DECLINED, "retry at");
    fixture.set_record_age(MINUTE * 2);
    assert!(fixture.run_guarded_call(DECLINED).is_none());
    assert_eq!(
        fixture.read_history()[3]["key"],
        compute_expected_key(100, 1)
    );
}

#[test]
fn a_decline_never_cancels_a_success() {
    let fixture = Fixture::new("j.jsonl");
    let mut guard = fixture.start_attempt();
    fixture
        .scratch
        .run_line("resolve pay j.jsonl succeeded --note found")
        .assert_exit_code(0);
    guard.finish(&Outcome::declined("402")).unwrap();
    let answer = fixture.journal.check(&parse_pay_envelope()).unwrap();
    assert_eq!(answer.decision, Decision::ReuseReceipt);
}

#[test]
fn a_decline_after_the_action_has_returned_is_stored_as_unknown() {
    let fixture = Fixture::new("j.jsonl");
    let mut guard = fixture.start_attempt();
    guard.returned();
    let record = guard.finish(&Outcome::declined("402")).unwrap().record;
    assert_eq!(record.status(), Status::Unknown);
    assert!(record.as_json().field("overrule").is_none());
}

#[test]
fn an_effect_that_a_slow_lookup_found_is_stored_even_after_a_decline() {
    let fixture = Fixture::with_unknown_outcome();
    let id = parse_pay_envelope().id().clone();
    let pending_lookup = fixture
        .journal
        .doubt(&id, SystemTime::now())
        .unwrap()
        .unwrap();
    fixture.release_as_operator("1", true);
    let _ = pending_lookup
        .settle(Lookup::Found(build_success("found")))
        .unwrap();
    let answer = fixture.journal.check(&parse_pay_envelope()).unwrap();
    assert_eq!(answer.decision, Decision::ReuseReceipt);
}

#[test]
fn a_decline_in_a_joined_backup_does_not_cancel_a_later_success() {
    let fixture = Fixture::new("j.jsonl");
    fixture
        .start_attempt()
        .finish(&Outcome::declined("402"))
        .unwrap();
    let backup = fixture.scratch.read("j.jsonl");
    fixture
        .start_attempt()
        .finish(&build_success("paid"))
        .unwrap();
    fixture.scratch.append("j.jsonl", &backup);
    fixture
        .scratch
        .run_line("check e j.jsonl")
        .assert_exit_code(10);
}

#[test]
fn a_declined_repeat_runs_again_even_if_the_previous_run_reports_late() {
    let fixture = Fixture::new("j.jsonl");
    let mut slow_guard = fixture.start_attempt();
    slow_guard.finish(&Outcome::unknown("timeout")).unwrap();
    let lookup = Lookup::Found(build_success("found"));
    assert!(fixture.run_guarded_call(lookup).is_some());
    fixture.set_record_age(MINUTE * 2);
    let mut options = ClaimOptions::default();
    options.repeat_after = Some(MINUTE);
    let mut repeat_guard = Guard::new(&fixture.journal, parse_pay_envelope(), options);
    assert_eq!(repeat_guard.claim().unwrap(), Step::Run);
    repeat_guard.finish(&Outcome::declined("402")).unwrap();

    slow_guard.finish(&build_success("late")).unwrap();
    fixture
        .scratch
        .run_line("check e j.jsonl")
        .assert_exit_code(0);
}
