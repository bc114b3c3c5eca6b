//! Structural patterns for JSON results.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use super::exemption::MatchedField;
use super::text;
use crate::error::{Error, Result};
use crate::json::canonical::Canonical;
use crate::json::{Json, JsonRef};
use crate::text::quote::Quoted;

/// A JSON object that describes the shape of a result. A result matches if every field of the
/// pattern matches.
///
/// | A field's value | Matches |
/// |---|---|
/// | `"*"` | anything but missing, `null`, `false`, `0` or empty |
/// | `null` | only missing, `null`, `false`, `0` or empty |
/// | an object | an object that matches the nested pattern |
/// | a list | a value that matches any item of the list |
/// | anything else | an equal value |
///
/// ```
/// use idempotency_check::judge::Pattern;
///
/// let refund: Pattern = r#"{"id": "*", "status": ["succeeded", "pending"]}"#.parse()?;
/// assert!(refund.matches(r#"{"id": "re_1", "status": "pending", "amount": 100}"#));
/// assert!(!refund.matches(r#"{"id": null, "status": "pending"}"#));
/// # Ok::<(), idempotency_check::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Pattern {
    source: Json,
    shape: Shape,
}

#[derive(Clone, Debug)]
enum Shape {
    NonEmpty,
    Empty,
    Object(Vec<(String, Shape)>),
    OneOf(Vec<Shape>),
    /// A scalar, in canonical form.
    Equal(Vec<u8>),
}

impl Pattern {
    /// Compiles the pattern `source`. Fails if `source` is not an object, has a duplicate key, or
    /// has a field whose list of alternatives is empty.
    pub fn new(source: &Json) -> Result<Self> {
        if !source.is_object() {
            return Err(Error::invalid_input(
                "pattern-not-object",
                r#"the pattern is not an object, such as {"id": "*"}"#,
            ));
        }
        // Canonicalization rejects duplicate keys and limits the depth, which bounds the recursion
        // in `Shape`.
        canonicalize(source.as_json_ref())?;
        Ok(Self {
            shape: Shape::from_json(source.as_json_ref())?,
            source: source.compact(),
        })
    }

    /// Whether `result` is JSON that matches the pattern. A JSON string is decoded first.
    pub fn matches(&self, result: &str) -> bool {
        self.find_matched_fields(&text::decode_result(result))
            .is_some()
    }

    /// Whether the pattern contains `"*"` at any depth.
    pub fn has_wildcard(&self) -> bool {
        self.shape.has_wildcard()
    }

    /// Whether the pattern matches `{}`, and therefore cannot identify a success.
    pub(crate) fn matches_empty_object(&self) -> bool {
        self.matches("{}")
    }

    /// Returns the fields of `text` that the pattern names, or `None` if `text` does not match.
    pub(super) fn find_matched_fields(&self, text: &str) -> Option<Vec<MatchedField>> {
        let mut matched_fields = Vec::new();
        let value = JsonRef::parse(text).ok()?;
        let is_match = self.shape.matches(Some(value), text, &mut matched_fields);
        is_match.then_some(matched_fields)
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::new(&Json::parse("the pattern", text.as_bytes())?)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.source.fmt(f)
    }
}

impl Shape {
    fn from_json(json: JsonRef) -> Result<Self> {
        let parse_field = |(key, value): (Cow<str>, JsonRef)| {
            if value.is_array() && !value.has_content() {
                return Err(Error::invalid_input(
                    "pattern-empty-list",
                    format_args!(
                        "the pattern's list for {} has no item to match",
                        Quoted(&key)
                    ),
                )
                .with_hint("use null to match an empty list"));
            }
            Ok((key.into_owned(), Self::from_json(value)?))
        };
        Ok(match json {
            _ if json.is_object() => Self::Object(Result::from_iter(
                json.fields().into_iter().map(parse_field),
            )?),
            _ if json.is_array() => {
                Self::OneOf(Result::from_iter(json.items().map(Self::from_json))?)
            }
            JsonRef::NULL => Self::Empty,
            _ if json.string().is_some_and(|text| text == "*") => Self::NonEmpty,
            _ => Self::Equal(canonicalize(json)?),
        })
    }

    /// `value` is a subslice of `text`, or `None` for a missing field. A match appends to
    /// `matched_fields`.
    fn matches(
        &self,
        value: Option<JsonRef>,
        text: &str,
        matched_fields: &mut Vec<MatchedField>,
    ) -> bool {
        let Some(value) = value else {
            return match self {
                Self::OneOf(shapes) => shapes
                    .iter()
                    .any(|shape| shape.matches(None, text, matched_fields)),
                shape => matches!(shape, Self::Empty),
            };
        };
        let initial_count = matched_fields.len();
        let is_match = match self {
            Self::OneOf(shapes) => {
                return shapes
                    .iter()
                    .any(|shape| shape.matches(Some(value), text, matched_fields));
            }
            Self::NonEmpty => value.has_content(),
            Self::Empty => !value.has_content(),
            Self::Equal(scalar) => canonicalize(value).is_ok_and(|actual| actual == *scalar),
            Self::Object(shapes) => matches_object(shapes, value, text, matched_fields),
        };
        if is_match {
            let start = value.offset_in(text);
            matched_fields.push(MatchedField {
                value_span: start..start + value.as_str().len(),
                includes_descendants: !matches!(self, Self::Object(_)),
            });
        } else {
            matched_fields.truncate(initial_count);
        }
        is_match
    }

    fn has_wildcard(&self) -> bool {
        match self {
            Self::NonEmpty => true,
            Self::Empty | Self::Equal(_) => false,
            Self::Object(fields) => fields.iter().any(|(_, shape)| shape.has_wildcard()),
            Self::OneOf(shapes) => shapes.iter().any(Self::has_wildcard),
        }
    }
}

fn matches_object(
    shapes: &[(String, Shape)],
    object: JsonRef,
    text: &str,
    matched_fields: &mut Vec<MatchedField>,
) -> bool {
    let fields = object.fields();
    let field_matches = |(name, shape): &(String, Shape)| {
        let mut values = fields.iter().filter(|(key, _)| key == name);
        let value = values.next().map(|&(_, value)| value);
        // A duplicate key never matches, because JSON parsers disagree on its value.
        values.next().is_none() && shape.matches(value, text, matched_fields)
    };
    object.is_object() && shapes.iter().all(field_matches)
}

fn canonicalize(json: JsonRef) -> Result<Vec<u8>> {
    match Canonical::from_json(json) {
        Ok(canonical) => Ok(canonical.to_vec()),
        Err(located) => Err(Error::in_file("the pattern")(*located.error)),
    }
}
