//! The keys of one rule in the rules file.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Error, Json};

/// A rule after deserialization, before its values are validated.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RawRule {
    pub id: String,
    #[serde(default)]
    pub ignore: Vec<String>,
    pub action: Option<String>,
    // Patterns are read from the rule's JSON text, because serde would round their numbers.
    #[serde(rename = "succeeded")]
    _succeeded: Option<IgnoredAny>,
    #[serde(rename = "not_applied", default)]
    _not_applied: Vec<IgnoredAny>,
    #[serde(rename = "dry_run")]
    _dry_run: Option<IgnoredAny>,
    #[serde(default)]
    pub keep_payload: bool,
    pub repeat_after: Option<String>,
}

/// Returns the value of `key` in `rule`, unless the key is missing or `null`.
pub fn get_optional_key(rule: &Json, key: &str) -> Option<Json> {
    rule.field(key).filter(|value| !value.is_null())
}

/// For `map_err`: prefixes an error's message with the rule's `key` that caused the error.
pub fn add_key_context(key: &str) -> impl Fn(Error) -> Error {
    move |error| error.with_context(format_args!("{key:?}"))
}
