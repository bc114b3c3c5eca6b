//! How a guarded function's return value and its predicate's result are classified.

use idempotency_check::Status::{Succeeded, Unknown};
use idempotency_check::judge::PredicateResult::{Falsy, True, Truthy};
use idempotency_check::judge::classify_function_result;

const PAID: &str = r#"{"id":"ch_1","status":"paid"}"#;
const PENDING: &str = r#"{"id":"ch_1","status":"pending"}"#;

#[test]
fn a_predicate_overrides_failure_indicators_only_by_returning_true() {
    let truthy_string = |text: &str| Some(Truthy(Some(text.into())));
    for (predicate, views, expected) in [
        (Some(True), &[PENDING][..], Succeeded),
        (Some(Falsy), &[PAID], Unknown),
        (Some(Truthy(None)), &[PAID], Succeeded),
        (Some(Truthy(None)), &[PENDING], Unknown),
        (truthy_string("ch_1"), &[PAID], Succeeded),
        (truthy_string("ch_1"), &[PENDING], Unknown),
        (truthy_string("failed"), &["{}"], Unknown),
        (truthy_string("DECLINED"), &["{}"], Unknown),
        (truthy_string("cancelled"), &["{}"], Unknown),
        (None, &["null"], Succeeded),
        (None, &[PAID, PENDING], Unknown),
    ] {
        let outcome = classify_function_result(predicate.clone(), views);
        assert_eq!(outcome.status(), expected, "{predicate:?} {views:?}");
    }
}

#[test]
#[rustfmt::skip]
fn every_failure_indicator_of_a_third_party_record_also_vetoes_a_result() {
    let status_values = [
        "failed", "failure", "error", "timeout", "cancelled", "Canceled", "skipped", "pending", "unknown",
        "started", "not-applied", "NOT_APPLIED",
    ];
    let field_names = ["status", "State", "outcome", "conclusion", "RESULT"];
    let statuses = field_names.iter().flat_map(|name| status_values.map(|value| format!(r#""{name}":"{value}""#)));
    let flags = [
        r#""Error":"x""#, r#""errors":[{}]"#, r#""isError":true"#, r#""is_error":"true""#, r#""OK":false"#,
        r#""success":"false""#, r#""succeeded":false"#, r#""Successful":false"#, r#""is-success":false"#,
        r#""StatusCode":400"#, r#""status_code":"503""#,
    ];
    for field in statuses.chain(flags.map(String::from)) {
        let result = format!(r#"{{"id":7,{field}}}"#);
        assert_eq!(classify_function_result(None, [&result]).status(), Unknown, "{result}");
    }
}
