//! The allowlist of exceptions that release an attempt, and what each does to the idempotency key.

use idempotency_check::{Envelope, Guard, Journal, Outcome, Step, judge};
use serde_json::{Value, json};

use self::Retry::{Blocked, NewKey, SameKey};
use crate::keys::compute_expected_key;
use crate::support::{Scratch, build_envelope};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Retry {
    Blocked,
    SameKey,
    NewKey,
}

/// Finishes an attempt with the exception `chain`, and returns the result of the next claim.
fn retry_after_exception(is_own_class_listed: bool, chain: &Value) -> Retry {
    let scratch = Scratch::with_journal("j.jsonl");
    let journal = Journal::open(scratch.path("j.jsonl")).unwrap();
    let envelope = Envelope::parse(&build_envelope("pay", 100)).unwrap();
    let mut guard = Guard::new(&journal, envelope, Default::default());
    assert_eq!(guard.claim().unwrap(), Step::Run);
    let error =
        json!({"name": "ApiError", "is_own_class_listed": is_own_class_listed, "chain": chain});
    guard
        .finish(&judge::classify_exception(
            &serde_json::from_value(error).unwrap(),
        ))
        .unwrap();

    let retry = scratch.run_line("claim e j.jsonl");
    if retry.code != Some(0) {
        retry.assert_answer(11, "outcome-unknown");
        return Blocked;
    }
    match retry.parse_json()["key"].as_str().unwrap() {
        actual if actual == compute_expected_key(100, 0) => SameKey,
        actual if actual == compute_expected_key(100, 1) => NewKey,
        actual => panic!("the key {actual} does not follow the formula"),
    }
}

/// Each row has an exception chain and two expected results: with only a base class listed in
/// `not_applied`, and with the concrete class listed.
#[track_caller]
fn assert_retries(rows: impl IntoIterator<Item = (Value, Retry, Retry)>) {
    for (chain, with_base_class, with_own_class) in rows {
        let retries = [false, true].map(|is_listed| retry_after_exception(is_listed, &chain));
        assert_eq!(retries, [with_base_class, with_own_class], "{chain}");
    }
}

#[test]
fn only_a_status_that_rejects_the_request_releases_and_429_keeps_the_key() {
    for (statuses, expected) in [
        (&[400, 402, 404, 422, 499][..], NewKey),
        (&[429], SameKey),
        (
            &[100, 200, 201, 302, 399, 408, 409, 425, 500, 503, 599],
            Blocked,
        ),
    ] {
        assert_retries(statuses.iter().map(|status| {
            let chain = json!([{"classes": ["ApiError"], "http_statuses": [status]}]);
            (chain, expected, expected)
        }));
    }
}

#[test]
#[rustfmt::skip]
fn without_a_status_only_a_listed_own_class_or_a_failed_connect_releases() {
    let connection_refused = json!(["ConnectionRefusedError", "ConnectionError", "OSError"]);
    assert_retries([
        (json!([{"classes": ["CardError", "StripeError"]}]), Blocked, NewKey),
        (json!([{"classes": ["CardError"], "http_statuses": [0]}]), Blocked, NewKey),
        (json!([{"classes": ["CardError"], "other_codes": [402]}]), Blocked, NewKey),
        (json!([{"classes": ["CardError"], "other_codes": [429]}]), Blocked, SameKey),
        (json!([{"classes": ["AioRpcError", "RpcError"]}]), Blocked, Blocked),
        (json!([{"classes": ["SMTPResponseException", "SMTPException"]}]), Blocked, Blocked),
        (json!([{"classes": connection_refused}]), NewKey, NewKey),
        (json!([{"classes": ["gaierror", "OSError"]}]), NewKey, NewKey),
        (json!([{"classes": ["ConnectError", "NetworkError"], "request_method": "POST"}]), NewKey, NewKey),
        (json!([{"classes": ["ConnectError", "NetworkError"], "request_method": "GET"}]), Blocked, Blocked),
        (json!([{"classes": ["URLError"]}, {"classes": connection_refused, "is_wrapped": true}]), NewKey, NewKey),
        (json!([{"classes": ["ApiError"]}, {"classes": connection_refused}]), Blocked, NewKey),
        (json!([{"classes": ["ApiError"]}, {"classes": ["HttpError"], "http_statuses": [402]}]), Blocked, NewKey),
        (json!([{"classes": ["ApiError"]}, {"classes": ["HttpError"], "http_statuses": [429]}]), Blocked, SameKey),
    ]);
}

#[test]
fn an_error_that_can_follow_the_effect_blocks_at_any_position_in_the_chain() {
    let rejection = json!({"classes": ["CardError"], "http_statuses": [402]});
    for (field, value) in [
        ("classes", json!(["ReadTimeout"])),
        ("classes", json!(["CardError", "ConnectionError"])),
        ("classes", json!(["JSONDecodeError"])),
        ("classes", json!(["TooManyRedirects"])),
        ("message", json!("Connection reset by peer")),
        ("message", json!("upstream said 502")),
        ("message", json!("502")),
        ("http_statuses", json!([402, 200])),
        ("http_statuses", json!([409])),
        ("other_codes", json!([503])),
        ("is_interruption", json!(true)),
        ("was_redirected", json!(true)),
        ("was_retried", json!(true)),
    ] {
        let mut error = rejection.clone();
        error[field] = value;
        let chains = [json!([error]), json!([rejection, error])];
        assert_retries(chains.map(|chain| (chain, Blocked, Blocked)));
    }
}

#[test]
fn an_empty_chain_does_not_release() {
    assert_retries([(json!([]), Blocked, Blocked)]);
}

#[test]
#[rustfmt::skip]
fn a_decline_must_pass_every_check_and_is_neither_a_429_nor_a_failed_connect() {
    let (declined, released) = (Outcome::declined("CardError"), Outcome::not_applied("CardError"));
    let card_error = json!({"classes": ["CardError"]});
    let with_status = |status: u16| json!({"classes": ["CardError"], "http_statuses": [status]});
    let connect_error = json!({"classes": ["ConnectError"], "is_wrapped": true});
    let classify = |is_declined: bool, is_own_class_listed: bool, chain: &Value| {
        let error = json!({
            "name": "CardError",
            "is_own_class_listed": is_own_class_listed,
            "is_listed_as_declined": is_declined,
            "chain": chain,
        });
        judge::classify_exception(&serde_json::from_value(error).unwrap())
    };
    assert_ne!(declined, released);
    for (is_own_class_listed, chain, is_decline) in [
        (false, json!([with_status(402)]), true),
        (true, json!([card_error]), true),
        (true, json!([with_status(429)]), false),
        (true, json!([card_error, with_status(429)]), false),
        (true, json!([connect_error]), false),
        (false, json!([card_error, connect_error]), false),
        (true, json!([with_status(402), {"classes": ["gaierror"]}]), false),
    ] {
        let without_decline = classify(false, is_own_class_listed, &chain);
        assert_eq!(without_decline.status(), released.status(), "{chain}");
        let expected = if is_decline { &declined } else { &without_decline };
        assert_eq!(&classify(true, is_own_class_listed, &chain), expected, "{chain}");
    }
    for (is_own_class_listed, chain) in [
        (false, json!([card_error])),
        (true, json!([with_status(409)])),
        (true, json!([with_status(402), {"classes": ["ReadTimeout"]}])),
        (true, json!([])),
    ] {
        assert_eq!(classify(true, is_own_class_listed, &chain).status().word(), "unknown", "{chain}");
    }
}
