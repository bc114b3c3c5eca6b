//! A result's `_meta` reaches the client once, and is neither stored nor quoted to a model.

use super::*;

#[test]
fn metadata_is_not_stored_with_a_success_or_an_unknown_outcome() {
    for (text, expected) in [(r#"{"id":"re_1"}"#, "succeeded"), ("Try later", "unknown")] {
        let scratch = set_up_shop();
        let mut result = build_text_result(text);
        result["_meta"] = json!({"token": "hunter2"});
        result["content"][0]["_meta"] = json!({"token": "hunter2"});
        let mut connection = Connection::open(&scratch);
        connection.assert_round_trip(&build_refund(1), result);

        let record = &read_history(&scratch)[1];
        assert_eq!(
            (&record["status"], &record["receipt"]),
            (&json!(expected), &build_text_result(text))
        );
        let retry = connection.assert_intercepted(build_refund(2));
        assert!(!format!("{retry}{}", scratch.read("j.jsonl")).contains("hunter2"));
    }
}

#[test]
fn a_meta_field_inside_structured_content_is_stored_and_replayed() {
    let scratch = set_up_shop();
    let result = json!({"content": [], "structuredContent": {"id": "re_1", "_meta": {"page": 1}}});
    let mut connection = Connection::open(&scratch);
    connection.assert_round_trip(&build_refund(1), result.clone());
    let replay = connection.assert_intercepted(build_refund(2));
    assert_eq!(
        replay["result"]["structuredContent"],
        result["structuredContent"]
    );
}
