//! An incremental parser that handles the outer punctuation and delegates the validation of each
//! value to serde_json.

use std::borrow::Cow;
use std::fmt::Display;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::tokens::{count_unescaped_bytes, is_whitespace};
use super::value::{Json, JsonRef};
use crate::error::{ParseError, ParseErrorAt};
use crate::text::quote::Quoted;

/// A cursor over JSON text. An unexpected end of input is always [`ParseError::Truncated`], so a
/// caller that has buffered only part of a file knows when to read more.
pub struct Parser<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0 }
    }

    /// Runs `parse` on `text`, which must contain exactly one value.
    pub fn parse_complete<T>(
        text: &'a str,
        parse: impl FnOnce(&mut Self) -> Result<T, ParseErrorAt>,
    ) -> Result<T, ParseErrorAt> {
        let mut parser = Self::new(text);
        parser.peek().ok_or_else(|| ParseError::Blank.at(0))?;
        let value = parse(&mut parser)?;
        match parser.peek() {
            None => Ok(value),
            Some(_) => Err(ParseError::TrailingText.at(parser.offset)),
        }
    }

    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Returns the text before the cursor.
    pub fn consumed_text(&self) -> &'a str {
        &self.text[..self.offset]
    }

    /// Skips whitespace, and returns the next byte without consuming it.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.offset)? {
                byte if is_whitespace(byte) => self.offset += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    pub fn parse_value(&mut self) -> Result<JsonRef<'a>, ParseErrorAt> {
        match self.parse_unescaped_string() {
            Some(quoted) => Ok(JsonRef(quoted)),
            None => self.parse_with_serde(),
        }
    }

    /// The fast path for a string without escapes, which needs no further validation. Most values
    /// in a journal are such strings.
    #[inline(always)]
    fn parse_unescaped_string(&mut self) -> Option<&'a str> {
        self.peek().filter(|&byte| byte == b'"')?;
        let (start, bytes) = (self.offset, self.text.as_bytes());
        let end = start + 1 + count_unescaped_bytes(&bytes[start + 1..]);
        bytes.get(end).filter(|&&byte| byte == b'"')?;
        self.offset = end + 1;
        Some(&self.text[start..self.offset])
    }

    /// Parses any value. The caller must already have skipped whitespace, as
    /// [`Self::parse_unescaped_string`] does.
    fn parse_with_serde(&mut self) -> Result<JsonRef<'a>, ParseErrorAt> {
        let rest = &self.text[self.offset..];
        let mut deserializer = serde_json::Deserializer::from_str(rest);
        if let Err(error) = IgnoredAny::deserialize(&mut deserializer) {
            return Err(convert_serde_error(&error, rest).shift_by(self.offset));
        }
        let length = deserializer.into_iter::<IgnoredAny>().byte_offset();
        self.offset += length;
        Ok(JsonRef(&rest[..length]))
    }

    /// Parses a key and its colon. A key that contains a lone surrogate is returned undecoded.
    #[inline(always)]
    pub fn parse_key(&mut self) -> Result<Cow<'a, str>, ParseErrorAt> {
        let key = match self.parse_unescaped_string() {
            Some(quoted) => Cow::Borrowed(&quoted[1..quoted.len() - 1]),
            None if self.peek() == Some(b'"') => {
                let unescaped_string = self.parse_with_serde()?;
                unescaped_string
                    .string()
                    .unwrap_or(Cow::Borrowed(unescaped_string.0))
            }
            None => return Err(self.build_syntax_error("a key in double quotes")),
        };
        self.expect_byte(b':')?;
        Ok(key)
    }

    /// Consumes the bracket `open`, and returns whether the container has an item. If the container
    /// is empty, also consumes `close`.
    #[inline]
    pub fn enter_container(&mut self, open: u8, close: u8) -> Result<bool, ParseErrorAt> {
        self.expect_byte(open)?;
        let is_empty = self
            .peek()
            .ok_or_else(|| self.build_syntax_error("a value"))?
            == close;
        self.offset += usize::from(is_empty);
        Ok(!is_empty)
    }

    /// Consumes the comma or the bracket `close` after an item, and returns whether another item
    /// follows.
    #[inline]
    pub fn has_next_item(&mut self, close: u8) -> Result<bool, ParseErrorAt> {
        let has_next = match self.peek() {
            Some(b',') => true,
            Some(byte) if byte == close => false,
            _ => {
                return Err(self.build_syntax_error(format_args!("`,` or `{}`", char::from(close))));
            }
        };
        self.offset += 1;
        Ok(has_next)
    }

    /// Parses an object, and calls `visit` for each field as soon as that field is complete.
    #[inline]
    pub fn parse_object(
        &mut self,
        mut visit: impl FnMut(Cow<'a, str>, JsonRef<'a>) -> Result<(), ParseError>,
    ) -> Result<JsonRef<'a>, ParseErrorAt> {
        self.peek();
        let start = self.offset;
        let mut has_next = self.enter_container(b'{', b'}')?;
        while has_next {
            let (key, value) = (self.parse_key()?, self.parse_value()?);
            visit(key, value).map_err(|error| error.at(value.offset_in(self.text)))?;
            has_next = self.has_next_item(b'}')?;
        }
        Ok(JsonRef(&self.text[start..self.offset]))
    }

    #[inline]
    fn expect_byte(&mut self, byte: u8) -> Result<(), ParseErrorAt> {
        if self.peek() != Some(byte) {
            return Err(self.build_syntax_error(format_args!("`{}`", char::from(byte))));
        }
        self.offset += 1;
        Ok(())
    }

    #[cold]
    fn build_syntax_error(&self, expected: impl Display) -> ParseErrorAt {
        if self.offset == self.text.len() {
            return ParseError::Truncated.at(self.offset);
        }
        ParseError::Syntax(format!("expected {expected}")).at(self.offset)
    }
}

