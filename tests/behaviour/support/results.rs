//! Tool results that the proxy and the hook must classify alike.

use serde_json::{Value, json};

/// Each row has a rule's `succeeded`, the text of a result, and the expected status.
#[rustfmt::skip]
pub fn list_tool_results() -> Vec<(Value, &'static str, &'static str)> {
    let update_pattern = json!({"issue": {"id": "*"}, "operations_failed": null});
    let cancelled_result = r#"{"status":"completed","conclusion":"cancelled"}"#;
    vec![
        (update_pattern.clone(), r#"{"message": "Issue update failed", "issue": {"id": "7"}, "operations_failed": ["comment"]}"#, "unknown"),
        (update_pattern, r#"{"message": "Issue updated", "issue": {"id": "7"}, "operations_failed": []}"#, "succeeded"),
        (json!({"refunded": true}), r#"{"order_id": 77, "refunded": false}"#, "unknown"),
        (json!({"refunded": true}), r#"{"order_id": 77, "refunded": true}"#, "succeeded"),
        (json!(true), cancelled_result, "unknown"),
        (json!({"status": "completed"}), cancelled_result, "unknown"),
        (json!({"conclusion": "cancelled"}), cancelled_result, "succeeded"),
        (json!(true), r#"{"status":"completed","conclusion":"success"}"#, "succeeded"),
        (json!("INSERT 0 1"), "INSERT 0 12", "unknown"),
        (json!("INSERT 0 1"), "INSERT 0 1", "succeeded"),
    ]
}

/// Each row has the argument `reason` of a call whose result contains the rule's success text,
/// "Refund \"made\"", and the expected status.
pub fn list_quoted_arguments() -> Vec<(Value, &'static str)> {
    vec![
        (json!("Refund \"made\" twice"), "unknown"),
        (json!([{"text": "REFUND \"MADE\""}]), "unknown"),
        (json!("Refund"), "succeeded"),
    ]
}
