//! Operation ids, and the normal form that detects similar ids.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use crate::error::{Error, ParseError};
use crate::text::limits;
use crate::text::quote::Quoted;

/// A string that identifies the intent and the action, as in `invoice-1042:send`. An id is not
/// blank, and has at most 1024 bytes. `Display` prints the id quoted and escaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId(pub(super) Box<str>);

impl OperationId {
    pub(crate) fn new(text: &str) -> Result<Self, ParseError> {
        validate_id(text).map(|()| Self(text.into()))
    }

    /// Returns the id without quoting or escaping.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the 1-based position and the value of the first invisible character, which could
    /// make this id look like another. The joiners U+200C and U+200D are allowed, because some
    /// scripts require them.
    pub(crate) fn find_invisible_character(&self) -> Option<(usize, char)> {
        let boundary_positions = [1, self.0.chars().count()];
        (1..).zip(self.0.chars()).find(|(position, character)| {
            character.is_control()
                || (character.is_whitespace() && boundary_positions.contains(position))
                || matches!(
                    character,
                    '\u{a0}' | '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}'
                )
                || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
        })
    }
}

#[inline]
pub fn validate_id(id: &str) -> Result<(), ParseError> {
    if id.len() > limits::MAX_ID_BYTES {
        Err(ParseError::LongId)
    } else if id.chars().all(char::is_whitespace) {
        Err(ParseError::BlankId)
    } else {
        Ok(())
    }
}

impl FromStr for OperationId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::new(text).map_err(Error::from)
    }
}

impl fmt::Display for OperationId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Quoted(&self.0).fmt(f)
    }
}

/// The normal form that similar ids share: NFC, with ASCII letters in lowercase and surrounding
/// ASCII whitespace trimmed. This form selects an id's shard in a directory journal, so it must
/// never change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoldedId(String);

impl FoldedId {
    pub fn from_id(id: &str) -> Self {
        Self(normalize_nfc(id).trim_ascii().to_ascii_lowercase())
    }

    /// Equivalent to `*self == Self::from_id(id)`, but avoids an allocation for each scanned
    /// record.
    #[inline]
    pub fn matches(&self, id: &str) -> bool {
        // Compare the digits first: NFC is slow and never changes a digit, and most ids differ in
        // their digits.
        let [digits, expected_digits] =
            [id, &self.0].map(|id| id.bytes().filter(u8::is_ascii_digit));
        (id.is_ascii() || digits.eq(expected_digits))
            && normalize_nfc(id).trim_ascii().eq_ignore_ascii_case(&self.0)
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

#[inline]
fn normalize_nfc(id: &str) -> Cow<'_, str> {
    if id.is_ascii() || is_nfc_quick(id.chars()) == IsNormalized::Yes {
        Cow::Borrowed(id)
    } else {
        Cow::Owned(id.nfc().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_similar(left: &str, right: &str) -> bool {
        let folded_id = FoldedId::from_id(right);
        assert_eq!(
            folded_id.matches(left),
            folded_id == FoldedId::from_id(left)
        );
        folded_id.matches(left)
    }

    #[test]
    fn similarity_ignores_composition_ascii_case_and_surrounding_whitespace() {
        assert!(is_similar(" Pay-1\t\r\n\x0c", "pay-1"));
        assert!(is_similar("cafe\u{301}", "café"));
        assert!(is_similar("\u{212a}", "k"), "the Kelvin sign composes to K");
        assert!(!is_similar("É", "é"));
        assert!(!is_similar("pay 1", "pay1"));
        assert!(!is_similar("pay\u{a0}", "pay"));
        assert!(!is_similar("pay\x0b", "pay"));
    }

    #[test]
    fn no_character_composes_from_a_digit() {
        for character in ('\u{80}'..=char::MAX).map(String::from) {
            assert!(
                !character.nfd().any(|part| part.is_ascii_digit()),
                "{character}"
            );
        }
        assert!(is_similar("Cafe\u{301}-12", "café-12"));
    }

    #[test]
    fn the_unicode_tables_that_assign_ids_to_shards_are_unchanged() {
        assert_eq!(unicode_normalization::UNICODE_VERSION, (18, 0, 0));
    }
}
