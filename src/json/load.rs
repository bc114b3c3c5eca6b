//! The public constructors that parse untrusted bytes into [`Json`].

use super::parser::Parser;
use super::value::{Json, JsonRef};
use crate::error::Result;
use crate::error::parse_named;
use crate::text::{BYTE_ORDER_MARK, limits};

impl Json {
    /// Validates that `text` is one JSON value of at most 256 MiB. `name` identifies the input in
    /// error messages.
    pub fn parse(name: &str, text: &[u8]) -> Result<Self> {
        parse_named(name, text, limits::ANY_JSON, |text| {
            JsonRef::parse(text).map(JsonRef::to_json)
        })
    }

    /// Returns the first field named `key` in the object `text`. The text after that field may be
    /// truncated or malformed.
    pub fn salvage(text: &[u8], key: &str) -> Option<Self> {
        let valid_prefix =
            str::from_utf8(text).or_else(|error| str::from_utf8(&text[..error.valid_up_to()]));
        let mut parser = Parser::new(valid_prefix.ok()?.trim_start_matches(BYTE_ORDER_MARK));
        let mut has_next = parser.enter_container(b'{', b'}').ok()?;
        while has_next {
            let (name, value) = (parser.parse_key().ok()?, parser.parse_value().ok()?);
            if name == key {
                return Some(value.to_json());
            }
            has_next = parser.has_next_item(b'}').ok()?;
        }
        None
    }
}
