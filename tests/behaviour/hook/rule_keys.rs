//! A rule's `not_applied`, `dry_run` and `keep_payload`, and the validation of rules.

use super::*;

fn start_sessions_with_not_applied() -> impl Iterator<Item = Session> {
    let not_applied = json!(["Not allowed", {"error": "no_such_charge"}]);
    start_sessions_with_rule(
        json!({"id": "{charge}:refund", "succeeded": {"id": "*"}, "not_applied": not_applied}),
    )
}

#[test]
fn a_match_of_not_applied_releases_only_its_own_claim() {
    let not_applied_result = r#"{"error":"no_such_charge"}"#;
    for session in start_sessions_with_not_applied() {
        assert_silent_success(session.send_result(
            "unclaimed",
            build_arguments(100),
            not_applied_result,
        ));
        assert_silent_success(session.send_before("a", build_arguments(100)));
        assert_silent_success(session.send_result("a", build_arguments(100), not_applied_result));
        assert_silent_success(session.send_before("b", build_arguments(200)));
        assert_silent_success(session.send_result(
            "unclaimed",
            build_arguments(300),
            not_applied_result,
        ));
        assert_silent_success(session.send_failure_with_error(
            "b",
            build_arguments(200),
            "Not allowed: too much",
        ));
        assert_eq!(
            session.read_statuses(),
            "started1 not-applied1 started2 not-applied2"
        );

        assert_silent_success(session.send_before("c", build_arguments(400)));
        assert_silent_success(session.send_failure_with_error(
            "c",
            build_arguments(400),
            "Not allowed: 502 Bad Gateway",
        ));
        // A second event cannot release a call that is already in doubt.
        session.send_failure_with_error("c", build_arguments(400), "Not allowed");
        session
            .send_before("d", build_arguments(400))
            .assert_error_code("outcome-unknown");
    }
}

#[test]
fn an_interrupted_call_is_in_doubt_even_if_its_error_matches_not_applied() {
    let session = start_sessions_with_not_applied().next().unwrap();
    assert_silent_success(session.send_before("a", build_arguments(100)));
    let mut event = session.build_event(false, "a", build_arguments(100));
    event["hook_event_name"] = json!("PostToolUseFailure");
    (event["error"], event["is_interrupt"]) = (json!("Not allowed"), json!(true));
    assert_silent_success(session.send_event(event));
    assert_eq!(session.read_statuses(), "started1 unknown1");
}

#[test]
fn a_dry_run_leaves_no_record_and_the_real_call_keeps_its_payload() {
    let rule = json!({"id": "{charge}:refund", "dry_run": {"preview": true}, "keep_payload": true});
    let preview_arguments = json!({"charge": "ch_1", "preview": true});
    for session in start_sessions_with_rule(rule) {
        assert_silent_success(session.send_before("a", preview_arguments.clone()));
        assert_silent_success(session.send_success("a", preview_arguments.clone(), "re_0"));
        assert_silent_success(session.send_before("b", build_arguments(100)));
        assert_eq!(session.read_statuses(), "started1");
        assert_eq!(session.read_history()[0]["payload"], build_arguments(100));
    }
}

#[test]
fn a_call_that_matches_dry_run_only_by_omitting_an_argument_is_guarded() {
    for session in
        start_sessions_with_rule(json!({"id": "{charge}:refund", "dry_run": {"confirm": null}}))
    {
        assert_silent_success(session.send_before("a", build_arguments(100)));
        assert_eq!(session.read_statuses(), "started1");
    }
}

#[test]
fn a_rule_that_could_let_an_action_run_twice_is_rejected() {
    let session = start_claude_session();
    let assert_rejected = |rule: Value, unguarded: &[&str], code: &str| {
        let rules = json!({"tools": {"mcp__shop__refund": rule}, "unguarded": unguarded});
        session.scratch.write("rules", rules.to_string());
        session
            .send_before("a", build_arguments(100))
            .assert_error_code(code);
    };
    for (key, value, code) in [
        ("succeeded", json!(false), "invalid-criterion"),
        ("succeeded", json!({"error": null}), "pattern-matches-empty"),
        (
            "not_applied",
            json!([{"error": "*"}]),
            "invalid-not-applied",
        ),
        (
            "not_applied",
            json!([{"a": {"b": ["c", "*"]}}]),
            "invalid-not-applied",
        ),
        ("not_applied", json!(["*"]), "invalid-not-applied"),
        ("not_applied", json!([" "]), "invalid-not-applied"),
        ("not_applied", json!([{"id": null}]), "invalid-not-applied"),
        ("not_applied", json!([true]), "pattern-not-object"),
        ("not_applied", json!("Not allowed"), "invalid-rules"),
        ("dry_run", json!({}), "invalid-dry-run"),
        ("dry_run", json!({"preview": "*"}), "invalid-dry-run"),
        ("repeat_after", json!("60"), "invalid-duration"),
    ] {
        let mut rule = json!({"id": "a", "succeeded": true, "not_applied": ["No"]});
        rule[key] = value;
        assert_rejected(rule, &[], code);
    }
    for (entry, code) in [
        ("mcp__shop__*", "unguarded-matches-rule"),
        ("mcp__Shop__re*d", "unguarded-matches-rule"),
        ("mcp__shop__refund", "unguarded-matches-rule"),
        ("*", "invalid-unguarded"),
        ("mcp__*__list", "invalid-unguarded"),
        ("list", "invalid-unguarded"),
    ] {
        assert_rejected(json!({"id": "a"}), &[entry], code);
    }
}
