//! Record statuses and their synonyms.

use crate::json::JsonRef;

/// The state of an attempt, according to one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    /// The attempt was claimed.
    Started,
    /// The action took effect.
    Succeeded,
    /// The action had no effect and can no longer have one.
    NotApplied,
    /// Any other status, including `failed`, because a failure can occur after the effect.
    Unknown,
}

#[rustfmt::skip]
const SUCCESS_STATUSES: [&str; 8] =
    ["succeeded", "success", "completed", "committed", "applied", "executed", "done", "ok"];

impl Status {
    /// Parses a status field. A value that is not a string is `Unknown`.
    pub(crate) fn from_json(json: JsonRef) -> Self {
        Self::from_word(&json.string().unwrap_or_default())
    }

    pub(crate) fn from_word(text: &str) -> Self {
        let mut other_statuses = [Self::Started, Self::NotApplied].into_iter();
        if SUCCESS_STATUSES
            .iter()
            .any(|word| equals_normalized(text, word))
        {
            Self::Succeeded
        } else {
            other_statuses
                .find(|status| equals_normalized(text, status.word()))
                .unwrap_or(Self::Unknown)
        }
    }

    /// Returns the value that a new record's `status` field has for this status.
    pub fn word(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Succeeded => "succeeded",
            Self::NotApplied => "not-applied",
            Self::Unknown => "unknown",
        }
    }
}

pub fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| equals_normalized(text, word))
}

/// Whether `text` equals `word` after trimming, lowercasing, and replacing `_` and space with `-`.
fn equals_normalized(text: &str, word: &str) -> bool {
    let normalized_bytes = text.trim_ascii().bytes().map(|byte| match byte {
        b'_' | b' ' => b'-',
        _ => byte.to_ascii_lowercase(),
    });
    normalized_bytes.len() == word.len() && normalized_bytes.eq(word.bytes())
}
