//! Scans fields outside JSON objects: XML elements, and lines such as `status: failed`.

use super::scanner::{Item, Key};
use super::text;

/// Yields each line of the form `name: value`. Only the first word of the value is used, so
/// `Errors: 0, Sent: 2000` reports no errors.
pub fn scan_lines(text: &str) -> impl Iterator<Item = Item<'_>> {
    let is_word_character =
        |character: char| character.is_alphanumeric() || "_-.".contains(character);
    text::split_lines(text).filter_map(move |line| {
        let after_name = line.trim_start_matches(is_word_character);
        let name = &line[..line.len() - after_name.len()];
        let value = after_name.strip_prefix(": ")?;
        let value = value.trim_start_matches(|character| !is_word_character(character));
        let word = value
            .split(|character| !is_word_character(character))
            .next()?;
        Some(build_item(text, name, word.trim_end_matches('.'), 0))
    })
}

/// If `text` starts with a tag, yields each element, with the text before its first child as the
/// value.
pub fn scan_markup(text: &str) -> impl Iterator<Item = Item<'_>> {
    let tags = text.trim_start().strip_prefix('<').unwrap_or_default();
    let mut depth = 0_usize;
    tags.split('<').filter_map(move |segment| {
        let (tag, content) = segment.split_once('>')?;
        if tag.starts_with('/') {
            depth = depth.saturating_sub(1);
        }
        if !tag.starts_with(char::is_alphabetic) || tag.ends_with('/') {
            return None;
        }
        depth += 1;
        let local_name = tag.split_whitespace().next()?.rsplit(':').next()?;
        Some(build_item(text, local_name, content.trim(), depth))
    })
}

/// `name` and `value` must be subslices of `text`.
fn build_item<'a>(text: &str, name: &'a str, value: &'a str, depth: usize) -> Item<'a> {
    let span = text::get_span(text, value);
    Item {
        key: Some(Key {
            name: name.into(),
            offset: text::get_span(text, name).start,
        }),
        scalar: Some(value.into()),
        offset: span.start,
        span,
        depth,
        is_top_level: false,
    }
}
