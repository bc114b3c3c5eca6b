//! Adds the file name and the position to a parse error.

use std::fmt::Display;

use super::diagnostic::{Error, Result};
use super::parse::{ParseError, ParseErrorAt};
use crate::text::limits::Limit;
use crate::text::{BYTE_ORDER_MARK, LineColumn};

impl Error {
    /// Converts an error in `text`, which begins at position `start` of `file`.
    pub(crate) fn from_parse_error_at(
        file: impl Display,
        start: LineColumn,
        text: &[u8],
        error: ParseErrorAt,
    ) -> Self {
        let position = start.advance(&text[..error.offset]);
        Self::in_file(format_args!("{file}:{position}"))(error.refine_syntax_error(text))
    }

    /// For `map_err`: converts an error that has no position within `file`.
    pub(crate) fn in_file(file: impl Display) -> impl FnOnce(ParseError) -> Self {
        move |error| Self::from(error).with_context(file)
    }
}

/// Checks that `bytes` is UTF-8 within `limit`, strips a byte order mark, and runs `parse` on the
/// text. An error message starts with `name` and the position.
pub fn parse_named<T>(
    name: impl Display,
    bytes: &[u8],
    limit: Limit,
    parse: impl FnOnce(&str) -> Result<T, ParseErrorAt>,
) -> Result<T> {
    let size_check = limit.ensure_within(bytes.len() as u64);
    size_check.map_err(Error::in_file(&name))?;
    let without_bom = bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes());
    let bytes = without_bom.unwrap_or(bytes);
    str::from_utf8(bytes)
        .map_err(|error| ParseError::NotUtf8.at(error.valid_up_to()))
        .and_then(parse)
        .map_err(|error| Error::from_parse_error_at(name, LineColumn::START, bytes, error))
}
