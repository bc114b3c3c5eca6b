//! A reworded retry has another operation id, so a cooldown must block it.

use super::*;

fn set_up_chat() -> Scratch {
    let id = "post:{to:hash}:{text:hash}";
    set_up_shop_with_rule(
        json!({"id": id, "succeeded": {"id": "*"}, "not_applied": ["Not allowed"]}),
    )
}

fn build_post_call(id: u32, recipient: &str, text: &str) -> Value {
    build_call(id, "refund", json!({"to": recipient, "text": text}))
}

#[test]
fn a_cancellation_starts_a_cooldown_immediately_and_a_late_success_does_not_end_it() {
    let scratch = set_up_chat();
    let mut connection = Connection::open(&scratch);
    connection.assert_reaches_server(&build_post_call(1, "ann", "Hello"));
    connection.client.send_message(format_args!(
        "{}\n{}",
        build_cancellation(1),
        build_post_call(2, "ann", "Hi")
    ));
    assert_advice(&connection.client.receive_message()["result"], "reworded");
    assert_eq!(connection.server.receive_message(), build_cancellation(1));

    connection.assert_round_trip(&build_post_call(3, "bo", "Hi"), build_refund_result("m_2"));
    connection.assert_reaches_client(&build_response(&json!(1), build_refund_result("m_1")));
    connection.assert_refused(&build_post_call(4, "ann", "Hi"), "reworded");
    connection.assert_replayed(&build_post_call(5, "ann", "Hello"), "m_1");
}

#[test]
fn an_unknown_outcome_blocks_rewordings_until_it_is_released() {
    let scratch = set_up_chat();
    let mut connection = Connection::open(&scratch);
    connection.assert_round_trip(
        &build_post_call(1, "ann", "Hello"),
        build_text_result("Try later"),
    );
    connection.assert_refused(&build_post_call(2, "ann", "Hi"), "reworded");

    // Another proxy starts its own cooldown when a retry finds the operation in doubt.
    let mut other_connection = Connection::open(&scratch);
    other_connection.assert_refused(&build_post_call(1, "ann", "Hello"), "outcome-unknown");
    other_connection.assert_refused(&build_post_call(2, "ann", "Hi"), "reworded");

    let operation = scratch.run_line("list j.jsonl --json").parse_json();
    let id = operation["operation_id"].as_str().unwrap();
    let release_command = format!("resolve {id} j.jsonl not-applied --attempt 1 --note n");
    scratch.run_line(&release_command).assert_exit_code(0);
    other_connection
        .assert_round_trip(&build_post_call(3, "ann", "Hi"), build_refund_result("m_1"));
    connection.assert_round_trip(
        &build_post_call(3, "ann", "Hello"),
        build_refund_result("m_2"),
    );
    connection.assert_round_trip(
        &build_post_call(4, "ann", "Goodbye"),
        build_refund_result("m_3"),
    );
}

#[test]
fn a_success_or_a_release_blocks_no_rewording() {
    let scratch = set_up_chat();
    let mut connection = Connection::open(&scratch);
    connection.assert_round_trip(
        &build_post_call(1, "ann", "One"),
        build_refund_result("m_1"),
    );
    connection.assert_round_trip(
        &build_post_call(2, "ann", "Two"),
        build_text_result("Not allowed"),
    );
    connection.assert_round_trip(
        &build_post_call(3, "ann", "Three"),
        build_refund_result("m_2"),
    );
}

#[test]
fn a_cancellation_that_races_with_the_response_starts_a_cooldown() {
    let scratch = set_up_chat();
    let mut connection = Connection::open(&scratch);
    connection.assert_round_trip(
        &build_post_call(1, "ann", "Hello"),
        build_refund_result("m_1"),
    );
    connection.assert_reaches_server(&build_cancellation(1));
    connection.assert_refused(&build_post_call(2, "ann", "Hi"), "reworded");

    // While the journal is locked, the proxy cannot store the outcome and withholds the response.
    connection.assert_reaches_server(&build_post_call(3, "bo", "Hello"));
    let journal_lock = lock_journal(&scratch);
    connection
        .server
        .send_message(build_response(&json!(3), build_refund_result("m_2")));
    connection.assert_reaches_client(&json!({"method": "notifications/next"}));
    connection.assert_reaches_server(&build_cancellation(3));
    journal_lock.unlock().unwrap();
    assert_eq!(connection.client.receive_message()["id"], 3);
    connection.assert_refused(&build_post_call(4, "bo", "Hi"), "reworded");
}

#[test]
fn an_earlier_success_is_replayed_during_a_cooldown() {
    let scratch = set_up_chat();
    let mut connection = Connection::open(&scratch);
    connection.assert_round_trip(
        &build_post_call(1, "ann", "One"),
        build_refund_result("m_1"),
    );
    connection.assert_round_trip(
        &build_post_call(2, "ann", "Two"),
        build_text_result("Try later"),
    );
    connection.assert_replayed(&build_post_call(3, "ann", "One"), "m_1");
}

#[test]
fn a_cooldown_blocks_the_repeat_of_an_expired_success() {
    let scratch = set_up_shop_with_rule(json!({"id": "post:{text:hash}", "repeat_after": "1s"}));
    let mut connection = Connection::open(&scratch);
    connection.assert_round_trip(
        &build_post_call(1, "ann", "One"),
        build_refund_result("m_1"),
    );
    connection.assert_round_trip(
        &build_post_call(2, "ann", "Two"),
        build_text_result("Try later"),
    );
    thread::sleep(Duration::from_millis(2100));
    connection.assert_refused(&build_post_call(3, "ann", "One"), "reworded");
}
