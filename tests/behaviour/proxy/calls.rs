//! Guarded calls to which the server responds.

use super::*;

#[test]
fn a_call_runs_once_and_a_retry_gets_its_result() {
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    connection.assert_reaches_server(&build_refund(1));
    assert_eq!(read_statuses(&scratch), "started");
    let claim = &read_history(&scratch)[0];
    assert_eq!(claim["action"], "shop.refund");
    assert_eq!(claim["worker"]["pid"], connection.proxy.id());

    let structured_content = r#""structuredContent":{"id":"re_1","cents":12345678901234567890123}"#;
    let content = &build_refund_result("re_1")["content"];
    let server_response =
        format!(r#"{{"result": {{"content":{content}, {structured_content}}}, "id": "1"}}"#);
    connection.server.send_message(&server_response);
    assert_eq!(
        connection.client.receive_line(),
        format!("{server_response}\n").as_bytes()
    );
    assert_eq!(read_statuses(&scratch), "started succeeded");

    connection.client.send_message(build_refund(2));
    let replay = String::from_utf8(connection.client.receive_line()).unwrap();
    assert!(replay.contains(structured_content) && !replay.contains("resultType"));
    connection.assert_replayed(&build_refund(3), "re_1");
    let conflicting_request = build_call(4, "refund", json!({"charge": "ch_1", "amount": 200}));
    connection.assert_refused(&conflicting_request, "payload-conflict");
    Connection::open(&scratch).assert_replayed(&build_refund(1), "re_1");
    assert_eq!(read_statuses(&scratch), "started succeeded");
}

#[test]
fn each_namespace_has_its_own_operations() {
    let scratch = set_up_shop();
    for namespace in ["prod", "test"] {
        let mut connection =
            Connection::open_with_arguments(&scratch, &["--namespace", namespace, "j.jsonl"]);
        connection.assert_round_trip(&build_refund(1), build_refund_result(namespace));
        connection.assert_replayed(&build_refund(2), namespace);
    }
    let row = scratch
        .run_line("list j.jsonl --id prod/* --json")
        .parse_json();
    assert_eq!(row["operation_id"], "prod/ch_1:refund");
    // The gate's id is given in full, so a namespace would be ignored.
    scratch
        .run_shell("idempotency-gate --namespace prod --succeeded-any --id pay j.jsonl true")
        .assert_usage_error("cannot be used with");
}

#[test]
fn the_client_receives_a_success_only_after_it_is_stored() {
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    connection.assert_reaches_server(&build_refund(1));
    let journal_lock = lock_journal(&scratch);
    connection
        .server
        .send_message(build_response(&json!(1), build_refund_result("re_1")));
    connection.assert_round_trip(&build_request(2, "ping", json!({})), json!({}));
    journal_lock.unlock().unwrap();
    assert_eq!(connection.client.receive_message()["id"], 1);
}

#[test]
fn a_success_that_cannot_be_stored_reaches_the_client_and_is_stored_later() {
    let scratch = set_up_shop();
    let mut connection =
        Connection::open_with_arguments(&scratch, &["--lock-timeout", "0.05", "j.jsonl"]);
    connection.assert_reaches_server(&build_refund(1));
    let journal_lock = lock_journal(&scratch);
    connection.assert_reaches_client(&build_response(&json!(1), build_refund_result("re_1")));
    assert!(scratch.read("stderr").contains("is not stored yet"));
    journal_lock.unlock().unwrap();
    wait_until(|| read_statuses(&scratch) == "started succeeded");
}

#[test]
fn an_outcome_that_is_still_queued_when_the_server_exits_is_stored_or_reported() {
    for (is_unlocked, expected_statuses) in [(true, "started succeeded"), (false, "started")] {
        let scratch = set_up_shop();
        let mut connection =
            Connection::open_with_arguments(&scratch, &["--lock-timeout", "0.05", "j.jsonl"]);
        connection.assert_reaches_server(&build_refund(1));
        let journal_lock = lock_journal(&scratch);
        connection.assert_reaches_client(&build_response(&json!(1), build_refund_result("re_1")));
        if is_unlocked {
            journal_lock.unlock().unwrap();
        }
        drop(connection);
        drop(journal_lock);
        assert_eq!(read_statuses(&scratch), expected_statuses);
        let is_reported = scratch
            .read("stderr")
            .contains("1 outcome could not be stored");
        assert_eq!(is_reported, !is_unlocked);
    }
}

#[test]
fn the_outcome_is_stored_even_with_more_concurrent_calls_than_threads() {
    let scratch = set_up_shop();
    let mut connection = Connection::open_with_arguments(&scratch, &["--wait", "600", "j.jsonl"]);
    connection.assert_reaches_server(&build_refund(0));
    (1..100).for_each(|id| connection.client.send_message(build_refund(id)));
    connection.assert_nothing_forwarded();
    connection
        .server
        .send_message(build_response(&json!(0), build_refund_result("re_1")));
    for _ in 0..100 {
        assert_eq!(
            connection.client.receive_message()["result"]["content"][0],
            build_refund_result("re_1")["content"][0]
        );
    }
    connection.assert_nothing_forwarded();
}

#[test]
fn twenty_calls_through_two_proxies_run_once_and_block_no_other_message() {
    let scratch = set_up_shop();
    let mut connections =
        [0, 1].map(|_| Connection::open_with_arguments(&scratch, &["--wait", "600", "j.jsonl"]));
    for id in 0..20 {
        connections[id as usize % 2]
            .client
            .send_message(build_refund(id));
    }
    let poll_server = |index: usize| {
        let line = connections[index]
            .server
            .lines
            .recv_timeout(TIMEOUT / 10_000);
        Some((index, line.ok()?))
    };
    let (winner_index, line) = (0..10_000)
        .find_map(|iteration| poll_server(iteration % 2))
        .unwrap();
    let forwarded_request: Value = serde_json::from_slice(&line).unwrap();
    for connection in &mut connections {
        connection.assert_round_trip(
            &build_call(99, "list", json!({})),
            build_text_result("none"),
        );
    }

    let server_response = build_response(&forwarded_request["id"], build_refund_result("re_1"));
    connections[winner_index]
        .server
        .send_message(server_response);
    let mut ids = Vec::new();
    for connection in &mut connections {
        for response in (0..10).map(|_| connection.client.receive_message()) {
            if response["id"] == forwarded_request["id"] {
                assert_eq!(response["result"], build_refund_result("re_1"));
            } else {
                assert_replay(&response["result"], "re_1");
            }
            ids.push(response["id"].as_u64().unwrap());
        }
        connection.assert_nothing_forwarded();
    }
    ids.sort();
    assert_eq!(ids, Vec::from_iter(0..20));
    assert_eq!(read_statuses(&scratch), "started succeeded");
}

#[test]
fn a_concurrent_call_is_refused_when_its_wait_times_out() {
    let scratch = set_up_shop();
    let mut connection = Connection::open_with_arguments(&scratch, &["--wait", "0.05", "j.jsonl"]);
    connection.assert_reaches_server(&build_refund(1));
    connection.assert_refused(&build_refund(2), "no-outcome");
}

#[test]
fn an_inconclusive_response_is_relayed_and_quoted_to_a_retry() {
    let mut error_result = build_refund_result("re_1");
    error_result["isError"] = json!(true);
    let mut unknown_type_result = build_refund_result("re_1");
    unknown_type_result["resultType"] = json!("later");
    for (key, value, expected_text) in [
        (
            "result",
            build_text_result("Error: invalid_grant"),
            "invalid_grant",
        ),
        (
            "result",
            build_text_result(r#"{"ok":false,"error":"no_funds"}"#),
            "no_funds",
        ),
        (
            "result",
            build_text_result("Refund created"),
            "Refund created",
        ),
        ("result", json!({"id": "re_1"}), "re_1"),
        (
            "result",
            build_refund_result("re_1")["content"].clone(),
            "re_1",
        ),
        ("result", error_result, "re_1"),
        ("result", unknown_type_result, "re_1"),
        ("error", json!({"code": -32603, "message": "boom"}), "boom"),
    ] {
        let scratch = set_up_shop();
        let mut connection = Connection::open(&scratch);
        connection.assert_reaches_server(&build_refund(1));
        connection.assert_reaches_client(&json!({"jsonrpc": "2.0", "id": 1, key: value}));
        assert_eq!(read_statuses(&scratch), "started unknown", "{value}");
        assert_eq!(read_history(&scratch)[1]["receipt"], value);
        connection.assert_refused(&build_refund(2), expected_text);

        scratch.run_line(RELEASE_COMMAND).assert_exit_code(0);
        connection.assert_round_trip(&build_refund(3), build_refund_result("re_2"));
        connection.assert_replayed(&build_refund(4), "re_2");
    }
}

#[test]
fn a_manually_resolved_success_is_replayed_unless_it_violates_the_output_schema() {
    let plain_tool = json!({"name": "refund"});
    let tool_with_schema =
        json!({"name": "refund", "outputSchema": {"type": "object", "required": ["id"]}});

    for (tool, receipt_option, is_error, structured_content) in [
        (&plain_tool, "--receipt-text re_1", false, Value::Null),
        (
            &plain_tool,
            r#"--receipt {"content":[{"type":"re_1"}]}"#,
            false,
            Value::Null,
        ),
        (&plain_tool, "--keep-result", false, Value::Null),
        (
            &tool_with_schema,
            r#"--receipt {"id":"re_1"}"#,
            false,
            json!({"id": "re_1"}),
        ),
        (
            &tool_with_schema,
            r#"--receipt-text {"id":"re_1"}"#,
            false,
            json!({"id": "re_1"}),
        ),
        (
            &tool_with_schema,
            r#"--receipt {"refund":"re_1"}"#,
            true,
            Value::Null,
        ),
        (&tool_with_schema, "--receipt-text re_1", true, Value::Null),
        (&tool_with_schema, "--keep-result", true, Value::Null),
    ] {
        let scratch = set_up_shop();
        let mut connection = Connection::open(&scratch);
        connection.list_tools(json!([tool]));
        connection.assert_round_trip(
            &build_refund(1),
            build_error_result("Timed out while sending re_1"),
        );
        let resolve_command =
            format!("resolve ch_1:refund j.jsonl succeeded {receipt_option} --note n");
        scratch.run_line(&resolve_command).assert_exit_code(0);

        let result = &connection.assert_intercepted(build_refund(2))["result"];
        let content = result["content"].to_string();
        assert!(
            content.contains("already succeeded") && content.contains("re_1"),
            "{content}"
        );
        let actual = (result["isError"] == true, &result["structuredContent"]);
        assert_eq!(
            actual,
            (is_error, &structured_content),
            "{tool} {receipt_option}"
        );
    }
}

#[test]
fn a_result_that_is_too_large_to_store_is_still_a_success() {
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    connection.assert_round_trip(&build_refund(1), build_refund_result(&"x".repeat(17 << 20)));
    let result = &connection.assert_intercepted(build_refund(2))["result"];
    assert!(result["isError"] != true && result.to_string().contains("result was not stored"));
}

#[test]
fn a_result_has_a_result_type_if_the_request_has_a_protocol_version() {
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    let add_version = |mut request: Value| {
        request["params"]["_meta"] =
            json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});
        request
    };
    let mut result = build_refund_result("re_1");
    result["resultType"] = json!("complete");
    connection.assert_round_trip(&add_version(build_refund(1)), result);
    for (request, expected_type) in [
        (add_version(build_refund(2)), json!("complete")),
        (
            add_version(build_call(3, "refund", json!({}))),
            json!("complete"),
        ),
        (build_refund(4), Value::Null),
    ] {
        assert_eq!(
            connection.assert_intercepted(request)["result"]["resultType"],
            expected_type
        );
    }
}

