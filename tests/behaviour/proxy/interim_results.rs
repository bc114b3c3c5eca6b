//! Interim results: tasks, and requests for input.

use super::*;

fn build_continuation(id: u32, state: &str) -> Value {
    with_param(build_refund(id), "requestState", json!(state))
}

/// The result's content would be a success if the result were final.
fn build_input_required_result(state: Option<&str>) -> Value {
    let content = &build_refund_result("re_0")["content"];
    json!({"resultType": "input_required", "requestState": state, "content": content})
}

fn build_task_request(id: u32, method: &str, task_id: &Value) -> Value {
    build_request(id, method, json!({"taskId": task_id}))
}

#[test]
fn each_request_for_input_admits_one_continuation() {
    let scratch = set_up_shop();
    let mut connection = Connection::open_with_arguments(&scratch, &["--wait", "0", "j.jsonl"]);
    connection.assert_round_trip(&build_refund(1), build_input_required_result(Some("a")));
    connection.assert_refused(&build_refund(2), "no-outcome");
    connection.assert_refused(&build_continuation(3, "other"), "no-outcome");
    let mut conflicting_request = build_continuation(4, "a");
    conflicting_request["params"]["arguments"]["amount"] = json!(200);
    connection.assert_refused(&conflicting_request, "payload-conflict");

    connection.assert_round_trip(
        &build_continuation(5, "a"),
        build_input_required_result(Some("b")),
    );
    connection.assert_refused(&build_continuation(6, "a"), "no-outcome");
    connection.assert_reaches_server(&build_continuation(7, "b"));
    connection.assert_refused(&build_continuation(8, "b"), "no-outcome");
    connection.assert_reaches_client(&build_response(&json!(7), build_refund_result("re_1")));
    connection.assert_replayed(&build_continuation(9, "b"), "re_1");
    assert_eq!(read_statuses(&scratch), "started succeeded");
}

#[test]
fn without_a_state_only_a_request_with_responses_is_the_continuation() {
    let scratch = set_up_shop();
    let mut connection = Connection::open_with_arguments(&scratch, &["--wait", "0", "j.jsonl"]);
    connection.assert_round_trip(&build_refund(1), build_input_required_result(None));
    connection.assert_refused(&build_refund(2), "no-outcome");
    connection.assert_round_trip(
        &with_param(build_refund(3), "inputResponses", json!({})),
        build_refund_result("re_1"),
    );
    assert_eq!(read_statuses(&scratch), "started succeeded");
}

#[test]
fn a_continuation_cannot_reuse_a_claim_that_an_operator_has_resolved() {
    let scratch = set_up_shop();
    let mut connection = Connection::open_with_arguments(&scratch, &["--wait", "0", "j.jsonl"]);
    connection.assert_round_trip(&build_refund(1), build_input_required_result(Some("a")));
    scratch.run_line(RELEASE_COMMAND).assert_exit_code(2);
    let record_unknown_command = "record --id ch_1:refund j.jsonl unknown --attempt 1";
    scratch.run_line(record_unknown_command).assert_exit_code(0);
    scratch.run_line(RELEASE_COMMAND).assert_exit_code(0);
    connection.assert_reaches_server(&build_refund(2));
    connection.assert_refused(&build_continuation(3, "a"), "no-outcome");
}

#[test]
fn a_task_is_classified_by_its_final_result() {
    let task_id = json!("t1");
    let task_result = json!({"resultType": "task", "taskId": task_id, "status": "working"});
    for (state, expected_status) in [
        (
            json!({"status": "completed", "result": build_refund_result("re_1")}),
            "succeeded",
        ),
        (
            json!({"status": "completed", "result": build_text_result("Failed")}),
            "unknown",
        ),
        (json!({"status": "failed", "error": {"code": 1}}), "unknown"),
        (json!({"status": "cancelled"}), "unknown"),
    ] {
        for is_polled in [true, false] {
            let (scratch, mut state) = (set_up_shop(), state.clone());
            let mut connection = Connection::open(&scratch);
            connection.assert_round_trip(&build_refund(1), task_result.clone());
            connection.assert_round_trip(
                &build_task_request(2, "tasks/get", &task_id),
                task_result.clone(),
            );
            state["taskId"] = json!("another");
            connection.assert_round_trip(
                &build_task_request(3, "tasks/get", &state["taskId"]),
                state.clone(),
            );
            assert_eq!(read_statuses(&scratch), "started");

            state["taskId"] = task_id.clone();
            if is_polled {
                connection.assert_round_trip(&build_task_request(4, "tasks/get", &task_id), state);
            } else {
                connection.assert_reaches_client(
                    &json!({"method": "notifications/tasks", "params": state}),
                );
            }
            assert_eq!(
                read_statuses(&scratch),
                format!("started {expected_status}")
            );
        }
    }
}

