//! Detects the fields of a stored record or an export that indicate a failure or incomplete data.
//!
//! Field names are compared ignoring case, `_` and `-`, because exports use different naming
//! styles.

use super::status::{self, Status};
use crate::json::{Json, JsonRef};

#[rustfmt::skip]
const NON_SUCCESS_STATUSES: [&str; 11] = [
    "failed", "failure", "error", "timeout", "cancelled", "canceled", "skipped", "pending", "unknown",
    "started", "not-applied",
];

/// A field name in lowercase, without `_` or `-`. The buffer is inline to avoid an allocation,
/// because a scan normalizes the field names of every record.
#[derive(Default)]
struct FieldName {
    bytes: [u8; 16],
    length: usize,
}

impl FieldName {
    /// Returns an empty name if `key` overflows the buffer, because no known field is that long.
    #[inline]
    fn normalize(key: &str) -> Self {
        let mut name = Self::default();
        for byte in key.bytes().filter(|byte| !matches!(byte, b'_' | b'-')) {
            let Some(slot) = name.bytes.get_mut(name.length) else {
                return Self::default();
            };
            *slot = byte.to_ascii_lowercase();
            name.length += 1;
        }
        name
    }

    fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

/// Whether the field reports an error, or an action that has not succeeded.
#[inline]
pub fn is_failure(key: &str, value: JsonRef) -> bool {
    match FieldName::normalize(key).as_bytes() {
        b"status" | b"state" | b"outcome" | b"conclusion" | b"result" => {
            value.string().is_some_and(|word| is_failure_word(&word))
        }
        b"error" | b"errors" => value.has_content(),
        b"iserror" => trim_quotes(value).eq_ignore_ascii_case("true"),
        b"ok" | b"success" | b"succeeded" | b"successful" | b"issuccess" => {
            trim_quotes(value).eq_ignore_ascii_case("false")
        }
        b"statuscode" => parse_number(value).is_some_and(|code| code >= 400.0),
        _ => false,
    }
}

/// Whether `word`, the value of a status field, means that the action has not succeeded.
pub fn is_failure_word(word: &str) -> bool {
    status::is_one_of(word, &NON_SUCCESS_STATUSES)
}

/// Whether `key` normalizes to `status`, `state` or `outcome`, and `value` is not a success status.
pub fn is_unsuccessful_status(key: &str, value: JsonRef) -> bool {
    let name = FieldName::normalize(key);
    matches!(name.as_bytes(), b"status" | b"state" | b"outcome")
        && Status::from_json(value) != Status::Succeeded
}

/// Whether the field is a pagination flag or cursor that indicates more records.
pub fn is_next_page(key: &str, value: JsonRef) -> bool {
    let name = FieldName::normalize(key);
    matches!(
        name.as_bytes(),
        b"hasmore" | b"next" | b"nextcursor" | b"nextpagetoken"
    ) && value.has_content()
}

/// Whether `receipt` makes a record without a status field a success. The caller checks for failure
/// indicators separately.
pub fn receipt_means_success(receipt: JsonRef) -> bool {
    let fields = receipt.fields();
    let mut statuses = fields
        .iter()
        .filter(|(key, _)| key.eq_ignore_ascii_case("status"));
    (!fields.is_empty() || (receipt.is_string() && receipt.has_content()))
        && statuses.all(|&(_, value)| Status::from_json(value) == Status::Succeeded)
}

/// Whether any top-level field of `object` satisfies `predicate`.
pub fn has_matching_field(object: JsonRef, predicate: fn(&str, JsonRef) -> bool) -> bool {
    object
        .fields()
        .iter()
        .any(|(key, value)| predicate(key, *value))
}

impl Json {
    /// Whether the value is an object with a top-level failure indicator, such as `"ok": false` or
    /// `"status": "pending"`. To classify the result of an action, use [`judge`](crate::judge).
    pub fn shows_failure(&self) -> bool {
        has_matching_field(self.as_json_ref(), is_failure)
    }
}

/// Returns the text of `value` without quotes, because exports often quote booleans and numbers.
fn trim_quotes(value: JsonRef<'_>) -> &str {
    value.as_str().trim_matches('"')
}

fn parse_number(value: JsonRef) -> Option<f64> {
    trim_quotes(value).parse().ok()
}
