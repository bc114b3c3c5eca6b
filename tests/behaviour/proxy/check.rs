//! `--check`, against a mock server that prints prepared lines and saves the requests to a file.

use super::*;

fn run_check(scratch: &Scratch, server_script: &str) -> CommandResult {
    let arguments = [
        "--mcp",
        "shop",
        "--rules",
        "rules",
        "--check",
        "--",
        "sh",
        "-c",
        server_script,
    ];
    run_gate(scratch, &arguments)
}

/// Runs `--check` on a server that lists four tools on two pages, between unrelated messages.
fn check_shop_server(scratch: &Scratch, initialize_response: Value) -> CommandResult {
    let tags = json!({"properties": {}, "additionalProperties": {}});
    let order = json!({"type": "object", "properties": {"id": {}}});
    let properties = json!({"charge": {"type": "string"}, "reason": {}, "order": order, "tags": tags, "dryRun": {}});
    let schema = json!({"properties": properties, "required": ["charge"]});
    let first_page = json!([{"name": "refund", "inputSchema": schema}, {"name": "list"}]);
    let second_page =
        json!([{"name": "search", "annotations": {"readOnlyHint": true}}, {"name": "wipe\u{1b}"}]);
    let lines = [
        json!("Listening"),
        initialize_response,
        build_request(2, "roots/list", json!({})),
        build_response(&json!(2), json!({"tools": first_page, "nextCursor": "2"})),
        build_response(&json!(3), json!({"tools": second_page})),
    ];
    scratch.write("lines", lines.map(|line| format!("{line}\n")).concat());
    let result = run_check(scratch, "cat lines; cat > requests");
    assert!(!scratch.read("requests").contains("tools/call"));
    result
}

fn build_initialize_response() -> Value {
    build_response(&json!(1), json!({}))
}

#[test]
fn the_report_gives_the_policy_for_each_tool() {
    let scratch = set_up_shop();
    let report = check_shop_server(&scratch, build_initialize_response())
        .assert_exit_code(0)
        .stdout;
    let expected = [
        r#"passes   "mcp__shop__list" (unguarded)"#,
        r#"guarded  "mcp__shop__refund""#,
        r#"passes   "mcp__shop__search" (read-only)"#,
        r#"refused  "mcp__shop__wipe\u001b""#,
    ];
    assert_eq!(Vec::from_iter(report.lines().take(4)), expected);
}

#[test]
fn a_drafted_rule_fails_the_check_until_its_placeholders_are_filled_in() {
    let scratch = Scratch::new();
    let report = check_shop_server(&scratch, build_initialize_response())
        .assert_exit_code(0)
        .stdout;
    assert!(
        report.contains(r#"arguments: "charge" (string, required), "#),
        "{report}"
    );
    let mut drafts = report
        .lines()
        .filter_map(|line| line.strip_prefix("    rule: "));
    let draft = drafts.find(|draft| draft.contains("refund")).unwrap();
    assert!(draft.contains(r#""dry_run": {"dryRun": true}, "keep_payload": true"#));

    let rules = format!(r#"{{"tools": {{{draft}}}}}"#);
    scratch.write("rules", &rules);
    check_shop_server(&scratch, build_initialize_response()).assert_exit_code(2);
    let rules_with_id = rules.replace("ARGUMENT", "order.id}:{tags.team");
    let fill_criterion = |rules: &str| rules.replace("{},", r#"{"id": "*"},"#);
    for (rules, exit_code) in [
        (fill_criterion(&rules), 2),
        (rules_with_id.clone(), 2),
        (rules_with_id.replace(r#""succeeded": {}, "#, ""), 2),
        (fill_criterion(&rules_with_id), 0),
    ] {
        scratch.write("rules", rules);
        check_shop_server(&scratch, build_initialize_response()).assert_exit_code(exit_code);
    }
}

#[test]
fn a_tool_or_an_argument_that_the_server_lacks_is_an_error() {
    for (mut rules, expected_text) in [
        (
            json!({"mcp__shop__refnud": {"id": "a"}}),
            r#""mcp__shop__refnud" names a tool"#,
        ),
        (
            json!({"mcp__shop__refund": {"id": "a{chrage:hash}"}}),
            r#"argument "chrage""#,
        ),
        (
            json!({"mcp__shop__refund": {"id": "a{order.no}"}}),
            r#"argument "order.no""#,
        ),
        (
            json!({"mcp__shop__refund": {"id": "a", "ignore": ["why"]}}),
            r#"argument "why""#,
        ),
        (
            json!({"mcp__shop__refund": {"id": "a", "dry_run": {"dry": true}}}),
            r#"argument "dry""#,
        ),
    ] {
        let scratch = Scratch::new();
        for rule in rules.as_object_mut().unwrap().values_mut() {
            rule["succeeded"] = json!(true);
        }
        scratch.write("rules", json!({"tools": rules}).to_string());
        check_shop_server(&scratch, build_initialize_response())
            .assert_exit_code(2)
            .assert_stderr_contains(expected_text);
    }
}

#[test]
fn a_server_without_a_handshake_gets_the_protocol_version_in_each_request() {
    let scratch = set_up_shop();
    check_shop_server(&scratch, json!({"id": 1, "error": {"code": -32601}})).assert_exit_code(0);
    assert_eq!(scratch.read("requests").matches("2026-07-28").count(), 2);
}

#[test]
fn a_server_that_returns_no_tool_list_causes_an_error_and_is_terminated() {
    let scratch = set_up_shop();
    run_check(&scratch, "exit 0")
        .assert_error_code("server-exited")
        .assert_stderr_contains("initialize");
    // `run_check` reads to end of file, so it returns only after the server has been terminated.
    let server_script =
        r#"echo '{"id":1,"result":{}}'; echo '{"id":2,"error":"no tools"}'; exec sleep 600"#;
    run_check(&scratch, server_script).assert_error_code("tool-list-failed");
}
