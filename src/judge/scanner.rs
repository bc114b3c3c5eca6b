//! A lenient scanner for the objects and arrays in a text. Scanning takes one pass and no stack.
//!
//! Malformed JSON must not hide a failure indicator, so the scanner also accepts a truncated
//! object, an object embedded in other text, and Python or JavaScript literal syntax.

use std::borrow::Cow;
use std::ops::Range;

use super::{text, words};

/// An object field, an array item, or an outermost object or array.
#[derive(Clone, Debug)]
pub struct Item<'a> {
    pub key: Option<Key<'a>>,
    /// The unquoted scalar value. `None` for an object or an array, whose children are the next
    /// items.
    pub scalar: Option<Cow<'a, str>>,
    /// The byte offset of the value, including its opening quote or bracket.
    pub offset: usize,
    /// The byte range of a scalar without its quotes, or of a container's opening bracket.
    pub span: Range<usize>,
    /// The number of enclosing objects and arrays.
    pub depth: usize,
    /// True for a field of an object that no other object encloses.
    pub is_top_level: bool,
}

#[derive(Clone, Debug)]
pub struct Key<'a> {
    pub name: Cow<'a, str>,
    /// The byte offset of the name, after any opening quote.
    pub offset: usize,
}

impl Item<'_> {
    pub fn name(&self) -> &str {
        self.key.as_ref().map_or("", |key| &key.name)
    }

    /// Whether the item is a scalar other than an empty, null, false or zero value. Quotes are
    /// ignored, because exports often quote `false` and `0`.
    pub fn has_content(&self) -> bool {
        const EMPTY_VALUES: [&str; 6] = ["", "null", "none", "nil", "undefined", "false"];
        let scalar = self.scalar.as_deref().map(str::trim);
        scalar.is_some_and(|scalar| {
            !words::is_one_of(scalar, &EMPTY_VALUES) && scalar.parse() != Ok(0.0)
        })
    }

    pub fn has_value(&self, expected: &str) -> bool {
        let scalar = self.scalar.as_deref();
        scalar.is_some_and(|scalar| scalar.eq_ignore_ascii_case(expected))
    }
}

/// An iterator over every [`Item`] in a text, in order of start offset.
pub struct Scanner<'a> {
    text: &'a str,
    offset: usize,
    depth: usize,
    /// The depth of the fields of the outermost open object.
    top_level_depth: Option<usize>,
    /// True directly after a value, where anything except a comma or a closing bracket is free
    /// text.
    is_after_value: bool,
    /// True if a field has been scanned since the outermost bracket, which shows that the bracket
    /// is not part of free text.
    has_seen_field: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            offset: 0,
            depth: 0,
            top_level_depth: None,
            is_after_value: false,
            has_seen_field: false,
        }
    }

    fn remaining_bytes(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.offset..]
    }

    /// Skips whitespace, and returns the next byte without consuming it.
    fn peek(&mut self) -> Option<u8> {
        let rest = self.remaining_bytes().trim_ascii_start();
        self.offset = self.text.len() - rest.len();
        rest.first().copied()
    }

    /// Scans the next item. Returns `None` at the end of the outermost container, or at text that
    /// cannot belong to a container.
    fn scan_item(&mut self) -> Option<Item<'a>> {
        self.skip_punctuation()?;
        let mut item = self.scan_value()?;
        if item.scalar.is_some() && self.peek() == Some(b':') {
            self.offset += 1;
            let offset = item.span.start;
            let key = item.scalar.map(|name| Key { name, offset });
            item = self.scan_value()?;
            item.key = key;
            self.has_seen_field = true;
        } else if item.is_top_level && self.text[item.span.clone()] == *"{" {
            // This object has no key, so the enclosing brace was free text and this object is the
            // outermost one.
            (item.is_top_level, self.top_level_depth) = (false, Some(self.depth));
        }
        Some(item)
    }

    fn skip_punctuation(&mut self) -> Option<()> {
        loop {
            match self.peek()? {
                b',' => self.is_after_value = false,
                b'}' | b']' => {
                    self.top_level_depth.take_if(|depth| *depth == self.depth);
                    self.depth = self.depth.checked_sub(1).filter(|&depth| depth > 0)?;
                    self.is_after_value = true;
                }
                _ if !self.is_after_value => return Some(()),
                b'{' | b'[' => return None,
                // Skip the remainder of a value such as `Decimal('1.50')`, because more fields may
                // follow.
                _ if self.has_seen_field => {}
                _ => return None,
            }
            self.offset += 1;
        }
    }

    fn scan_value(&mut self) -> Option<Item<'a>> {
        let first_byte = self.peek()?;
        let (offset, depth) = (self.offset, self.depth);
        let is_top_level = self.top_level_depth == Some(depth);
        let (span, scalar) = match first_byte {
            b'{' | b'[' => {
                self.offset += 1;
                self.depth += 1;
                self.top_level_depth = self
                    .top_level_depth
                    .or((first_byte == b'{').then_some(self.depth));
                (offset..self.offset, None)
            }
            b'"' | b'\'' => {
                self.offset += 1;
                // If the string is truncated or spans lines, use only its first word.
                let span = self
                    .scan_string(first_byte)
                    .or_else(|| self.scan_unquoted_word())?;
                let content = &self.text[span.clone()];
                let escaped_content = content
                    .contains('\\')
                    .then(|| &self.text[offset..self.offset]);
                let decoded_content = escaped_content.and_then(text::decode_json_string);
                (span, Some(decoded_content.unwrap_or(content.into())))
            }
            _ => {
                let span = self.scan_unquoted_word()?;
                (span.clone(), Some(self.text[span].into()))
            }
        };
        self.is_after_value = scalar.is_some();
        Some(Item {
            key: None,
            scalar,
            offset,
            span,
            depth,
            is_top_level,
        })
    }

    /// Scans a string whose opening `quote` has been consumed. Returns `None` unless the string
    /// ends on the same line. The search stops at the next `quote`, so each byte is searched at
    /// most once per quote character.
    fn scan_string(&mut self, quote: u8) -> Option<Range<usize>> {
        let (bytes, start) = (self.text.as_bytes(), self.offset);
        let mut end = start;
        loop {
            end += memchr::memchr3(quote, b'\\', b'\n', bytes.get(end..)?)?;
            match bytes[end] {
                b'\n' => return None,
                b'\\' => end += 2,
                _ => break,
            }
        }
        self.offset = end + 1;
        Some(start..end)
    }

    fn scan_unquoted_word(&mut self) -> Option<Range<usize>> {
        let is_word_byte = |byte: &&u8| !byte.is_ascii_whitespace() && !b"{}[],:\"'".contains(byte);
        let start = self.offset;
        self.offset += self
            .remaining_bytes()
            .iter()
            .take_while(is_word_byte)
            .count();
        (self.offset > start).then_some(start..self.offset)
    }
}

impl<'a> Iterator for Scanner<'a> {
    type Item = Item<'a>;

    fn next(&mut self) -> Option<Item<'a>> {
        if self.depth > 0
            && let Some(item) = self.scan_item()
        {
            return Some(item);
        }
        self.offset += memchr::memchr2(b'{', b'[', self.remaining_bytes())?;
        (self.depth, self.top_level_depth, self.has_seen_field) = (0, None, false);
        self.scan_value()
    }
}
