//! Decodes and searches the text of a result.

use std::borrow::Cow;
use std::ops::Range;

use crate::json::JsonRef;

/// The maximum number of nested JSON string encodings to decode. The limit keeps classification
/// linear.
pub const MAX_QUOTING_DEPTH: usize = 8;

/// How many bytes [`find_token`] examines on each side of a match.
pub const TOKEN_CONTEXT_BYTES: usize = 2;

/// Strips color codes and a byte order mark from `result`, and decodes nested JSON strings.
pub fn decode_result(result: &str) -> Cow<'_, str> {
    let mut text = strip_colors(result.trim_start_matches('\u{feff}'));
    for _ in 0..MAX_QUOTING_DEPTH {
        let Some(inner) = decode_json_string(&text) else {
            break;
        };
        let inner = strip_colors(inner.trim_start_matches('\u{feff}'));
        text = inner.into_owned().into();
    }
    text
}

/// Decodes `text` if it is a JSON string, and otherwise returns `None`.
pub fn decode_json_string(text: &str) -> Option<Cow<'_, str>> {
    let text = Some(text.trim()).filter(|text| text.starts_with('"'))?;
    let string = JsonRef::parse(text).ok()?;
    Some(string.string().unwrap_or_else(|| {
        // A lone surrogate cannot be decoded. Rewrite the surrogate escapes, so that the rest of
        // the text is still classified.
        let without_surrogates = text.replace("\\ud", "\\u0").replace("\\uD", "\\u0");
        serde_json::from_str(&without_surrogates).map_or(Cow::Borrowed(""), Cow::Owned)
    }))
}

/// The offsets at which `expected` occurs in `text`, other than as part of a longer number.
/// `INSERT 0 1` is not in `INSERT 0 12`, and `1 row` is in neither `0.1 row` nor `-1 row`.
pub fn find_token<'a>(text: &'a str, expected: &'a str) -> impl Iterator<Item = usize> {
    let (text, expected) = (text.as_bytes(), expected.as_bytes());
    let starts_with_digit = expected.first().is_some_and(u8::is_ascii_digit);
    let ends_with_digit = expected.last().is_some_and(u8::is_ascii_digit);
    let is_delimited = move |&start: &usize| {
        let extends_left = match text[..start] {
            [.., b'0'..=b'9'] | [.., b'0'..=b'9', b'.' | b','] | [b'-'] => true,
            [.., before, b'-'] => !before.is_ascii_alphanumeric(),
            _ => false,
        };
        let extends_right = matches!(
            text[start + expected.len()..],
            [b'0'..=b'9', ..] | [b'.' | b',', b'0'..=b'9', ..]
        );
        !((starts_with_digit && extends_left) || (ends_with_digit && extends_right))
    };
    memchr::memmem::find_iter(text, expected).filter(is_delimited)
}

/// Splits `text` into lines without indentation. A lone carriage return also starts a line, as in a
/// progress bar.
pub fn split_lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    lines.map(str::trim_start)
}

/// Returns the byte range of `subslice` within `text`.
pub fn get_span(text: &str, subslice: &str) -> Range<usize> {
    let start = subslice.as_ptr().addr() - text.as_ptr().addr();
    start..start + subslice.len()
}

/// Removes the ECMA-48 control sequences that start with `ESC [`.
///
/// A full terminal parser such as `anstream` is unsuitable here: after an unterminated `ESC ]` or
/// `ESC P` it discards all remaining lines, which would hide a failure indicator.
pub fn strip_colors(text: &str) -> Cow<'_, str> {
    if !text.contains('\u{1b}') {
        return text.into();
    }
    let mut segments = text.split("\u{1b}[");
    let mut plain_text = String::from_iter(segments.next());
    for sequence in segments {
        let after_parameters =
            sequence.trim_start_matches(|character| matches!(character, ' '..='?'));
        plain_text.push_str(
            after_parameters
                .strip_prefix(|character| matches!(character, '@'..='~'))
                .unwrap_or(after_parameters),
        );
    }
    plain_text.into()
}
