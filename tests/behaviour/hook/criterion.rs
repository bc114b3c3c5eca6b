//! The hook refuses a tool whose rule has no success criterion, and applies every other criterion.

use super::*;
use crate::support::{list_quoted_arguments, list_tool_results};

fn start_sessions_with_criterion(criterion: &Value) -> impl Iterator<Item = Session> + use<> {
    start_sessions_with_rule(
        json!({"id": "{charge}:refund", "ignore": ["reason"], "succeeded": criterion}),
    )
}

#[test]
fn a_rule_without_a_criterion_blocks_only_its_own_tool() {
    for rule in [
        json!({"id": "{charge}:refund"}),
        json!({"id": "{charge}:refund", "succeeded": null, "not_applied": ["Not allowed"]}),
    ] {
        for session in start_sessions() {
            let tools = json!({"mcp__my-shop__create.refund": rule, "Deploy": {"id": "deploy", "succeeded": true}});
            session
                .scratch
                .write("rules", json!({"tools": tools}).to_string());
            let refusal = session.send_before("a", build_arguments(100));
            refusal
                .assert_error_code("criterion-missing")
                .assert_stderr_contains(r#""succeeded": true"#);
            assert_eq!(session.read_statuses(), "");

            for tool in ["Deploy", "Read"] {
                assert_silent_success(session.send_event(
                    json!({"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": {}}),
                ));
            }
            assert_eq!(
                session.scratch.run_line("list j.jsonl --json").parse_json()["operation_id"],
                "deploy"
            );
        }
    }
}

#[test]
fn a_call_that_ran_although_its_rule_has_no_criterion_is_in_doubt() {
    for session in start_sessions_with_criterion(&Value::Null) {
        session
            .send_success("a", build_arguments(100), "re_1")
            .assert_exit_code(0);
        assert_eq!(session.read_statuses(), "unknown1");
    }
}

#[test]
fn a_result_is_a_success_only_if_it_meets_the_criterion() {
    for (criterion, text, expected) in list_tool_results() {
        for session in start_sessions_with_criterion(&criterion) {
            assert_silent_success(session.send_before("a", build_arguments(100)));
            session
                .send_result("a", build_arguments(100), text)
                .assert_exit_code(0);
            assert_eq!(
                session.read_statuses(),
                format!("started1 {expected}1"),
                "{criterion} {text}"
            );
        }
    }
}

#[test]
fn a_success_text_that_occurs_in_the_arguments_proves_nothing() {
    for (reason, expected) in list_quoted_arguments() {
        for session in start_sessions_with_criterion(&json!("Refund \"made\"")) {
            let arguments = json!({"charge": "ch_1", "reason": reason});
            session
                .send_result("a", arguments, "Note: Refund \"made\"")
                .assert_exit_code(0);
            assert_eq!(session.read_statuses(), format!("{expected}1"), "{reason}");
        }
    }
}

#[test]
fn a_pattern_keeps_every_digit_of_a_big_number() {
    const EXACT_NUMBER: &str = "123456789012345678901234";
    const RULES: &str = r#"{"tools": {"mcp__my-shop__create.refund": {
        "id": "{charge}:refund",
        "succeeded": {"account": 123456789012345678901234},
        "not_applied": [{"closed": 123456789012345678901234}],
        "dry_run": {"sandbox": 123456789012345678901234}
    }}}"#;
    for number in [
        EXACT_NUMBER,
        "123456789012345678901235",
        "1.2345678901234568e23",
    ] {
        let start_session = || {
            let session = start_claude_session();
            session.scratch.write("rules", RULES);
            session
        };
        for (field, status) in [("account", "succeeded"), ("closed", "not-applied")] {
            let session = start_session();
            assert_silent_success(session.send_before("a", build_arguments(100)));
            session
                .send_result(
                    "a",
                    build_arguments(100),
                    &format!(r#"{{"{field}": {number}}}"#),
                )
                .assert_exit_code(0);
            let expected = if number == EXACT_NUMBER {
                status
            } else {
                "unknown"
            };
            assert_eq!(
                session.read_statuses(),
                format!("started1 {expected}1"),
                "{number}"
            );
        }

        // Only a dry run passes without the argument `charge`.
        let session = start_session();
        let event = session
            .build_event(true, "a", json!({"sandbox": "NUMBER"}))
            .to_string();
        let result = session.send_event(event.replace(r#""NUMBER""#, number));
        result.assert_exit_code(if number == EXACT_NUMBER { 0 } else { 2 });
    }
}
