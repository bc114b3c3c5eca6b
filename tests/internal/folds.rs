//! `list` folds an operation's records into an `Operation`, and `decide` into a `History`. The two
//! folds must agree on the status and on duplicates.

use super::samples;
use crate::json::Parser;
use crate::model::{RecordRef, Success, Summary};
use crate::{Envelope, Histories, Operation, Record, Status, decide};

/// Returns the records that the search appends to a history of `record_count` records.
fn list_candidate_records(record_count: usize) -> Vec<String> {
    let overrule_fields = format!(r#""overrule":true,"records_seen":{record_count}"#);
    let mut records = Vec::new();
    for attempt in [1, 2] {
        for fields in [
            r#""status":"started""#,
            r#""status":"unknown""#,
            r#""status":"not-applied""#,
            r#""status":"succeeded""#,
            r#""status":"succeeded","receipt":"a""#,
            r#""status":"succeeded","receipt":"b""#,
            r#""status":"succeeded","ok":false"#,
            &format!(r#""status":"succeeded","receipt":"b",{overrule_fields}"#),
            &format!(r#""status":"not-applied",{overrule_fields}"#),
            r#""status":"not-applied","overrule":true,"records_seen":9"#,
        ] {
            records.push(samples::build_record(
                "pay",
                &format!(r#"{fields},"attempt":{attempt}"#),
            ));
        }
    }
    records
}

/// Compares the folds for every extension of `histories`, and returns the number of duplicates.
fn compare_folds(
    envelope: &Envelope,
    histories: &Histories,
    operation: Option<&Operation>,
    record_count: usize,
) -> usize {
    let mut duplicate_count = 0;
    for text in list_candidate_records(record_count) {
        let summary =
            Summary::from_record_ref(&Parser::parse_complete(&text, RecordRef::parse).unwrap());
        let operation = match operation.cloned() {
            None => Operation::new(summary).1,
            Some(mut operation) => {
                operation.push(summary);
                operation
            }
        };
        let mut histories = histories.clone();
        histories.push(Record::parse(&text).unwrap());

        let expected_decision = match operation.status() {
            Status::Succeeded => "reuse-receipt",
            Status::NotApplied => "execute",
            Status::Started | Status::Unknown => "reconcile",
        };
        let history = histories.get(envelope.id()).unwrap();
        let successes = Vec::from_iter(history.successes.iter().map(Success::from_record));
        assert_eq!(
            decide(envelope, histories.clone()).decision.word(),
            expected_decision,
            "{history:#?}"
        );
        assert_eq!(
            operation.is_duplicate(),
            Success::has_conflict(&successes),
            "{history:#?}"
        );
        duplicate_count += usize::from(operation.is_duplicate());
        if record_count < 3 {
            duplicate_count +=
                compare_folds(envelope, &histories, Some(&operation), record_count + 1);
        }
    }
    duplicate_count
}

#[test]
fn a_listing_and_a_decision_agree_on_every_history_of_up_to_four_records() {
    let envelope = Envelope::parse(&samples::build_envelope("pay", 100)).unwrap();
    assert!(compare_folds(&envelope, &Histories::default(), None, 0) > 1000);
}