#[cold]
fn convert_serde_error(error: &serde_json::Error, text: &str) -> ParseErrorAt {
    let lines = text.split_inclusive('\n');
    let earlier_lines = lines.take(error.line().saturating_sub(1));
    let end = earlier_lines.map(str::len).sum::<usize>() + error.column();
    // serde_json does not report EOF for a number that is truncated after one of these characters.
    let is_truncated_number = end == text.len() && text.ends_with(['-', '+', '.', 'e', 'E']);
    if error.is_eof() || is_truncated_number {
        return ParseError::Truncated.at(text.len());
    }
    let (offset, character) = text
        .char_indices()
        .find(|(offset, character)| offset + character.len_utf8() >= end)
        .unwrap_or_default();
    ParseError::Syntax(format!("unexpected {}", Quoted(&character.to_string()))).at(offset)
}

impl<'a> JsonRef<'a> {
    pub fn parse(text: &'a str) -> Result<Self, ParseErrorAt> {
        Parser::parse_complete(text, Parser::parse_value)
    }

    pub fn fields(self) -> Vec<(Cow<'a, str>, JsonRef<'a>)> {
        let mut fields = Vec::new();
        // A `JsonRef` is well-formed, so parsing fails only for a non-object, which has no fields.
        let _ = Parser::new(self.0).parse_object(|key, value| {
            fields.push((key, value));
            Ok(())
        });
        fields
    }

    /// Iterates over an object's fields, yielding each key with the source text from the key to the
    /// end of the value.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, &'a str)> {
        let mut start = 0;
        self.fields().into_iter().map(move |(key, value)| {
            let end = value.offset_in(self.0) + value.0.len();
            let member = &self.0[std::mem::replace(&mut start, end)..end];
            (key, member.trim_start_matches(|c| c != '"'))
        })
    }

    /// Returns the last field named `key`.
    pub fn field(self, key: &str) -> Option<JsonRef<'a>> {
        let mut fields = self.fields().into_iter().rev();
        fields.find_map(|(name, value)| (name == key).then_some(value))
    }

    /// Iterates over the items of an array. The iterator is empty for any other type.
    pub fn items(self) -> impl Iterator<Item = JsonRef<'a>> {
        let mut parser = Parser::new(self.0);
        let mut has_next = parser.enter_container(b'[', b']') == Ok(true);
        std::iter::from_fn(move || {
            let item = has_next.then(|| parser.parse_value())?.ok();
            has_next = parser.has_next_item(b']') == Ok(true);
            item
        })
    }
}

impl Json {
    /// Returns the last field named `key`, or `None` if the value is not an object or has no such
    /// field.
    pub fn field(&self, key: &str) -> Option<Json> {
        self.as_json_ref().field(key).map(JsonRef::to_json)
    }

    /// Iterates over an object's fields in source order. The iterator is empty for any other type.
    pub fn fields(&self) -> impl Iterator<Item = (Cow<'_, str>, Json)> {
        let fields = self.as_json_ref().fields().into_iter();
        fields.map(|(key, value)| (key, value.to_json()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_proper_prefix_of_an_object_is_reported_as_truncated() {
        let text = r#"{ "a" : -1.5e+3, "b": [true, null, 1E-2, {"c": "\u00e9\n"}], "d": {} }"#;
        for length in 0..text.len() {
            let error = Parser::new(&text[..length]).parse_object(|_, _| Ok(()));
            assert_eq!(
                error,
                Err(ParseError::Truncated.at(length)),
                "{}",
                &text[..length]
            );
        }
    }
}
