//! Tests the decision table with examples, and against a reference implementation of
//! `docs/commands.md` for every short history.

use std::collections::BTreeSet;

use super::samples;
use crate::Histories;
use crate::{Envelope, Record, decide};

/// The columns are the id of an envelope with amount 100, the records as `id status attempt amount`,
/// the expected decision and the expected reason.
#[rustfmt::skip]
const TABLE: [(&str, &str, &str, &str); 16] = [
    ("tampered", "pay succeeded 1 100",                                         "block",         "invalid-payload-hash"),
    ("pay",      "pay succeeded 1 100",                                         "reuse-receipt", "already-succeeded"),
    ("pay",      "pay succeeded 1 100, pay not-applied 1 100",                  "reuse-receipt", "already-succeeded"),
    ("pay",      "pay succeeded 1 200",                                         "block",         "payload-conflict"),
    ("pay",      "pay started 1 200",                                           "block",         "payload-conflict"),
    ("pay",      "pay started 1 100",                                           "reconcile",     "no-outcome"),
    ("pay",      "pay started 1 100, pay failed 1 100",                         "reconcile",     "outcome-unknown"),
    ("pay",      "pay started 2 100, pay not-applied 1 100",                    "reconcile",     "outcome-unknown"),
    ("pay",      "pay started 1 100, pay started 1 100, pay not-applied 1 100", "reconcile",     "outcome-unknown"),
    ("pay",      "PAY started 1 100",                                           "block",         "similar-operation-id"),
    ("pay",      "pay\r succeeded 1 200",                                       "block",         "similar-operation-id"),
    ("pay\r",    "another succeeded 1 100",                                     "block",         "invisible-characters"),
    ("pay",      "pay started 1 100, pay not-applied 1 100",                    "execute",       "not-applied"),
    ("pay",      "pay started 1 200, pay not-applied 1 200",                    "execute",       "not-applied"),
    ("pay",      "PAY started 1 200",                                           "execute",       "new-operation"),
    ("pay",      "another succeeded 1 100",                                     "execute",       "new-operation"),
];

