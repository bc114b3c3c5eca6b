//! A rule's `not_applied`, `dry_run`, `keep_payload` and `repeat_after`.

use super::*;

fn set_up_shop_with_not_applied() -> Scratch {
    set_up_shop_with_rule(json!({
        "succeeded": {"id": "*"},
        "not_applied": ["Not allowed", {"error": "no_such_charge"}, {"code": [-32042, -32001]}],
    }))
}

#[test]
fn only_an_unambiguous_match_of_not_applied_releases_the_attempt() {
    let build_error = |code: i32, message: &str| json!({"code": code, "message": message});
    let interim_result =
        json!({"resultType": "later", "content": build_text_result("Not allowed")["content"]});
    let structured_result =
        json!({"content": [], "structuredContent": {"error": "no_such_charge"}});
    for (key, value, is_released) in [
        ("result", build_error_result("Not allowed: too much"), true),
        (
            "result",
            build_text_result(r#"{"ok":false,"error":"no_such_charge"}"#),
            true,
        ),
        ("result", structured_result, true),
        ("error", build_error(-32042, "Sign in first"), true),
        ("error", build_error(-32603, "Not allowed"), true),
        ("error", build_error(-32603, "Something else"), false),
        ("result", build_text_result(r#"{"error":"another"}"#), false),
        ("result", interim_result, false),
        // These responses also match `succeeded`.
        (
            "result",
            build_text_result(r#"{"id":"re_1","memo":"Not allowed"}"#),
            false,
        ),
        (
            "result",
            build_text_result(r#"{"id":"re_1","error":"no_such_charge"}"#),
            false,
        ),
        // These responses report a timeout, a lost connection or a 5xx status.
        (
            "result",
            build_error_result("Not allowed: the request timed out"),
            false,
        ),
        (
            "result",
            build_text_result(r#"{"error":"no_such_charge","status":503}"#),
            false,
        ),
        ("error", build_error(-32042, "read ECONNRESET"), false),
        (
            "error",
            build_error(-32001, "Error POSTing to endpoint"),
            false,
        ),
    ] {
        let scratch = set_up_shop_with_not_applied();
        let mut connection = Connection::open(&scratch);
        connection.assert_reaches_server(&build_refund(1));
        connection.assert_reaches_client(&json!({"jsonrpc": "2.0", "id": 1, key: value}));
        let expected_status = if is_released {
            "not-applied"
        } else {
            "unknown"
        };
        assert_eq!(
            read_statuses(&scratch),
            format!("started {expected_status}"),
            "{value}"
        );
        if is_released {
            connection.assert_round_trip(
                &build_call(2, "refund", json!({"charge": "ch_1"})),
                build_refund_result("re_1"),
            );
        } else {
            connection.assert_refused(&build_refund(2), "outcome-unknown");
        }
        assert!(!scratch.read("stderr").contains("not_applied"));
    }
}

#[test]
fn a_not_applied_text_that_quotes_the_arguments_or_follows_a_cancellation_does_not_release() {
    let scratch = set_up_shop_with_not_applied();
    let request = build_call(
        1,
        "refund",
        json!({"charge": "ch_1", "memo": "Not allowed"}),
    );
    Connection::open(&scratch)
        .assert_round_trip(&request, build_error_result("Cannot log: Not allowed"));
    assert_eq!(read_statuses(&scratch), "started unknown");

    let scratch = set_up_shop_with_not_applied();
    let mut connection = Connection::open(&scratch);
    connection.assert_reaches_server(&build_refund(1));
    connection.assert_reaches_server(&build_cancellation(1));
    connection.assert_reaches_client(&build_response(
        &json!(1),
        build_error_result("Not allowed"),
    ));
    connection.assert_refused(&build_refund(2), "outcome-unknown");
}

#[test]
fn a_quoted_argument_is_detected_even_if_ignored_escaped_or_in_another_case() {
    for (not_applied_text, key, value) in [
        ("Not allowed", "reason", json!("Not allowed")),
        ("Not allowed", "memo", json!([{"text": "NOT ALLOWED"}])),
        ("No \"charge\"", "memo", json!("No \"charge\"")),
    ] {
        let scratch = set_up_shop_with_rule(
            json!({"succeeded": {"id": "*"}, "not_applied": [not_applied_text]}),
        );
        let request = build_call(1, "refund", json!({"charge": "ch_1", key: value}));
        let error = build_error_result(&format!("Cannot log: {not_applied_text}"));
        Connection::open(&scratch).assert_round_trip(&request, error);
        assert_eq!(read_statuses(&scratch), "started unknown", "{request}");
    }
}

#[test]
fn an_error_in_fetching_the_result_of_a_task_does_not_release_the_task() {
    let scratch =
        set_up_shop_with_rule(json!({"succeeded": {"id": "*"}, "not_applied": [{"code": -32602}]}));
    let mut connection = Connection::open(&scratch);
    let task = json!({"taskId": "t1"});
    connection.assert_round_trip(
        &with_param(build_refund(1), "task", json!({})),
        json!({"task": task}),
    );
    connection.assert_reaches_server(&build_request(2, "tasks/result", task));
    let error = json!({"code": -32602, "message": "Task has expired"});
    connection.assert_reaches_client(&json!({"jsonrpc": "2.0", "id": 2, "error": error}));
    connection.assert_refused(&build_refund(3), "outcome-unknown");
}

#[test]
fn an_unknown_outcome_logs_a_suggested_criterion_unless_none_could_help() {
    for (result, hint) in [
        (
            build_text_result("Refund created"),
            Some("that only a success meets"),
        ),
        (
            build_text_result(r#"{"id":"re_1","status":"pending"}"#),
            Some("that exempts this failure indicator"),
        ),
        (build_error_result("Refund created"), None),
        (
            build_text_result(r#"{"id":"re_1","memo":"Not allowed"}"#),
            None,
        ),
        (build_refund_result("re_1"), None),
    ] {
        let scratch = set_up_shop_with_not_applied();
        Connection::open(&scratch).assert_round_trip(&build_refund(1), result);
        let stderr = scratch.read("stderr");
        let hint = hint
            .map(|suffix| format!(r#"give the rule "mcp__shop__refund" a "succeeded" {suffix}"#));
        assert!(
            hint.map_or(stderr.is_empty(), |hint| stderr.contains(&hint)),
            "{stderr}"
        );
    }
}

#[test]
fn a_dry_run_is_forwarded_without_a_record_unless_the_server_may_ignore_its_argument() {
    let build_schema = |name: &str| Some(json!({"properties": {"charge": {}, name: {}}}));
    let (preview_pattern, unconfirmed_pattern) =
        (json!({"preview": true}), json!({"confirm": null}));
    let nested_pattern = json!({"options": unconfirmed_pattern});
    let mixed_pattern = json!({"charge": "ch_1", "confirm": [null, "no"]});
    let nested_schema = json!({"properties": {"options": build_schema("confirm")}});
    for (pattern, schema, mut arguments, is_dry_run) in [
        (&preview_pattern, None, json!({"preview": true}), true),
        (
            &preview_pattern,
            build_schema("preview"),
            json!({"preview": true}),
            true,
        ),
        (
            &preview_pattern,
            build_schema("dry"),
            json!({"preview": true}),
            false,
        ),
        (&preview_pattern, None, json!({"preview": "yes"}), false),
        (&preview_pattern, None, json!({}), false),
        (
            &unconfirmed_pattern,
            build_schema("confirm"),
            json!({}),
            true,
        ),
        (
            &unconfirmed_pattern,
            build_schema("confirm"),
            json!({"confirm": true}),
            false,
        ),
        (
            &unconfirmed_pattern,
            build_schema("confirmed"),
            json!({}),
            false,
        ),
        (&unconfirmed_pattern, None, json!({}), false),
        (&mixed_pattern, build_schema("confirm"), json!({}), true),
        (&mixed_pattern, None, json!({"confirmed": true}), false),
        (
            &nested_pattern,
            Some(nested_schema),
            json!({"options": {}}),
            true,
        ),
        (
            &nested_pattern,
            build_schema("options"),
            json!({"options": {}}),
            false,
        ),
    ] {
        let scratch = set_up_shop_with_rule(json!({"dry_run": pattern}));
        let mut connection = Connection::open(&scratch);
        if let Some(schema) = schema {
            connection.list_tools(json!([{"name": "refund", "inputSchema": schema}]));
        }
        arguments["charge"] = json!("ch_1");
        connection.assert_round_trip(
            &build_call(1, "refund", arguments.clone()),
            build_refund_result("re_1"),
        );
        assert_eq!(
            read_statuses(&scratch).is_empty(),
            is_dry_run,
            "{pattern} {arguments}"
        );
    }
}

#[test]
fn the_payload_is_stored_only_with_keep_payload() {
    for (keep_payload, payload) in [
        (true, json!({"charge": "ch_1", "amount": 100})),
        (false, Value::Null),
    ] {
        let scratch = set_up_shop_with_rule(json!({"keep_payload": keep_payload}));
        Connection::open(&scratch).assert_round_trip(&build_refund(1), build_refund_result("re_1"));
        assert_eq!(read_history(&scratch)[0]["payload"], payload);
    }
}

#[test]
fn a_success_older_than_repeat_after_runs_again_once() {
    let scratch = set_up_shop_with_rule(json!({"repeat_after": "1h"}));
    let mut connection = Connection::open(&scratch);
    connection.assert_round_trip(&build_refund(1), build_refund_result("re_1"));
    connection.assert_replayed(&build_refund(2), "re_1");
    drop(connection);

    let backdated_records = read_history(&scratch).into_iter().map(|mut record| {
        record["at"] = json!("2020-01-01T00:00:00Z");
        format!("{record}\n")
    });
    scratch.write("j.jsonl", String::from_iter(backdated_records));
    let mut connection = Connection::open(&scratch);
    connection.assert_round_trip(&build_refund(3), build_refund_result("re_2"));
    connection.assert_replayed(&build_refund(4), "re_2");
}
