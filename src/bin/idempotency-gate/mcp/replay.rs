//! Builds the MCP result for a call that is not forwarded, because its operation has succeeded.

use idempotency_check::{Answer, Decision, Json};
use serde_json::json;

use super::message::get_string;
use super::tool_list::Tool;

const BLOCK_TYPES: [&str; 5] = ["text", "image", "audio", "resource", "resource_link"];
/// The fields of a stored result that are not copied. `content` is rebuilt. `resultType` and
/// `_meta` depend on the request. `isError` is present only if an operator resolved a failed call
/// as a success.
const OMITTED_FIELDS: [&str; 4] = ["content", "resultType", "_meta", "isError"];

/// Returns the stored success, with a final text block that says that the call did not run again.
/// Returns `None` if the operation has not succeeded, or if a client would reject the result
/// because of the output schema of `tool`.
pub fn build_replay(answer: &Answer, tool: Option<&Tool>) -> Option<String> {
    if answer.decision != Decision::ReuseReceipt {
        return None;
    }
    let stored_receipt = answer.receipt.as_ref()?;
    // The output of a lookup command is stored as a string, even if that output is JSON.
    let embedded_json = stored_receipt
        .string()
        .and_then(|text| Json::parse("the receipt", text.as_bytes()).ok());
    let receipt = embedded_json.as_ref().unwrap_or(stored_receipt);

    let output_schema = tool.and_then(|tool| tool.output_schema.as_ref());
    if let Some(content) = receipt.field("content").filter(is_block_array) {
        let is_valid = output_schema.is_none() || receipt.field("structuredContent").is_some();
        return is_valid.then(|| replay_mcp_result(answer, receipt, &content));
    }
    if output_schema.is_some_and(|schema| schema.find_violations(receipt).is_some()) {
        return None;
    }
    // Some clients show an LLM only `structuredContent`, which would hide the advice. So that
    // field is sent only if the tool may have an output schema.
    let may_have_output_schema = output_schema.is_some() || tool.is_none();
    let content = json!([{"type": "text", "text": answer.advice()}]);
    Some(if may_have_output_schema && receipt.is_object() {
        let receipt = receipt.compact();
        format!(r#"{{"content":{content},"structuredContent":{receipt}}}"#)
    } else {
        format!(r#"{{"content":{content}}}"#)
    })
}

/// The replay is assembled as text, because `serde_json::Value` would round large numbers.
fn replay_mcp_result(answer: &Answer, result: &Json, content: &Json) -> String {
    let notice = format!("{} This is its stored result.", answer.describe_replay());
    let mut blocks = Vec::from_iter(content.items().map(|block| block.compact().to_string()));
    blocks.push(json!({"type": "text", "text": notice}).to_string());

    let copied_fields: String = result
        .fields()
        .filter(|(key, _)| !OMITTED_FIELDS.contains(&&**key))
        .map(|(key, value)| format!(",{}:{}", json!(key), value.compact()))
        .collect();
    format!(r#"{{"content":[{}]{copied_fields}}}"#, blocks.join(","))
}

fn is_block_array(value: &Json) -> bool {
    let is_block = |item: Json| {
        get_string(&item, "type").is_some_and(|block_type| BLOCK_TYPES.contains(&&*block_type))
    };
    value.is_array() && value.items().all(is_block)
}