fn build_record(id: &str, status: &str, attempt: u64, amount: u32) -> Record {
    let text = samples::build_record(id, &format!(r#""status":"{status}","attempt":{attempt}"#));
    Record::parse(&text.replace(
        &samples::get_payload_hash(100),
        &samples::get_payload_hash(amount),
    ))
    .unwrap()
}

#[test]
fn each_example_gets_its_decision_and_reason() {
    for (id, journal, decision, reason) in TABLE {
        let amount = if id == "tampered" { ":101" } else { ":100" };
        let envelope =
            Envelope::parse(&samples::build_envelope(id, 100).replace(":100", amount)).unwrap();
        let records = journal.split(", ").map(|line| {
            let words = Vec::from_iter(line.split(' '));
            build_record(
                words[0],
                words[1],
                words[2].parse().unwrap(),
                words[3].parse().unwrap(),
            )
        });
        let answer = decide(&envelope, records);
        assert_eq!(
            (answer.decision.word(), answer.reason.word()),
            (decision, reason),
            "{journal}"
        );
    }
}

#[derive(Clone, Copy, Debug)]
struct RecordSpec {
    id: &'static str,
    amount: u32,
    status: &'static str,
    attempt: u64,
}

/// Returns the number of `records` up to and including the last release.
fn count_released_records(records: &[RecordSpec]) -> usize {
    let is_claim_before_success = |index: usize| {
        records[index].status == "started"
            && records[..index]
                .iter()
                .all(|record| record.status != "succeeded")
    };
    let mut released_count = 0;
    for (index, record) in records.iter().enumerate() {
        let has_overlap = (released_count + 1..index).any(is_claim_before_success);
        let is_current = records[..index]
            .iter()
            .all(|earlier| earlier.attempt <= record.attempt);
        if record.status == "not-applied" && is_current && !has_overlap {
            released_count = index + 1;
        }
    }
    released_count
}

/// Returns the amounts of the successes, and of the records after the last release.
fn list_effective_amounts(records: &[RecordSpec]) -> Vec<u32> {
    let successes = records.iter().filter(|record| record.status == "succeeded");
    let unreleased_records = &records[count_released_records(records)..];
    Vec::from_iter(
        successes
            .chain(unreleased_records)
            .map(|record| record.amount),
    )
}

/// The reference implementation: returns the reason for operation `pay` with amount 100.
fn compute_expected_reason(journal: &[RecordSpec]) -> &'static str {
    let select_records =
        |id| Vec::from_iter(journal.iter().copied().filter(|record| record.id == id));
    let (records, similar_records) = (select_records("pay"), select_records("PAY"));
    let has_succeeded = records.iter().any(|record| record.status == "succeeded");
    let is_released =
        !has_succeeded && !records.is_empty() && count_released_records(&records) == records.len();
    let is_in_doubt = !records.is_empty() && !has_succeeded && !is_released;

    if records
        .iter()
        .any(|record| record.status == "succeeded" && record.amount == 100)
    {
        "already-succeeded"
    } else if list_effective_amounts(&records)
        .iter()
        .any(|&amount| amount != 100)
    {
        "payload-conflict"
    } else if is_in_doubt && records.last().unwrap().status == "started" {
        "no-outcome"
    } else if is_in_doubt {
        "outcome-unknown"
    } else if list_effective_amounts(&similar_records).contains(&100) {
        "similar-operation-id"
    } else if is_released {
        "not-applied"
    } else {
        assert!(records.is_empty());
        "new-operation"
    }
}

struct Search {
    /// The records that the search can append.
    candidates: Vec<(RecordSpec, Record)>,
    valid_envelope: Envelope,
    tampered_envelope: Envelope,
}

impl Search {
    fn check_extensions(
        &self,
        specs: &mut Vec<RecordSpec>,
        histories: &Histories,
        seen_reasons: &mut BTreeSet<&str>,
    ) {
        let reason = decide(&self.valid_envelope, histories.clone())
            .reason
            .word();
        assert_eq!(reason, compute_expected_reason(specs), "{specs:?}");
        assert_eq!(
            decide(&self.tampered_envelope, histories.clone())
                .reason
                .word(),
            "invalid-payload-hash"
        );
        seen_reasons.insert(reason);
        if specs.len() == 4 {
            return;
        }
        for (spec, record) in &self.candidates {
            let mut extended_histories = histories.clone();
            extended_histories.push(record.clone());
            specs.push(*spec);
            self.check_extensions(specs, &extended_histories, seen_reasons);
            specs.pop();
        }
    }
}

#[test]
fn every_history_of_up_to_four_records_matches_the_reference_implementation() {
    let mut candidates = Vec::new();
    let mut add_candidate = |id, amount, status, attempt| {
        candidates.push((
            RecordSpec {
                id,
                amount,
                status,
                attempt,
            },
            build_record(id, status, attempt, amount),
        ));
    };
    add_candidate("another", 100, "succeeded", 1);
    for status in ["started", "succeeded", "not-applied", "failed"] {
        for (amount, attempt) in [(100, 1), (100, 2), (200, 1), (200, 2)] {
            add_candidate("pay", amount, status, attempt);
            add_candidate("PAY", amount, status, attempt);
        }
    }
    let envelope = samples::build_envelope("pay", 100);
    let search = Search {
        candidates,
        valid_envelope: Envelope::parse(&envelope).unwrap(),
        tampered_envelope: Envelope::parse(&envelope.replace(":100", ":101")).unwrap(),
    };
    let mut seen_reasons = BTreeSet::new();
    search.check_extensions(&mut Vec::new(), &Histories::default(), &mut seen_reasons);
    assert_eq!(seen_reasons.len(), 7, "{seen_reasons:?}");
}
