//! `Serialize` implementations for validated JSON text.

use serde::ser::{Error, Serialize, Serializer};

use super::canonical::Canonical;
use super::value::{Json, JsonRef};
use crate::text::limits::MAX_DEPTH;

/// Fields keep their order. A number that fits neither an `i128` nor a double exactly is serialized
/// as a string, so that no digit is lost.
impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Allow two extra levels, because an answer contains a record, which contains a receipt.
        self.as_json_ref()
            .check_depth(MAX_DEPTH + 2)
            .map_err(Error::custom)?;
        self.as_json_ref().serialize(serializer)
    }
}

impl Serialize for JsonRef<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = self.as_str();
        let canonicalize = |text| {
            Canonical::from_json(JsonRef(text))
                .ok()
                .map(|canonical| canonical.to_vec())
        };
        match (text.bytes().next(), text.parse(), text.parse::<i128>()) {
            (Some(b'{'), ..) => serializer.collect_map(self.fields()),
            (Some(b'['), ..) => serializer.collect_seq(&Vec::from_iter(self.items())),
            (Some(b'"'), ..) => {
                serializer.serialize_str(&self.string_field("").map_err(Error::custom)?)
            }
            (Some(b'n'), ..) => serializer.serialize_unit(),
            (Some(b't' | b'f'), ..) => serializer.serialize_bool(text == "true"),
            (_, Ok(integer), _) => serializer.serialize_i64(integer),
            (_, _, Ok(integer)) => serializer.serialize_i128(integer),
            _ => match text.parse().ok().and_then(serde_json::Number::from_f64) {
                Some(double) if canonicalize(&double.to_string()) == canonicalize(text) => {
                    double.serialize(serializer)
                }
                _ => serializer.serialize_str(text),
            },
        }
    }
}