#[test]
fn a_task_that_outlives_the_connection_is_in_doubt_and_its_id_is_stored() {
    let scratch = set_up_shop();
    let task_result = json!({"resultType": "task", "taskId": "t1", "status": "working"});
    Connection::open(&scratch).assert_round_trip(&build_refund(1), task_result.clone());
    assert_eq!(read_statuses(&scratch), "started unknown");
    assert_eq!(read_history(&scratch)[1]["receipt"], task_result);
}

#[test]
fn a_retry_that_requests_a_task_gets_its_replay_through_a_local_task() {
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    let (task_id, state) = (json!("t1"), json!({"taskId": "t1", "status": "completed"}));
    connection.assert_round_trip(
        &with_param(build_refund(1), "task", json!({})),
        json!({"task": state}),
    );
    connection.assert_round_trip(&build_task_request(2, "tasks/get", &task_id), state);
    assert_eq!(read_statuses(&scratch), "started");
    let build_task_metadata =
        |task_id| json!({"io.modelcontextprotocol/related-task": {"taskId": task_id}});
    let mut result = build_refund_result("re_1");
    result["_meta"] = build_task_metadata(&task_id);
    connection.assert_round_trip(&build_task_request(3, "tasks/result", &task_id), result);

    let state = connection.assert_intercepted(with_param(build_refund(4), "task", json!({})))["result"]["task"].clone();
    let task_id = &state["taskId"];
    assert_eq!(
        connection.assert_intercepted(build_task_request(5, "tasks/get", task_id))["result"],
        state
    );
    assert_eq!(
        connection.assert_intercepted(build_task_request(6, "tasks/cancel", task_id))["error"]["code"],
        -32602
    );
    let result =
        &connection.assert_intercepted(build_task_request(7, "tasks/result", task_id))["result"];
    assert_replay(result, "re_1");
    assert_eq!(result["_meta"], build_task_metadata(task_id));
}

#[test]
fn a_call_is_not_a_success_if_the_user_declined_its_request_for_input() {
    for (action, expected_status) in [
        ("accept", "succeeded"),
        ("decline", "unknown"),
        ("cancel", "unknown"),
    ] {
        let (user_response, task_id) = (json!({"action": action}), json!("t1"));
        let responses = json!({"consent": user_response});
        for delivery in ["request", "continuation", "task"] {
            let scratch = set_up_shop_with_rule(json!({"succeeded": true}));
            let mut connection = Connection::open(&scratch);
            match delivery {
                "request" => {
                    connection.assert_reaches_server(&build_refund(1));
                    connection.assert_reaches_client(&build_request(
                        7,
                        "elicitation/create",
                        json!({}),
                    ));
                    connection
                        .assert_reaches_server(&build_response(&json!(7), user_response.clone()));
                    connection.assert_reaches_client(&build_response(
                        &json!(1),
                        build_refund_result("re_1"),
                    ));
                }
                "continuation" => {
                    connection
                        .assert_round_trip(&build_refund(1), build_input_required_result(None));
                    let continuation =
                        with_param(build_refund(2), "inputResponses", responses.clone());
                    connection.assert_round_trip(&continuation, build_refund_result("re_1"));
                }
                _ => {
                    connection.assert_round_trip(
                        &build_refund(1),
                        json!({"resultType": "task", "taskId": task_id}),
                    );
                    let update_request = build_task_request(2, "tasks/update", &task_id);
                    connection.assert_round_trip(
                        &with_param(update_request, "inputResponses", responses.clone()),
                        json!({}),
                    );
                    let state = json!({"taskId": task_id, "status": "completed", "result": build_refund_result("re_1")});
                    connection
                        .assert_round_trip(&build_task_request(3, "tasks/get", &task_id), state);
                }
            }
            assert_eq!(
                read_statuses(&scratch),
                format!("started {expected_status}"),
                "{delivery}"
            );

            connection.assert_round_trip(
                &build_call(4, "refund", json!({"charge": "ch_2"})),
                build_refund_result("re_2"),
            );
            connection.assert_replayed(&build_call(5, "refund", json!({"charge": "ch_2"})), "re_2");
        }
    }
}

#[test]
fn only_the_latest_local_tasks_are_retained() {
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    let invalid_request = with_param(build_call(1, "refund", json!({})), "task", json!({}));
    let mut create_task =
        || connection.assert_intercepted(&invalid_request)["result"]["task"]["taskId"].clone();
    let task_ids = Vec::from_iter((0..300).map(|_| create_task()));
    connection.assert_intercepted(build_task_request(2, "tasks/result", &task_ids[299]));
    connection.assert_reaches_server(&build_task_request(3, "tasks/result", &task_ids[0]));
}