#[test]
fn one_tool_never_gets_the_receipt_of_another() {
    let scratch = set_up_shop();
    let (id, ignore) = ("{charge}:refund", ["reason"]);
    let rules = json!({"tools": {
        "mcp__Shop__refund": {"id": id, "ignore": ignore, "succeeded": {"id": "*"}},
        "mcp__shop__charge": {"id": id, "ignore": ignore, "succeeded": {"id": "*"}},
        "mcp__shop__refund_v2": {"id": id, "ignore": ignore, "succeeded": {"id": "*"}, "action": "shop.refund"},
    }});
    scratch.write("rules", rules.to_string());
    let mut connection = Connection::open(&scratch);
    connection.assert_round_trip(&build_refund(1), build_refund_result("re_1"));
    let arguments = json!({"charge": "ch_1", "amount": 100, "wait_for_previous": true});
    connection.assert_refused(&build_call(2, "charge", arguments.clone()), "other-action");
    connection.assert_replayed(&build_call(3, "refund_v2", arguments), "re_1");
}

#[test]
fn a_proxy_error_blocks_only_guarded_tools() {
    let scratch = set_up_shop();
    let mut connection = Connection::open_with_arguments(&scratch, &["missing.jsonl"]);
    connection.assert_refused(&build_refund(1), "missing.jsonl");
    connection.assert_refused(
        &build_call(2, "refund", Value::Null),
        "\"charge\" is missing",
    );
    connection.assert_refused(&build_call(3, "refund", json!("ch_1")), "not an object");
    connection.assert_refused(
        &build_request(4, "tools/call", json!({"name": ["refund"]})),
        "tool-name-missing",
    );
    connection.assert_round_trip(&build_call(5, "list", json!({})), build_text_result("none"));
    assert!(!scratch.path("missing.jsonl").exists());

    scratch.run_line("init missing.jsonl").assert_exit_code(0);
    connection.assert_round_trip(&build_refund(1), build_refund_result("re_1"));
    std::fs::remove_file(scratch.path("missing.jsonl")).unwrap();
    connection.assert_refused(&build_refund(6), "missing.jsonl");
}

