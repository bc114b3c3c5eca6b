//! The public accessors of [`Json`].

use std::collections::HashSet;

use super::tokens::Token;
use super::value::{Json, JsonRef};

impl Json {
    /// Whether the value is `null`.
    pub fn is_null(&self) -> bool {
        self.as_json_ref().is_null()
    }

    /// Whether the value is an object.
    pub fn is_object(&self) -> bool {
        self.as_json_ref().is_object()
    }

    /// Whether the value is an array.
    pub fn is_array(&self) -> bool {
        self.as_json_ref().is_array()
    }

    /// Whether the value is a string.
    pub fn is_string(&self) -> bool {
        self.as_json_ref().is_string()
    }

    /// Whether the value is `true`.
    pub fn is_true(&self) -> bool {
        self.as_json_ref().is_true()
    }

    /// Whether the value is `false`.
    pub fn is_false(&self) -> bool {
        self.as_json_ref().is_false()
    }

    /// Returns the decoded string, or `None` if the value is not a string or contains a lone
    /// surrogate.
    pub fn string(&self) -> Option<String> {
        self.as_json_ref().string().map(Into::into)
    }

    /// Iterates over the items of an array. The iterator is empty for any other type.
    pub fn items(&self) -> impl Iterator<Item = Json> {
        self.as_json_ref().items().map(JsonRef::to_json)
    }

    /// Returns the first duplicate key in any object, at any depth. JSON parsers disagree on which
    /// value a duplicate key has.
    pub fn repeated_key(&self) -> Option<String> {
        let (mut open_containers, mut seen_keys) = (Vec::new(), HashSet::new());
        for (token_index, (token, text)) in self.as_json_ref().tokens().enumerate() {
            match token {
                Token::Open => open_containers.push(token_index),
                Token::Close => drop(open_containers.pop()),
                Token::Key { .. } => {
                    let key = JsonRef(text).string().unwrap_or(text.into());
                    if let Some((_, key)) =
                        seen_keys.replace((open_containers.last().copied(), key))
                    {
                        return Some(key.into());
                    }
                }
                _ => {}
            }
        }
        None
    }
}

/// Encodes the text as a JSON string.
impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::from_value(text)
    }
}
