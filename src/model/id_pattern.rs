//! Patterns that select operations by their ids.

use std::str::FromStr;

use super::id::OperationId;
use crate::error::Error;

/// An id pattern in which `*` matches any text, as in `invoice-*:send`. All other characters are
/// literal.
#[derive(Clone, Debug)]
pub struct IdPattern {
    /// The texts before, between and after the wildcards.
    literals: Vec<String>,
}

impl IdPattern {
    /// Puts a wildcard between each two of `literals`, in which a `*` is an ordinary character.
    #[cfg(feature = "postgres")]
    pub(super) fn from_literals(literals: Vec<String>) -> Self {
        Self { literals }
    }

    /// Whether the pattern matches all of `id`.
    pub fn matches(&self, id: &OperationId) -> bool {
        self.matches_text(id.as_str())
    }

    pub(crate) fn matches_text(&self, text: &str) -> bool {
        matches_literals(self.literals.iter().map(String::as_str), text)
    }

    /// A pattern with more literal text is the more specific one.
    #[cfg(feature = "postgres")]
    pub(crate) fn count_literal_bytes(&self) -> usize {
        self.literals.iter().map(String::len).sum()
    }

    /// Whether the pattern consists only of `*`.
    pub fn matches_every_id(&self) -> bool {
        self.literals.iter().all(String::is_empty)
    }
}

/// Whether `pattern` matches all of `text`. A `*` matches any substring.
pub fn matches_wildcard(pattern: &str, text: &str) -> bool {
    matches_literals(pattern.split('*'), text)
}

/// Whether `text` consists of `literals`, with any substring between each two.
fn matches_literals<'a>(
    mut literals: impl DoubleEndedIterator<Item = &'a str>,
    text: &str,
) -> bool {
    let prefix = literals.next().unwrap_or_default();
    let Some(suffix) = literals.next_back() else {
        return prefix == text;
    };
    text.strip_prefix(prefix)
        .and_then(|remaining| remaining.strip_suffix(suffix))
        .and_then(|remaining| {
            literals.try_fold(remaining, |remaining, literal| {
                Some(remaining.split_once(literal)?.1)
            })
        })
        .is_some()
}

impl FromStr for IdPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text: OperationId = text.parse()?;
        let literals = text.as_str().split('*').map(String::from).collect();
        Ok(Self { literals })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_asterisk_matches_any_text_and_other_characters_are_literal() {
        for (pattern, id, expected) in [
            ("invoice-*:send", "invoice-7:send", true),
            ("invoice-*:send", "invoice-:send", true),
            ("invoice-*:send", "invoice-7:send-again", false),
            ("invoice-*:send", "Invoice-7:send", false),
            ("invoice", "invoice-7", false),
            ("ab*ba", "aba", false),
            ("*a*b*a*", "é-a-b-a", true),
            ("*a*b*a*", "b-a-b", false),
            ("a?[c]", "abc", false),
            ("**", "a", true),
        ] {
            let id_pattern: IdPattern = pattern.parse().unwrap();
            assert_eq!(
                id_pattern.matches(&id.parse().unwrap()),
                expected,
                "{pattern} {id}"
            );
        }
    }
}
