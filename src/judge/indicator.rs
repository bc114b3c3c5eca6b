//! A failure indicator, and the note that describes it.

use std::fmt;

use crate::text::quote::Quoted;

/// A failure indicator in a result. `Display` prints the note that is stored with the `unknown`
/// outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sign(String);

impl Sign {
    pub(super) fn new(note: impl Into<String>) -> Self {
        Self(note.into())
    }

    pub(super) fn from_excessive_quoting() -> Self {
        Self::new("the result is quoted too often to be judged")
    }

    /// `description` completes the sentence "the result's field `name` …".
    pub(super) fn from_field(name: &str, description: impl fmt::Display) -> Self {
        Self(format!(
            "the result's field {} {description}",
            quote_excerpt(name)
        ))
    }
}

impl fmt::Display for Sign {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Quotes the first word of `text`, truncated. A language model may read the note, so the note must
/// not include a sentence from the provider.
pub fn quote_excerpt(text: &str) -> String {
    const MAX_EXCERPT_CHARACTERS: usize = 40;
    let text = text.trim();
    let first_word = text
        .chars()
        .take_while(|character| !character.is_whitespace());
    let mut excerpt = String::from_iter(first_word.take(MAX_EXCERPT_CHARACTERS));
    if excerpt.len() < text.len() {
        excerpt.push('…');
    }
    Quoted(&excerpt).to_string()
}
