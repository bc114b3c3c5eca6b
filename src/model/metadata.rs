//! Strips MCP's `_meta` fields, which are private to a client and its server and may contain
//! credentials.

use crate::json::{Json, JsonRef, Object};
use crate::text::limits;

const METADATA_KEY: &str = "_meta";
/// The field with a tool's structured output. A replay must return this field unchanged, or the
/// output may violate the tool's schema.
const STRUCTURED_CONTENT_KEY: &str = "structuredContent";

/// Returns `result` without its `_meta` fields, or `None` if it is nested too deeply to be a receipt.
pub fn strip_metadata(result: JsonRef) -> Option<Json> {
    // The depth check also bounds the recursion of `strip_recursively`.
    result.check_depth(limits::MAX_DEPTH).ok()?;
    Some(strip_recursively(result))
}

fn strip_recursively(value: JsonRef) -> Json {
    if !value.contains_key(METADATA_KEY) {
        return value.to_json();
    }
    if value.is_array() {
        return Json::from_items(value.items().map(strip_recursively));
    }
    let fields = value.fields().into_iter();
    let stripped_object = fields.fold(Object::default(), |object, (key, field)| match &*key {
        METADATA_KEY => object,
        STRUCTURED_CONTENT_KEY => object.with_json(&key, Some(field)),
        _ => object.with_json(&key, Some(strip_recursively(field).as_json_ref())),
    });
    stripped_object.finish()
}