#[test]
fn no_message_shows_a_password() {
    let scratch = set_up_shop();
    // The host is the scratch directory, which contains no server socket.
    let directory = scratch.path("").display().to_string().replace('/', "%2F");
    let url = format!("postgres://ann:hunter2@{directory}/shop?password=hunter2");
    let mut connection =
        Connection::open_with_arguments(&scratch, &["--lock-timeout", "0.05", &url]);
    let response = connection.assert_intercepted(build_refund(1));
    assert_advice(&response["result"], "postgres://");
    let mut output = format!("{response}{}", scratch.read("stderr"));
    for [rules, journal, server] in [[&*url, "j.jsonl", "true"], ["rules", "j.jsonl", &url]] {
        let arguments = ["--mcp", "shop", "--rules", rules, journal, server];
        let result = run_gate(&scratch, &arguments).assert_error_code("io");
        output += &result.assert_stderr_contains("postgres://").stderr;
    }
    assert!(!output.contains("hunter2"), "{output}");
}

#[test]
fn an_id_stored_by_version_0_2_0_is_checked_before_the_input_schema() {
    let scratch = set_up_shop();
    let rules = json!({"tools": {"mcp__shop__create.refund": {"id": "mail:{to:hash}", "succeeded": {"id": "*"}}}});
    scratch.write("rules", rules.to_string());
    scratch.write("j.jsonl", include_str!("../hook/journal-0.2.0.jsonl"));
    let mut connection = Connection::open(&scratch);
    let schema = json!({"properties": {"to": {"type": "string"}}});
    connection.list_tools(json!([{"name": "create.refund", "inputSchema": schema}]));
    let build_mail_call = |to: Value| build_call(1, "create.refund", json!({"to": to}));
    let result = &connection.assert_intercepted(build_mail_call(json!(["Bo", "Ann"])))["result"];
    assert!(
        result["isError"] != true && result.to_string().contains("m_1"),
        "{result}"
    );
    connection.assert_refused(&build_mail_call(json!(["Cy"])), "no-outcome");
}

#[test]
fn advice_has_no_hint_and_keeps_a_path_that_contains_a_semicolon() {
    let scratch = set_up_shop();
    let mut connection = Connection::open_with_arguments(&scratch, &["a; b.jsonl"]);
    let mut assert_hint_is_only_logged = |code: &str, hint: &str| {
        let result = &connection.assert_intercepted(build_refund(1))["result"];
        assert_advice(result, code);
        assert_advice(result, "a; b.jsonl:");
        assert!(!result.to_string().contains(hint), "{result}");
        assert!(scratch.read("stderr").contains(hint));
    };
    assert_hint_is_only_logged("journal-missing", "init");

    Connection::open(&scratch).assert_round_trip(&build_refund(1), build_refund_result("re_1"));
    scratch.write(
        "a; b.jsonl",
        scratch.read("j.jsonl").replace("succeeded", "not-applied"),
    );
    assert_hint_is_only_logged("checksum-mismatch", "record_crc32");
}
