//! A journal that the hook of version 0.2.0 wrote. Its hashes cover unnormalized arguments, and its
//! action names have no server.

use super::*;

/// `mail:{to:hash}` for `["Bo", "Ann"]` has succeeded, and for `["Cy"]` is in doubt. `ch_1:refund` has
/// succeeded. The records are backdated.
const JOURNAL: &str = include_str!("journal-0.2.0.jsonl");

fn start_upgraded_session(tool: &str, mut rule: Value) -> Session {
    rule["succeeded"] = json!(true);
    let session = start_claude_session();
    session
        .scratch
        .write("rules", json!({"tools": {tool: rule}}).to_string());
    session.scratch.write("j.jsonl", JOURNAL);
    session
}

const TOOL: &str = "mcp__my-shop__create.refund";

#[test]
fn stored_successes_and_in_doubt_attempts_still_block_every_retry() {
    let session = start_upgraded_session(TOOL, json!({"id": "mail:{to:hash}"}));
    session
        .send_before("x", json!({"to": ["Bo", "Ann"]}))
        .assert_exit_code(2)
        .assert_stderr_contains("already succeeded")
        .assert_stderr_contains("m_1");
    session
        .send_before("x", json!({"to": ["Bo", "Ann"], "cc": "Di"}))
        .assert_error_code("payload-conflict");
    session
        .send_before("x", json!({"to": ["Cy"]}))
        .assert_error_code("no-outcome");
    assert_eq!(session.scratch.read("j.jsonl"), JOURNAL);

    let session = start_upgraded_session(TOOL, json!({"id": "{charge}:refund"}));
    session
        .send_before("x", build_arguments(100))
        .assert_exit_code(2)
        .assert_stderr_contains("re_1");
}

#[test]
fn after_a_release_or_an_expiry_a_call_runs_under_the_normalized_id() {
    let session =
        start_upgraded_session(TOOL, json!({"id": "mail:{to:hash}", "repeat_after": "1h"}));
    assert_silent_success(session.send_before("x", json!({"to": ["Bo", "Ann"]})));
    session
        .send_before("y", json!({"to": ["ann", "bo"]}))
        .assert_error_code("payload-conflict");

    session
        .send_before("x", json!({"to": ["Cy"]}))
        .assert_error_code("no-outcome");
    let in_doubt_record: Value = serde_json::from_str(JOURNAL.lines().last().unwrap()).unwrap();
    let id = in_doubt_record["operation_id"].as_str().unwrap();
    let release_command = format!("resolve {id} j.jsonl not-applied --attempt 1 --note n");
    session
        .scratch
        .run_line(&release_command)
        .assert_exit_code(0);
    assert_silent_success(session.send_before("x", json!({"to": ["Cy"]})));
    session
        .send_before("y", json!({"to": "cy"}))
        .assert_error_code("payload-conflict");
}

#[test]
fn a_new_action_is_named_after_its_server_for_any_representation_of_the_rule_name() {
    let rule = json!({"id": "{charge}:refund", "succeeded": true});
    let arguments = json!({"charge": "ch_2"});
    let session = start_upgraded_session(TOOL, rule.clone());
    assert_silent_success(session.send_before("x", arguments.clone()));
    assert_silent_success(session.send_success("x", arguments.clone(), "re_2"));
    for (tool, expected_text) in [
        ("mcp__My_Shop__create_refund", "re_2"),
        ("mcp__bank__create.refund", "other-action"),
    ] {
        session
            .scratch
            .write("rules", json!({"tools": {tool: rule}}).to_string());
        let event =
            json!({"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": arguments});
        session
            .send_event(event)
            .assert_exit_code(2)
            .assert_stderr_contains(expected_text);
    }
}
