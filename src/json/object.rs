//! Builds a compact JSON object with its fields in insertion order.

use serde_json::Value;

use super::value::{Json, JsonRef, needs_no_escapes};

#[derive(Default)]
pub struct Object(String);

impl Object {
    /// Appends the field `key`, with numbers preserved exactly. Does nothing if `value` is `None`.
    pub fn with_json(self, key: &str, value: Option<JsonRef>) -> Self {
        match value {
            Some(value) => self.append_field(key, value.compact().as_str()),
            None => self,
        }
    }

    /// Appends the field `key`. Does nothing if `value` converts to null, as `None` does.
    pub fn with_value(self, key: &str, value: impl Into<Value>) -> Self {
        match value.into() {
            Value::Null => self,
            value => self.append_field(key, Json::from_value(value).as_str()),
        }
    }

    pub fn finish(mut self) -> Json {
        self.0.push_str(if self.0.is_empty() { "{}" } else { "}" });
        Json(self.0)
    }

    fn append_field(mut self, key: &str, value: &str) -> Self {
        let separator = if self.0.is_empty() {
            // Reserve capacity for a typical record, which would otherwise need five allocations.
            self.0.reserve(256);
            "{"
        } else {
            ","
        };
        if needs_no_escapes(key) {
            self.0.extend([separator, "\"", key, "\":", value]);
        } else {
            self.0
                .extend([separator, Json::from_value(key).as_str(), ":", value]);
        }
        self
    }
}
