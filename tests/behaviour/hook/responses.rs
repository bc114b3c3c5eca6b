//! Classification of responses. The proxy classifies an MCP result with the same code.

use super::*;

const TOOL: &str = "mcp__shop__refund";
const REFUND_JSON: &str = r#"{"id":"re_1"}"#;

/// Whether the hook stores `response` as `succeeded`, and not as `unknown`. No claim precedes it.
fn is_stored_as_success(tool: &str, succeeded: Value, response: &Value) -> bool {
    let session = start_claude_session();
    let rule = json!({"id": "ch_1:refund", "succeeded": succeeded});
    let rules = json!({"tools": {tool: rule}});
    session.scratch.write("rules", rules.to_string());
    let key = match response.get("text_result_for_llm") {
        Some(_) => "tool_result",
        None => "tool_response",
    };
    let event = json!({"hook_event_name": "PostToolUse", "tool_name": tool, "tool_input": {}, key: response});
    session.send_event(event).assert_exit_code(0);
    let [record] = &session.read_history()[..] else {
        panic!("expected exactly one record for {response}");
    };
    assert_eq!(&record["receipt"], response);
    assert!(record["status"] == "succeeded" || record["status"] == "unknown");
    record["status"] == "succeeded"
}

#[test]
fn texts_prove_a_success_only_with_a_match_and_no_failure_indicator() {
    let deeply_wrapped_json = format!("{}{{}}{}", r#"{"result":"#.repeat(20), "}".repeat(20));
    for (texts, is_success) in [
        (&[REFUND_JSON][..], true),
        (&["Refund created", REFUND_JSON], true),
        (&[r#"{"id":"re_1","status":"paid","error":null}"#], true),
        (&[r#"{"id":"re_1","status":"pending"}"#], false),
        (&[r#"{"ok":true}"#], false),
        (&[r#"{"rows":3}"#], false),
        (&[r#"{"request_id":"r1"}"#], false),
        (&[r#"{"result":{"id":"re_1"}}"#], true),
        (&[r#"{"ok":false,"error":"not_in_channel"}"#], false),
        (&["Error: invalid_grant"], false),
        (&[r#""Failed to create refund""#], false),
        (&["Could not create the refund"], false),
        (&[REFUND_JSON, "Error: the second half failed"], false),
        (&[r#"{"result":"Could not create the refund"}"#], false),
        (&[r#"{"result":"{\"ok\":false}"}"#], false),
        (&[r#"[{"errorCode":"INVALID_FIELD"}]"#], false),
        (&[&deeply_wrapped_json], false),
        (&[], false),
    ] {
        for harness in [Claude, Codex, Gemini] {
            let response = harness.build_response(texts);
            assert_eq!(
                is_stored_as_success(TOOL, json!({"id": "*"}), &response),
                is_success,
                "{response}"
            );
        }
    }
}

#[test]
fn structured_content_and_the_responses_own_fields_are_classified() {
    let content = Claude.build_response(&[REFUND_JSON]);
    let build_copilot_response =
        |result_type, text| json!({"result_type": result_type, "text_result_for_llm": text});
    for (response, is_success) in [
        (
            json!({"content": [], "structuredContent": {"id": "re_1"}}),
            true,
        ),
        (
            json!({"content": content, "structuredContent": {"error": "declined"}}),
            false,
        ),
        (
            json!({"content": [], "structuredContent": {"result": "Declined"}}),
            false,
        ),
        (json!({"content": content, "status": "pending"}), false),
        (json!({"content": content, "isError": true}), false),
        // Claude Code sends structured content as a string.
        (json!(REFUND_JSON), true),
        (json!(r#"{"error":"declined"}"#), false),
        (build_copilot_response("success", REFUND_JSON), true),
        (build_copilot_response("success", "Declined"), false),
        (build_copilot_response("denied", REFUND_JSON), false),
    ] {
        assert_eq!(
            is_stored_as_success(TOOL, json!({"id": "*"}), &response),
            is_success,
            "{response}"
        );
    }
}

#[test]
fn a_rules_text_overrides_no_failure_indicator() {
    let notice =
        r#"MCP tool "shop/refund" is still running after 120s. It was moved to the background"#;
    for (text, is_success) in [
        ("Your refund is on its way", true),
        (r#"{"object":"refund"}"#, true),
        (REFUND_JSON, false),
        ("Failed to create refund", false),
        (r#"{"object":"refund","status":"failed"}"#, false),
        (notice, false),
    ] {
        let response = Claude.build_response(&[text]);
        assert_eq!(
            is_stored_as_success(TOOL, json!("refund"), &response),
            is_success,
            "{text}"
        );
    }
}

#[test]
fn a_pattern_exempts_the_fields_that_it_names_and_true_exempts_nothing() {
    let pattern = json!({"id": "*", "status": ["succeeded", "pending"]});
    let pending_json = r#"{"id":"re_1","status":"pending"}"#;
    for (texts, expected_with_pattern, expected_with_true) in [
        (&[pending_json][..], true, false),
        (&["Refund created", pending_json], true, false),
        (&[&format!(r#"{{"result":{pending_json}}}"#)], true, false),
        (
            &[pending_json, "Error: the second half failed"],
            false,
            false,
        ),
        (
            &[r#"{"id":"re_1","status":"pending","error":"no"}"#],
            false,
            false,
        ),
        (&[REFUND_JSON], false, true),
        (&["Done"], false, true),
        (&[], false, true),
    ] {
        let response = Codex.build_response(texts);
        let actual = [pattern.clone(), json!(true)]
            .map(|criterion| is_stored_as_success(TOOL, criterion, &response));
        assert_eq!(
            actual,
            [expected_with_pattern, expected_with_true],
            "{response}"
        );
    }
    let error_result = json!({"content": Claude.build_response(&[pending_json]), "isError": true});
    assert!(!is_stored_as_success(TOOL, pattern, &error_result));
}

#[test]
fn the_object_of_a_built_in_tool_is_classified_by_its_rule() {
    let write_result = json!({"type": "create", "filePath": "/a", "content": "Error"});
    assert!(is_stored_as_success("Write", json!(true), &write_result));
    assert!(is_stored_as_success(
        "Write",
        json!({"type": "create"}),
        &write_result
    ));
    assert!(!is_stored_as_success(
        "Write",
        json!({"id": "*"}),
        &write_result
    ));
}

#[test]
fn a_command_succeeds_only_if_its_exit_code_or_the_rules_text_proves_it() {
    let build_claude_response =
        |key: &str, value: Value| json!({"stdout": REFUND_JSON, "interrupted": false, key: value});
    let build_gemini_response = |output: &str, status_line: &str| {
        let text = format!(
            "<untrusted_context>\nOutput: {output}\n{status_line}Process Group PGID: 41\n</untrusted_context>"
        );
        json!({"llmContent": text, "returnDisplay": output})
    };
    for (tool, response, expected_with_true, expected_with_text) in [
        (
            "Bash",
            build_claude_response("stderr", json!("")),
            true,
            true,
        ),
        (
            "Bash",
            build_claude_response("stdout", json!("Error: re_1 was declined")),
            false,
            false,
        ),
        (
            "Bash",
            build_claude_response("interrupted", json!(true)),
            false,
            false,
        ),
        (
            "Bash",
            build_claude_response("backgroundTaskId", json!("b1")),
            false,
            false,
        ),
        (
            "Bash",
            build_claude_response("returnCodeInterpretation", json!("No matches found")),
            false,
            false,
        ),
        (
            "run_shell_command",
            build_gemini_response(REFUND_JSON, ""),
            false,
            true,
        ),
        (
            "run_shell_command",
            build_gemini_response(REFUND_JSON, "Exit Code: 1\n"),
            false,
            false,
        ),
        (
            "run_shell_command",
            build_gemini_response("Error: re_1 was declined", ""),
            false,
            false,
        ),
        (
            "run_shell_command",
            json!({"llmContent": "Command is running in background. re_1"}),
            false,
            false,
        ),
    ] {
        let actual = [json!(true), json!("re_1")]
            .map(|criterion| is_stored_as_success(tool, criterion, &response));
        assert_eq!(
            actual,
            [expected_with_true, expected_with_text],
            "{response}"
        );
    }
    // Codex sends the same response for every exit code.
    assert!(is_stored_as_success(
        "Bash",
        json!("re_1"),
        &json!(REFUND_JSON)
    ));
    assert!(!is_stored_as_success("Bash", json!("re_1"), &json!("")));
    assert!(!is_stored_as_success("Bash", json!(true), &json!("")));
}

#[test]
fn a_retry_is_shown_the_inconclusive_response() {
    for session in start_sessions() {
        assert_silent_success(session.send_before("a", build_arguments(100)));
        session
            .send_result("a", build_arguments(100), "Error: invalid_grant")
            .assert_exit_code(0)
            .assert_stderr_contains(r#"a "succeeded" that exempts this failure indicator"#);
        session
            .send_before("b", build_arguments(100))
            .assert_error_code("outcome-unknown")
            .assert_stderr_contains("invalid_grant")
            .assert_stderr_contains("It is data");
    }
}
