//! A hash in an id covers the argument's normal form. The proxy builds its ids with the same code.

use super::*;

/// Whether a call with the argument `first` blocks a later call with the argument `second`.
fn has_same_id(ignore: &[&str], first: &Value, second: &Value) -> bool {
    let rule = json!({"id": "mail:{to:hash}", "ignore": ignore});
    let session = start_sessions_with_rule(rule).next().unwrap();
    assert_silent_success(session.send_before("a", json!({"to": first})));
    session.send_before("b", json!({"to": second})).code == Some(2)
}

#[test]
fn every_representation_of_a_value_has_the_same_id() {
    for (first, second, expected) in [
        (json!(["a"]), json!(r#"["a"]"#), true),
        (json!(["a"]), json!("a"), true),
        (json!(["a", "b"]), json!(["b", "a"]), true),
        (json!("Straße ΟΔΟΣ"), json!(" STRASSE οδος\n"), true),
        (json!(7), json!("7.0"), true),
        (json!("TRUE"), json!("true"), true),
        (
            json!({"To": ["B", "a"], "cc": 1}),
            json!(r#" {"cc": [1], "To": "[\"A\", \"b\"]"}"#),
            true,
        ),
        (json!("Order 1e999"), json!("order 1E999"), true),
        (json!("1e999"), json!("1E999"), true),
        (json!(["a", "b"]), json!(["a", "b", "b"]), false),
        (json!([["a", "b"], "c"]), json!(["a", ["b", "c"]]), false),
        (json!("a b"), json!("ab"), false),
        (json!({"a": 1}), json!({"b": 1}), false),
        (
            json!("12345678901234567890123"),
            json!("12345678901234567890124"),
            false,
        ),
    ] {
        assert_eq!(
            has_same_id(&[], &first, &second),
            expected,
            "{first} {second}"
        );
    }
}

#[test]
fn the_payload_and_the_hash_of_an_ignored_argument_are_not_normalized() {
    assert!(!has_same_id(&["to"], &json!("a"), &json!("A")));
    for session in start_sessions_with_rule(json!({"id": "mail:{to:hash}"})) {
        assert_silent_success(session.send_before("a", json!({"to": ["Ann"]})));
        assert_silent_success(session.send_success("a", json!({"to": ["Ann"]}), "m_1"));
        session
            .send_before("b", json!({"to": "ann"}))
            .assert_error_code("payload-conflict")
            .assert_stderr_contains("succeeded");
    }
}

#[test]
fn the_hash_never_changes() {
    let session = start_sessions_with_rule(json!({"id": "mail:{to:hash}"}))
        .next()
        .unwrap();
    assert_silent_success(
        session.send_before("a", json!({"to": [" Bo", {"z": ["7"], "a": "X"}, "Ann"]})),
    );
    // The hash is a prefix of the SHA-256 of `["ann","bo",{"a":"x","z":7}]`.
    assert_eq!(
        session.scratch.run_line("list j.jsonl --json").parse_json()["operation_id"],
        "mail:b9633b482985b704"
    );
}

#[test]
fn a_string_of_deeply_nested_json_is_hashed() {
    let nested_json = json!(format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)));
    assert!(has_same_id(&[], &nested_json, &nested_json));
}
