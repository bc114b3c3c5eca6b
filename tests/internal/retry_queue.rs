//! The retry queue stores each of a guard's failed writes exactly once.

use std::time::Duration;

use super::memory_store::{MemoryStore, WriteFailure};
use super::samples;
use crate::Status::{NotApplied, Started, Succeeded, Unknown};
use crate::{
    ClaimOptions, Envelope, Guard, Journal, Outcome, Receipt, ReceiptForm, ResolveOptions, Status,
    Step,
};

const FAILURES: [WriteFailure; 2] = [WriteFailure::BeforeCommit, WriteFailure::AfterCommit];

fn create_guard(journal: &Journal, id: &str) -> Guard {
    let envelope = Envelope::parse(&samples::build_envelope(id, 100)).unwrap();
    Guard::new(journal, envelope, Default::default())
}

fn claim_operation(journal: &Journal, id: &str) -> Guard {
    let mut guard = create_guard(journal, id);
    assert_eq!(guard.claim().unwrap(), Step::Run);
    guard
}

fn list_statuses(store: &MemoryStore) -> Vec<Status> {
    Vec::from_iter(
        store
            .lock_content()
            .records
            .iter()
            .map(|record| record.status()),
    )
}

#[test]
fn each_outcome_is_stored_once_after_either_kind_of_write_failure() {
    for failure in FAILURES {
        for outcome in [
            Outcome::succeeded(),
            Outcome::unknown("timeout"),
            Outcome::not_applied("declined"),
            Outcome::declined("402"),
        ] {
            let store = MemoryStore::default();
            let journal = store.open_journal();
            let mut guard = claim_operation(&journal, "pay");
            store.fail_next_write(failure);
            guard.finish(&outcome).unwrap_err();
            drop(guard);

            store.fail_next_write(WriteFailure::BeforeCommit);
            let is_stored = failure == WriteFailure::AfterCommit;
            assert_eq!(journal.flush(), usize::from(!is_stored));
            assert_eq!(journal.flush(), 0);
            assert_eq!(list_statuses(&store), [Started, outcome.status()]);
        }
    }
}

#[test]
fn an_outcome_followed_by_an_overrule_or_a_release_is_not_stored_again() {
    for outcome in [Outcome::succeeded(), Outcome::unknown("timeout")] {
        let store = MemoryStore::default();
        let journal = store.open_journal();
        let mut guard = claim_operation(&journal, "pay");
        store.fail_next_write(WriteFailure::AfterCommit);
        guard.finish(&outcome).unwrap_err();

        let options = ResolveOptions {
            attempt: guard.answer().unwrap().attempt,
            overrule: outcome.is_success(),
            ..ResolveOptions::default()
        };
        let release = Outcome::not_applied("it never arrived");
        journal
            .resolve(guard.envelope().id(), &release, &options)
            .unwrap();
        assert_eq!(journal.flush(), 0);
        assert_eq!(
            list_statuses(&store),
            [Started, outcome.status(), NotApplied]
        );
    }
}

#[test]
fn a_queued_release_does_not_cancel_a_later_unknown_of_its_guard() {
    let store = MemoryStore::default();
    let journal = store.open_journal();
    let mut guard = claim_operation(&journal, "pay");
    store.fail_next_write(WriteFailure::BeforeCommit);
    guard.finish(&Outcome::not_applied("declined")).unwrap_err();
    guard.finish(&Outcome::unknown("a late reply")).unwrap();
    assert_eq!(journal.flush(), 0);
    assert_eq!(list_statuses(&store), [Started, Unknown, Unknown]);
}

#[test]
fn a_claim_that_was_stored_despite_an_error_is_released() {
    let store = MemoryStore::default();
    let journal = store.open_journal();
    store.fail_next_write(WriteFailure::AfterCommit);
    create_guard(&journal, "pay").claim().unwrap_err();
    journal.flush();
    assert_eq!(list_statuses(&store), [Started, NotApplied]);
}

