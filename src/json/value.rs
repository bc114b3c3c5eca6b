//! The text of one well-formed value, borrowed or owned.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use super::tokens::{Token, Tokens, count_unescaped_bytes};
use crate::error::ParseError;

/// A borrowed [`Json`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JsonRef<'a>(pub(super) &'a str);

impl<'a> JsonRef<'a> {
    pub const NULL: JsonRef<'static> = JsonRef("null");

    pub fn as_str(self) -> &'a str {
        self.0
    }

    pub fn to_json(self) -> Json {
        Json(self.0.to_owned())
    }

    pub fn non_null(self) -> Option<Self> {
        (!self.is_null()).then_some(self)
    }

    pub fn is_null(self) -> bool {
        self == JsonRef::NULL
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub fn is_true(self) -> bool {
        self.0 == "true"
    }

    pub fn is_false(self) -> bool {
        self.0 == "false"
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    /// Returns false for `null`, `false`, zero, and an empty string, array or object.
    pub fn has_content(self) -> bool {
        match self.0 {
            "null" | "false" | "\"\"" => false,
            _ if self.is_array() || self.is_object() => self.tokens().nth(2).is_some(),
            text => text.parse() != Ok(0.0),
        }
    }

    /// Returns the decoded string, or `None` if the value is not a string or contains a lone
    /// surrogate.
    #[inline]
    pub fn string(self) -> Option<Cow<'a, str>> {
        let content = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if needs_no_escapes(content) {
            Some(Cow::Borrowed(content))
        } else {
            serde_json::from_str(self.0).ok().map(Cow::Owned)
        }
    }

    /// Like [`Self::string`], but returns an error that refers to the field `name`.
    #[inline]
    pub fn string_field(self, name: &'static str) -> Result<Cow<'a, str>, ParseError> {
        self.string().ok_or_else(|| {
            if self.is_string() {
                ParseError::LoneSurrogate
            } else if self.is_null() {
                ParseError::Null(name)
            } else {
                ParseError::NotAString(name)
            }
        })
    }

    /// Stores this value in `field`. Fails if `field` is already set, which means that `key` is a
    /// duplicate.
    #[inline]
    pub fn assign_once(self, field: &mut Option<Self>, key: &str) -> Result<(), ParseError> {
        match field.replace(self) {
            None => Ok(()),
            Some(_) => Err(ParseError::DuplicateKey(key.to_owned())),
        }
    }

    pub fn tokens(self) -> Tokens<'a> {
        Tokens::new(self.0)
    }

    /// Whether any object in this value, at any depth, has the key `key`.
    pub fn contains_key(self, key: &str) -> bool {
        self.tokens().any(|(token, text)| {
            matches!(token, Token::Key { .. })
                && JsonRef(text).string().is_some_and(|name| name == key)
        })
    }

    /// Returns the byte offset of this value in `text`. The value must be a subslice of `text`.
    pub fn offset_in(self, text: &str) -> usize {
        self.0.as_ptr().addr() - text.as_ptr().addr()
    }

    /// Returns the byte range of this value in `outer`. The value must be a subslice of `outer`.
    pub fn span_in(self, outer: JsonRef) -> Span {
        let start = self.offset_in(outer.0);
        Span(start..start + self.0.len())
    }

    #[inline]
    pub fn check_depth(self, max_depth: usize) -> Result<(), ParseError> {
        // Each nesting level needs a pair of brackets, so the length or the bracket count accepts
        // most values without tokenizing.
        let opening_brackets = || memchr::memchr2_iter(b'[', b'{', self.0.as_bytes());
        if self.0.len() <= 2 * max_depth || opening_brackets().nth(max_depth).is_none() {
            return Ok(());
        }
        let mut depth = 0;
        for (token, _) in self.tokens() {
            match token {
                Token::Open if depth == max_depth => return Err(ParseError::TooDeep),
                Token::Open => depth += 1,
                Token::Close => depth -= 1,
                _ => {}
            }
        }
        Ok(())
    }
}

/// The source text of one well-formed JSON value, without surrounding whitespace. Numbers are never
/// rounded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Json(pub(super) String);

impl Json {
    /// Returns the JSON text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Serializes `value`, which must contain no number that `serde_json::Value` would round.
    pub(crate) fn from_value(value: impl Into<serde_json::Value>) -> Self {
        let value = value.into();
        match value.as_str() {
            Some(text) if needs_no_escapes(text) => Self(["\"", text, "\""].concat()),
            _ => Self(value.to_string()),
        }
    }

    /// Builds a JSON array from `items`.
    pub(crate) fn from_items(items: impl IntoIterator<Item = Self>) -> Self {
        let items = Vec::from_iter(items.into_iter().map(|item| item.0));
        Self(format!("[{}]", items.join(",")))
    }

    pub(crate) fn as_json_ref(&self) -> JsonRef<'_> {
        JsonRef(&self.0)
    }

    pub(crate) fn get_span(&self, span: &Span) -> JsonRef<'_> {
        JsonRef(&self.0[span.0.clone()])
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The byte range of a nested value within a [`Json`].
#[derive(Clone, Debug)]
pub struct Span(Range<usize>);

#[inline]
pub fn needs_no_escapes(text: &str) -> bool {
    count_unescaped_bytes(text.as_bytes()) == text.len()
}
