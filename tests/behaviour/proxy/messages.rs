//! Which messages are relayed unchanged, and which never reach the server.

use super::*;

#[test]
fn a_connection_without_guarded_calls_is_relayed_byte_for_byte() {
    let scratch = set_up_shop();
    let nested_arrays = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    let lines = [
        "{ \"id\" : 1 , \"method\":\"initialize\",\t\"params\":{\"n\":1.50,\"big\":1e999}}\r\n",
        "\n",
        "{\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"list\",\"arguments\":{\"é\":\"\\ud83d\"}}}\n",
        "[{\"id\":2,\"method\":\"ping\"},{\"method\":\"notifications/progress\"}]\n",
        "{\"id\":\"s\",\"result\":{\"a\":{\"a\":1},\"b\":[{\"a\":1},{\"a\":2}]}}\n",
        "{\"method\":\"prompts/get\",\"id\":3,\"params\":{\"name\":\"refund\"}}\n",
        &format!("{{\"id\":4,\"method\":\"x\",\"params\":{nested_arrays}}}\n"),
        &format!("{{\"id\":5,\"result\":\"{}\"}}\n", "x".repeat(1 << 20)),
    ];
    let mut connection = Connection::open_with_arguments(&scratch, &["missing.jsonl"]);
    for line in lines {
        connection.client.write_bytes(line);
        assert_eq!(connection.server.receive_line(), line.as_bytes());
        connection.server.write_bytes(line);
        assert_eq!(connection.client.receive_line(), line.as_bytes());
    }
    for non_json_line in [&b"Listening on stdio\n"[..], b"\xff\n"] {
        connection.server.write_bytes(non_json_line);
        assert_eq!(connection.client.receive_line(), non_json_line);
    }
    connection.client.write_bytes("{}");
    connection.client.close();
    assert_eq!(connection.server.receive_line(), b"{}");
    connection.server.assert_end_of_file();
    connection.server.close();
    connection.client.assert_end_of_file();
    assert_eq!(
        (connection.wait_for_exit(), scratch.read("stderr")),
        (Some(0), "".into())
    );
}

#[test]
fn a_server_request_is_relayed_while_a_call_with_the_same_id_runs() {
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    connection.assert_reaches_server(&build_refund(1));
    connection.assert_reaches_client(
        &json!({"method": "notifications/progress", "params": {"progress": 1}}),
    );
    connection.assert_reaches_client(&build_request(1, "elicitation/create", json!({})));
    connection.assert_reaches_server(&build_response(&json!(1), json!({"action": "accept"})));
    connection.assert_reaches_client(&build_cancellation(1));
    assert_eq!(read_statuses(&scratch), "started");
    connection.assert_reaches_client(&json!([build_response(
        &json!(1.0),
        build_refund_result("re_1")
    )]));
    assert_eq!(read_statuses(&scratch), "started succeeded");
}

#[test]
fn a_message_that_may_hide_a_guarded_call_is_not_forwarded() {
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    let call = build_refund(1).to_string();
    for (line, id, expected_text) in [
        (call.replace("100", "NaN"), json!(1), "the message:1:"),
        (format!("{call}{call}"), json!(1), "the message:1:"),
        (
            call.replace(
                r#""name":"refund""#,
                r#""name":"refund","n\u0061me":"list""#,
            ),
            json!(1),
            "duplicate-key",
        ),
        (
            call.replace(r#""amount":100"#, r#""amount":100,"amount":200"#),
            json!(1),
            "duplicate-key",
        ),
        (
            format!("{{\"id\":2,\"method\":\"x\",\"params\":\r{call}\r}}"),
            json!(2),
            "message-line-break",
        ),
        (format!("[[{call}]]"), Value::Null, "message-not-object"),
        (
            r#"{"id":1,"result":NaN}"#.into(),
            Value::Null,
            "the message:1:",
        ),
        (
            call.replace("100", &format!("\"{}\"", "x".repeat(65 << 20))),
            json!(1),
            "too-large",
        ),
    ] {
        let response = connection.assert_intercepted(line);
        let message = response["error"]["message"].as_str().unwrap();
        assert!(
            response["id"] == id && message.contains(expected_text),
            "{response}"
        );
    }

    let responses = connection.assert_intercepted(json!([
        build_request(7, "ping", json!({})),
        build_cancellation(3),
        build_refund(8)
    ]));
    let ids = responses
        .as_array()
        .unwrap()
        .iter()
        .map(|response| &response["id"]);
    assert_eq!(Vec::from_iter(ids), [7, 8]);
    connection
        .client
        .send_message(call.replace(r#""id":1,"#, ""));
    connection.assert_nothing_forwarded();
    assert_eq!(read_statuses(&scratch), "");

    connection
        .client
        .send_message(call.replace("tools/call", r"tools\/c\u0061ll"));
    connection.server.receive_line();
    assert_eq!(read_statuses(&scratch), "started");
}

#[test]
fn a_request_id_cannot_be_shared_with_a_pending_guarded_call() {
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    connection.assert_reaches_server(&build_call(1, "list", json!({})));
    assert_eq!(
        connection.assert_intercepted(build_refund(1))["error"]["code"],
        -32600
    );
    connection.assert_reaches_client(&build_response(&json!(1), build_refund_result("re_0")));

    connection.assert_reaches_server(&build_refund(1));
    assert_eq!(
        connection.assert_intercepted(build_call(1, "list", json!({})))["error"]["code"],
        -32600
    );
    assert_eq!(read_statuses(&scratch), "started");
}

#[test]
fn an_unreadable_response_is_relayed_and_leaves_the_call_in_doubt() {
    let content = &build_refund_result("re_1")["content"];
    for fields in [
        format!(r#""result":{{"isError":true}},"result":{{"content":{content}}}"#),
        format!(r#""result":{{"content":{content},"fee":NaN}}"#),
        format!(
            r#""result":{{"content":{content},"x":"{}"}}"#,
            "x".repeat(65 << 20)
        ),
        r#""result":null"#.into(),
    ] {
        let scratch = set_up_shop();
        let mut connection =
            Connection::open_with_arguments(&scratch, &["--wait", "600", "j.jsonl"]);
        connection.assert_reaches_server(&build_refund(1));
        let line = format!("{{\"id\":1,{fields}}}\n");
        connection.server.write_bytes(&line);
        assert!(connection.client.receive_line() == line.as_bytes());
        connection.assert_refused(&build_refund(2), "outcome-unknown");
    }
}