#[test]
fn a_lost_claim_never_releases_a_concurrent_claim_of_the_same_process() {
    let store = MemoryStore::default();
    let journal = store.open_journal();
    store.fail_next_write(WriteFailure::BeforeCommit);
    create_guard(&journal, "pay").claim().unwrap_err();
    let mut concurrent_guard = claim_operation(&journal, "pay");
    journal.flush();
    concurrent_guard
        .finish(&Outcome::unknown("timeout"))
        .unwrap();
    journal.flush();
    assert_eq!(list_statuses(&store), [Started, Unknown]);
}

#[test]
fn above_64_mib_the_queue_drops_receipts_but_keeps_outcomes() {
    let store = MemoryStore::default();
    let journal = store.open_journal();
    let receipt = Receipt::text(&"x".repeat(15 << 20)).ok();
    let success = Outcome::succeeded().with_receipt(receipt, ReceiptForm::Value);
    for mut guard in ["a", "b", "c", "d", "e"].map(|id| claim_operation(&journal, id)) {
        store.fail_next_write(WriteFailure::BeforeCommit);
        guard.finish(&success).unwrap_err();
    }
    assert_eq!(journal.flush(), 0);
    let content = store.lock_content();
    let successes = content
        .records
        .iter()
        .filter(|record| record.status() == Succeeded);
    let has_receipt = Vec::from_iter(successes.map(|record| record.receipt().is_some()));
    assert_eq!(has_receipt, [true, true, true, true, false]);
}

#[test]
fn a_retried_release_after_http_429_is_stored_once_and_keeps_the_key() {
    let error = r#"{"name": "RateLimitError", "is_own_class_listed": true, "chain": [{"http_statuses": [429]}]}"#;
    let release = crate::judge::classify_exception(&serde_json::from_str(error).unwrap());
    for failure in FAILURES {
        let store = MemoryStore::default();
        let journal = store.open_journal();
        let mut guard = claim_operation(&journal, "pay");
        store.fail_next_write(failure);
        guard.finish(&release).unwrap_err();
        assert_eq!(journal.flush(), 0);
        assert_eq!(list_statuses(&store), [Started, NotApplied]);

        let retry_guard = claim_operation(&journal, "pay");
        let [first_key, retry_key] =
            [&guard, &retry_guard].map(|guard| guard.answer().unwrap().key.clone());
        assert!(first_key.is_some() && first_key == retry_key);
    }
}

#[test]
fn an_overrun_is_stored_only_once_and_only_before_the_workers_report() {
    let store = MemoryStore::default();
    let journal = store.open_journal();
    let mut guard = claim_operation(&journal, "pay");
    guard.report_overrun().unwrap();
    guard.report_overrun().unwrap();
    guard.finish(&Outcome::not_applied("400")).unwrap();
    guard.report_overrun().unwrap();
    let _next_guard = claim_operation(&journal, "pay");
    guard.report_overrun().unwrap();
    assert_eq!(
        list_statuses(&store),
        [Started, Unknown, NotApplied, Started]
    );
}

#[test]
fn an_attempt_that_ends_in_time_leaves_nothing_queued() {
    let store = MemoryStore::default();
    let journal = store.open_journal();
    let envelope = Envelope::parse(&samples::build_envelope("pay", 100)).unwrap();
    let options = ClaimOptions {
        timeout: Some(Duration::from_secs(3600)),
        ..ClaimOptions::default()
    };
    let mut guard = Guard::new(&journal, envelope, options);
    assert_eq!(guard.claim().unwrap(), Step::Run);
    assert_eq!(journal.flush(), 0);
    assert_eq!(journal.pending_writes().to_vec().len(), 1);
    guard.finish(&Outcome::succeeded()).unwrap();
    assert!(journal.pending_writes().to_vec().is_empty());
    assert_eq!(list_statuses(&store), [Started, Succeeded]);
}
