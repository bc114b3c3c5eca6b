//! One normal form for the representations that an LLM may give to the same argument value.
//!
//! Stored operation ids contain the hash of the normal form, so the form must never change.

use crate::json::canonical::Canonical;
use crate::json::{Json, JsonRef, Object};

/// A value at this depth is only canonicalized. The limit bounds the stack, and how often each
/// byte is parsed.
const MAX_DEPTH: usize = 12;

/// Returns the normal form of `value`, or `None` if `value` has no canonical form.
///
/// - A string that contains JSON becomes that JSON value.
/// - Any other string is trimmed and case-folded.
/// - An array with one item becomes that item, and any other array is sorted.
pub fn normalize(value: JsonRef) -> Option<Json> {
    normalize_value(value, 0)
}

fn normalize_value(value: JsonRef, depth: usize) -> Option<Json> {
    if depth == MAX_DEPTH {
        canonicalize_value(value)
    } else if value.is_string() {
        Some(normalize_string(value.string()?.trim(), depth))
    } else if value.is_array() {
        normalize_array(value, depth)
    } else if value.is_object() {
        normalize_object(value, depth)
    } else {
        canonicalize_value(value)
    }
}

fn normalize_string(text: &str, depth: usize) -> Json {
    // Each character is folded alone, because `str::to_lowercase` maps a sigma by its position.
    let uppercase_chars = text.chars().flat_map(char::to_uppercase);
    let folded_text = String::from_iter(uppercase_chars.flat_map(char::to_lowercase));
    // `text` is parsed first, so that an object's keys keep their case. `folded` covers "TRUE".
    let embedded_json = JsonRef::parse(text)
        .or_else(|_| JsonRef::parse(&folded_text))
        .ok();
    let normalized_json = embedded_json.and_then(|json| normalize_value(json, depth + 1));
    normalized_json.unwrap_or_else(|| Json::from_value(folded_text))
}

fn normalize_array(array: JsonRef, depth: usize) -> Option<Json> {
    let items = array.items().map(|item| normalize_value(item, depth + 1));
    let mut items: Vec<Json> = items.collect::<Option<_>>()?;
    if items.len() == 1 {
        return items.pop();
    }
    items.sort_unstable_by(|left, right| left.as_str().cmp(right.as_str()));
    Some(Json::from_items(items))
}

fn normalize_object(object: JsonRef, depth: usize) -> Option<Json> {
    let mut normalized_object = Object::default();
    for (key, value) in object.fields() {
        let value = normalize_value(value, depth + 1)?;
        normalized_object = normalized_object.with_json(&key, Some(value.as_json_ref()));
    }
    canonicalize_value(normalized_object.finish().as_json_ref())
}

fn canonicalize_value(value: JsonRef) -> Option<Json> {
    let text = String::from_utf8(Canonical::from_json(value).ok()?.to_vec()).ok()?;
    JsonRef::parse(&text).ok().map(JsonRef::to_json)
}
