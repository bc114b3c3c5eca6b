//! Escapes untrusted text for display on a terminal.

use std::borrow::Cow;

/// Replaces control characters, bidirectional formatting characters and Unicode line separators
/// with `\uXXXX`. If `text` is JSON, its value is unchanged.
pub fn escape_control_chars(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escaping) {
        return text.into();
    }
    let mut escaped_text = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escaping(character) {
            escaped_text += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped_text.push(character);
        }
    }
    escaped_text.into()
}

fn needs_escaping(character: char) -> bool {
    match character {
        '\n' | '\t' => false,
        '\u{61c}' | '\u{200e}' | '\u{200f}' => true,
        '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        _ => character.is_control(),
    }
}
