//! Exemptions: the failure indicators to ignore, because the user's criterion expects them in a
//! success.

use std::ops::Range;

use memchr::memmem;

#[derive(Clone, Copy, Debug)]
pub enum Exemption<'a> {
    None,
    /// Exempts an indicator that lies inside an occurrence of this text.
    Text(&'a str),
    /// Exempts an indicator in one of these fields.
    Fields(&'a [MatchedField]),
}

/// A field of a result that a pattern has matched.
#[derive(Clone, Debug)]
pub struct MatchedField {
    pub value_span: Range<usize>,
    /// False if the pattern names nested fields of this value. The other nested fields are then not
    /// exempt.
    pub includes_descendants: bool,
}

impl Exemption<'_> {
    /// Whether the indicator at `span` in `result` is exempt.
    pub fn covers_span(self, result: &str, span: Range<usize>) -> bool {
        let Self::Text(expected) = self else {
            return false;
        };
        // An occurrence of `expected` contains `span` if and only if it lies within `start..end`.
        let start = span.end.saturating_sub(expected.len());
        let end = result.len().min(span.start + expected.len());
        let window = result.as_bytes().get(start..end);
        window.is_some_and(|window| memmem::find(window, expected.as_bytes()).is_some())
    }

    /// Whether the field whose value starts at `offset` is exempt.
    pub fn covers_field(self, offset: usize) -> bool {
        let is_covered_by = |field: &MatchedField| {
            field.value_span.start == offset
                || (field.includes_descendants && field.value_span.contains(&offset))
        };
        matches!(self, Self::Fields(fields) if fields.iter().any(is_covered_by))
    }
}
