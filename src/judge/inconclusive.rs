//! Detects errors that can occur after the action has taken effect.

use super::scanner::{Item, Scanner};
use super::{text, words};
use crate::json::JsonRef;

/// Substrings to search for in the normalized error text, so `ReadTimeoutError` and `ETIMEDOUT`
/// both match.
#[rustfmt::skip]
const INCONCLUSIVE_PHRASES: &[&str] = &[
    "timeout", "timedout", "deadline",
    "connreset", "connaborted", "connectionreset", "connectionabort", "connectionclosed",
    "connectionwasclosed", "closedconnection", "closedtheconnection", "connectionlost",
    "lostconnection", "connectionbroken", "connectionterminated", "connectionerror", "resetbypeer",
    "disconnect", "brokenpipe", "hangup", "unexpectedeof", "incompleteread", "emptyreply",
    "networkerror", "fetchfailed", "othersideclosed", "prematureclose",
    "protocolerror", "chunkedencoding", "eoferror",
    "unexpectedend", "connectiondropped", "connectioninterrupted", "goneaway",
    "goaway", "streamreset", "rststream", "codeunavailable", "14unavailable",
    "servererror", "internalerror", "internalfailure", "badgateway", "serviceunavailable", "5xx",
];

/// These match only as whole words, because they also occur inside unrelated words such as
/// `ThreadError`.
const INCONCLUSIVE_WORDS: &[&str] = &["epipe", "eof", "readerror", "writeerror"];

/// Whether `error` reports a timeout, a lost connection or an HTTP 5xx status. None of those proves
/// that the action had no effect, so `not_applied` must never match such an error.
///
/// `error` may be free text, an exception class name, or JSON such as `{"status_code": 502}`.
pub fn is_inconclusive(error: &str) -> bool {
    let text = text::decode_result(error);
    match JsonRef::parse(&text) {
        Ok(json) if json.is_object() || json.is_array() => {
            Scanner::new(&text).any(|item| is_inconclusive_item(&item))
        }
        _ => is_inconclusive_text(&text),
    }
}

fn is_inconclusive_item(item: &Item) -> bool {
    let Some(value) = item.scalar.as_deref() else {
        return false;
    };
    if value.parse::<f64>().is_ok() {
        // Only a status field is checked, because a number in any other field may be an amount.
        let name = words::normalize(item.name());
        let is_status_field = ["status", "code", "error"]
            .iter()
            .any(|suffix| name.ends_with(suffix));
        return is_status_field && has_inconclusive_status(value);
    }
    is_inconclusive_text(if item.has_value("true") {
        item.name()
    } else {
        value
    })
}

fn is_inconclusive_text(text: &str) -> bool {
    let normalized_text = words::normalize(text);
    let mut tokens = text.split(|character: char| !character.is_alphanumeric());
    INCONCLUSIVE_PHRASES
        .iter()
        .any(|phrase| normalized_text.contains(phrase))
        || tokens.any(|token| words::is_one_of(token, INCONCLUSIVE_WORDS))
        || has_inconclusive_status(text)
}

/// Whether `text` contains 408 or a number from 500 to 599, other than inside an identifier, a path
/// or a price.
fn has_inconclusive_status(text: &str) -> bool {
    let is_word_character =
        |character: char| character.is_alphanumeric() || "_-./#$€£".contains(character);
    text.split(|character| !is_word_character(character))
        .any(|word| {
            let word = word.trim_end_matches(['.', '-']);
            let number = word
                .trim_start_matches(char::is_alphabetic)
                .trim_start_matches(['_', '-']);
            let prefix = words::normalize(&word[..word.len() - number.len()]);
            ["", "http", "status", "error"].contains(&prefix.as_str())
                && matches!(number.as_bytes(), b"408" | [b'5', b'0'..=b'9', b'0'..=b'9'])
        })
}
