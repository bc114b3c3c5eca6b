//! Success criteria: expected text and patterns.

use idempotency_check::Json;
use idempotency_check::judge::{Criterion, Pattern};

fn parse_pattern(text: &str) -> Pattern {
    text.parse().unwrap()
}

fn parse_criterion(json: &str) -> idempotency_check::Result<Criterion> {
    Criterion::from_json(&Json::parse("criterion", json.as_bytes()).unwrap())
}

#[test]
fn every_value_matches_either_the_wildcard_or_null() {
    let empty_values = ["null", "false", "0", "-0.0", r#""""#, "[ ]", "{}"];
    let non_empty = [
        "true",
        "1",
        r#""0""#,
        r#""none""#,
        "[null]",
        r#"{"a":null}"#,
    ];
    for (values, is_non_empty) in [(&empty_values[..], false), (&non_empty[..], true)] {
        for result in values.iter().map(|value| format!(r#"{{"a":{value}}}"#)) {
            assert_eq!(
                parse_pattern(r#"{"a":"*"}"#).matches(&result),
                is_non_empty,
                "{result}"
            );
            assert_eq!(
                parse_pattern(r#"{"a":null}"#).matches(&result),
                !is_non_empty,
                "{result}"
            );
        }
    }
    assert!(Criterion::shape(parse_pattern(r#"{"a":"*"}"#)).is_ok());
    assert!(Criterion::shape(parse_pattern(r#"{"a":null,"b":[1,null]}"#)).is_err());
    assert!(parse_pattern(r#"{"a":[1,{"b":"*"}]}"#).has_wildcard());
    assert!(!parse_pattern(r#"{"*":"a*"}"#).has_wildcard());
}

#[test]
#[rustfmt::skip]
fn a_pattern_matches_if_every_field_does() {
    for (pattern, result, expected) in [
        (r#"{"a":1,"b":"é"}"#, r#"{"c":0,"b":"\u00e9","a":1.0}"#, true),
        (r#"{"a":1,"b":2}"#, r#"{"a":1}"#, false),
        (r#"{"a":1}"#, r#"{"a":"1"}"#, false),
        (r#"{"a":"x"}"#, r#"{"a":"X"}"#, false),
        (r#"{"a":9007199254740993}"#, r#"{"a":9007199254740992}"#, false),
        (r#"{"a":false}"#, "{}", false),
        (r#"{"a":[1,2]}"#, r#"{"a":2}"#, true),
        (r#"{"a":[1,2]}"#, r#"{"a":[1,2]}"#, false),
        (r#"{"a":{"b":null}}"#, r#"{"a":{}}"#, true),
        (r#"{"a":{"b":null}}"#, r#"{"a":1}"#, false),
        (r#"{"a":{"b":null}}"#, "{}", false),
        (r#"{"a":1}"#, r#""{\"a\":1}""#, true),
        (r#"{"a":1}"#, "\u{feff}{\"a\":1}\r\n", true),
        (r#"{"a":1}"#, r#"{"a":1}502"#, false),
        (r#"{"a":1}"#, r#"[{"a":1}]"#, false),
        (r#"{"a":1}"#, r#"{"a":2,"a":1}"#, false),
    ] {
        assert_eq!(parse_pattern(pattern).matches(result), expected, "{pattern} {result}");
    }
}

#[test]
fn an_invalid_criterion_is_rejected() {
    let deeply_nested_json = format!("{}1{}", r#"{"a":"#.repeat(5000), "}".repeat(5000));
    for (json, expected_code) in [
        ("{}", "pattern-matches-empty"),
        (r#"{"error":null}"#, "pattern-matches-empty"),
        (r#"{"id":"*","errors":[]}"#, "pattern-empty-list"),
        (r#"{"id":1,"id":2}"#, "duplicate-key"),
        (&deeply_nested_json, "json-too-deep"),
        (r#"" ""#, "criterion-blank"),
        ("false", "invalid-criterion"),
        ("[]", "invalid-criterion"),
    ] {
        assert_eq!(parse_criterion(json).unwrap_err().code(), expected_code);
    }
    for (json, expected_value) in [
        (r#"{"id":1,"id":2}"#, "\"id\""),
        (&deeply_nested_json, "100"),
    ] {
        let error = parse_criterion(json).unwrap_err();
        assert!(error.message().contains(expected_value), "{error}");
    }
}

#[test]
#[rustfmt::skip]
fn expected_text_exempts_only_an_indicator_that_it_contains() {
    for (text, result, expected) in [
        ("Failed: 0,", "Failed: 0, Sent: 2000", true),
        ("Failed: 0,", "\u{1b}[32mFailed:\u{1b}[0m 0, Sent: 2000", true),
        ("Failed: 0,", "Failed: 3, Sent: 1997", false),
        ("Failed: 0,", "Failed: 3, retried. Failed: 0, Sent: 3", false),
        ("Failed: 0,", "Failed: 0, Sent: 1\nerror: no more", false),
        ("Sent", "Failed: 0, Sent: 2000", false),
        ("false", "false\n", true),
        ("error: none", "sent\nerror: none", true),
        (r#""status":"pending""#, r#"{"status":"pending"}"#, true),
        (r#""status":"pending""#, r#"{"status":"pending","error":"no"}"#, false),
        ("re_1", r#"{"id":"re_1","status":"pending"}"#, false),
        (r#""failed":1"#, r#"{"failed":1}"#, true),
        (r#""failed":1"#, r#"{"failed":12}"#, false),
        ("error", r#"{"error":"no"}"#, false),
        ("Refund made", r#"{"message":"Refund made"}"#, true),
        (r#""message":"Refund re_"#, r#"{"message":"Refund re_1 made"}"#, true),
        ("made", r#"{"message":"No refund was made"}"#, false),
    ] {
        let criterion = Criterion::text(text).unwrap();
        for result in [result, Json::from(result).as_str()] {
            assert_eq!(criterion.judge(result).is_success(), expected, "{text} {result}");
        }
    }
}

#[test]
#[rustfmt::skip]
fn a_pattern_exempts_only_the_fields_that_it_names() {
    for (json, result, expected) in [
        (r#"{"status":["pending","paid"]}"#, r#"{"status":"pending"}"#, true),
        (r#"{"status":["pending","paid"]}"#, r#"{"status":"sent"}"#, false),
        (r#"{"status":"pending"}"#, r#"{"status":"pending","error":"no"}"#, false),
        (r#"{"status":"pending"}"#, r#"{"status":"pending","a":{"status":"failed"}}"#, false),
        (r#"{"id":"*"}"#, r#"{"id":1,"status":"pending"}"#, false),
        (r#"{"message":"Queued"}"#, r#"{"message":"Queued"}"#, true),
        (r#"{"history":"*"}"#, r#"{"history":[{"error":"an old one"}]}"#, true),
        (r#"{"refund":{"id":"*"}}"#, r#"{"refund":{"id":1,"failure_code":"no"}}"#, false),
        (r#"{"error":{"code":"exists"}}"#, r#"{"error":{"code":"exists","message":"m"}}"#, true),
        (r#"{"a":[{"error":1,"b":1},{"c":1}]}"#, r#"{"a":{"error":1,"c":1}}"#, false),
        ("true", "anything", true),
        ("true", r#"{"status":"pending"}"#, false),
    ] {
        let outcome = parse_criterion(json).unwrap().judge(result);
        assert_eq!(outcome.is_success(), expected, "{json} {result}");
    }
}

#[test]
fn a_pattern_exempts_nothing_in_a_result_that_it_does_not_match() {
    let criterion = parse_criterion(r#"{"status":"pending","id":"*"}"#).unwrap();
    assert!(criterion.sign_in(r#"{"status":"pending"}"#).is_some());
}
