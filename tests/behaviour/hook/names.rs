//! Matches each harness's representation of a tool name to its rule.

use super::*;

const LONG_NAME: &str =
    "mcp__accounts_payable_europe__create_refund_for_a_payment_that_was_disputed";

/// Sends an event without arguments. Returns `None` if the hook allows the call. Otherwise returns
/// the name of the rule in the error message, or the whole message if that has no such name.
fn find_guarding_rule(event: &str, tool: &str) -> Option<String> {
    let session = start_claude_session();
    let names = [
        "mcp__stripe__create_refund",
        "mcp__eu_stripe__create_refund_now",
        "mcp__stripe__create_refund_now",
        "mcp__web__fetch",
        "Deploy",
        LONG_NAME,
    ];
    let rules = names.map(|name| (name, json!({"id": "{charge}:refund", "succeeded": true})));
    let rules = json!({"tools": Value::from_iter(rules)});
    session.scratch.write("rules", rules.to_string());
    let result =
        session.send_event(json!({"hook_event_name": event, "tool_name": tool, "tool_input": {}}));
    if result.code == Some(0) {
        assert_silent_success(result);
        return None;
    }
    let stderr = result
        .assert_exit_code(2)
        .assert_stderr_contains("Not run")
        .stderr;
    let rule = names
        .iter()
        .find(|name| stderr.contains(&format!("{name:?} is guarded")));
    Some(rule.map_or(stderr, |name| name.to_string()))
}

#[test]
fn a_rule_guards_every_representation_of_its_tool_name() {
    let refund_rule = "mcp__stripe__create_refund";
    for (tool, rule) in [
        ("mcp__Stripe__Create_Refund", refund_rule),
        ("mcp_stripe_create_refund", refund_rule),
        ("mcp__plugin_billing_stripe__create_refund", refund_rule),
        (
            "mcp__plugin_my_billing-tools_Stripe__create_refund",
            refund_rule,
        ),
        ("stripe-create_refund", refund_rule),
        ("mcp__claude_ai_Stripe__create_refund", refund_rule),
        ("mcp__codex_apps__stripe_create_refund", refund_rule),
        ("mcp__codex_apps__stripe__create_refund", refund_rule),
        ("MCP:create_refund", refund_rule),
        (
            "mcp__plugin_billing_eu_stripe__create_refund_now",
            "mcp__eu_stripe__create_refund_now",
        ),
        ("deploy", "Deploy"),
        (&LONG_NAME[..64], LONG_NAME),
        (&format!("{}_0123456789ab", &LONG_NAME[..51]), LONG_NAME),
        (
            &format!("{}{}", &LONG_NAME[..24], "0a".repeat(20)),
            LONG_NAME,
        ),
    ] {
        assert_eq!(
            find_guarding_rule("PreToolUse", tool).as_deref(),
            Some(rule),
            "{tool}"
        );
    }
}

#[test]
fn a_rule_guards_no_other_tool() {
    for tool in [
        "mcp__stripe__create_refunds",
        "mcp__eu_stripe__create_refund",
        "mcp__plugin_billing_mystripe__create_refund",
        "mcp__plugin_billing_shop__web_fetch",
        "mcp__shop__deploy",
        "mcp__claude_ai_Shop__create_refund",
        "mcp__codex_apps__deploy",
        "web_fetch",
        "create_refund",
        &LONG_NAME[..63],
    ] {
        assert_eq!(find_guarding_rule("PreToolUse", tool), None, "{tool}");
    }
}

#[test]
fn a_name_that_matches_two_rules_blocks_the_call() {
    let stderr = find_guarding_rule("PreToolUse", "MCP:create_refund_now").unwrap();
    assert!(stderr.contains("ambiguous-tool-name"), "{stderr}");
}

#[test]
fn an_unknown_event_blocks_only_a_guarded_tool() {
    for (event, tool, is_blocked) in [
        ("preToolUse", "MCP:create_refund", true),
        ("beforeMCPExecution", "create_refund", true),
        ("WillCallTool", "mcp__stripe__create_refund", true),
        ("preToolUse", "Shell", false),
        ("beforeMCPExecution", "list_refunds", false),
        ("PermissionRequest", "mcp__stripe__create_refund", false),
    ] {
        assert_eq!(
            find_guarding_rule(event, tool).is_some(),
            is_blocked,
            "{event} {tool}"
        );
    }
    let session = start_claude_session();
    let mut event = session.build_event(true, "a", build_arguments(100));
    event["hook_event_name"] = json!("preToolUse");
    session.send_event(event).assert_error_code("unknown-event");
    assert_eq!(session.read_statuses(), "");
}
