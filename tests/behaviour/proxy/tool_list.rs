//! The server's tool list determines which tools are forwarded, and which arguments are valid.

use super::*;

#[test]
fn a_tool_without_a_rule_is_refused_unless_it_is_unguarded_or_read_only() {
    let scratch = set_up_shop();
    let unguarded_tools = ["mcp__Shop__log-in", "mcp__shop__list_*", "mcp__bank__*"];
    let rules = json!({"tools": {"mcp__shop__refnud": {"id": "a", "succeeded": true}}, "unguarded": unguarded_tools});
    scratch.write("rules", rules.to_string());
    let mut connection = Connection::open(&scratch);
    let build_empty_call = |tool: &str| build_call(1, tool, json!({}));
    let build_tool = |name: &str, is_read_only: bool| json!({"name": name, "annotations": {"readOnlyHint": is_read_only}});

    for name in ["refund", "api_write", "listen", "log_in_and_pay", "search"] {
        connection.assert_refused(&build_empty_call(name), "has no rule");
    }
    let response = connection
        .assert_intercepted(build_empty_call("refund"))
        .to_string();
    assert!(!response.contains("unguarded") && scratch.read("stderr").contains("\"unguarded\""));
    assert!(
        connection.assert_intercepted(json!([build_empty_call("refund")]))[0]["error"].is_object()
    );

    connection.list_tools(json!([
        build_tool("search", true),
        build_tool("refund", false)
    ]));
    for name in ["log_in", "list_orders", "search"] {
        connection.assert_round_trip(&build_empty_call(name), build_text_result("none"));
    }
    connection.assert_refused(&build_empty_call("refund"), "has no rule");
    connection.list_tools(json!([build_tool("search", false)]));
    connection.assert_refused(&build_empty_call("search"), "has no rule");
}

#[test]
fn a_call_that_violates_the_schema_leaves_no_record_and_may_be_corrected() {
    let properties = json!({
        "charge": {"type": "string"}, "amount": {"type": "integer"}, "rate": {"type": "number"},
        "lines": {"type": "array"}, "meta": {"type": "object"}, "now": {"type": "boolean"},
        "memo": {"type": ["string", "null"]}, "tag": {"type": "string", "nullable": true}, "any": true,
    });
    let schema = json!({"properties": properties, "required": ["charge", "amount"]});
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    connection.list_tools(json!([{"name": "refund", "inputSchema": schema}]));
    let mut assert_correctable = |arguments: Value, expected_text: &str| {
        let request = build_call(1, "refund", arguments);
        connection.assert_refused(&request, expected_text);
        connection.assert_refused(&request, "Correct the arguments");
    };
    assert_correctable(json!({"charge": "ch_1"}), r#""amount" is missing"#);
    assert_correctable(json!({}), r#""charge" is missing, "amount" is missing"#);
    for (key, value, expected_type) in [
        ("amount", json!("100"), "integer"),
        ("amount", json!(1.5), "integer"),
        ("rate", json!(null), "number"),
        ("lines", json!("a, b"), "array"),
        ("lines", json!("{}"), "array"),
        ("meta", json!([]), "object"),
        ("now", json!("true"), "boolean"),
        ("memo", json!(7), "string or null"),
    ] {
        let mut arguments = json!({"charge": "ch_1", "amount": 100});
        arguments[key] = value;
        assert_correctable(
            arguments,
            &format!("{key:?} must be of type {expected_type}"),
        );
    }
    assert_eq!(read_statuses(&scratch), "");

    let valid_arguments = json!({
        "charge": "ch_1", "amount": 100.0, "rate": 1, "lines": "[\"a\"]", "meta": " {}",
        "memo": null, "tag": null, "any": 1, "other": 1,
    });
    connection.assert_round_trip(
        &build_call(2, "refund", valid_arguments),
        build_refund_result("re_1"),
    );
}
