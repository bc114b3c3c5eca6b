//! A tokenizer for JSON text that has already been validated.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Open,
    Close,
    Comma,
    /// An object key. The colon is consumed, but is not part of the token's text.
    Key {
        has_escape: bool,
    },
    String {
        has_escape: bool,
    },
    Number,
    /// `true`, `false` or `null`.
    Literal,
}

/// An iterator over each token and its source text.
pub struct Tokens<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Tokens<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, offset: 0 }
    }

    #[inline]
    fn skip_while(&mut self, predicate: impl Fn(u8) -> bool) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.offset)? {
                byte if predicate(byte) => self.offset += 1,
                byte => return Some(byte),
            }
        }
    }

    /// Advances past the closing quote of a string, and returns whether the string contains an
    /// escape.
    #[inline]
    fn skip_string(&mut self) -> Option<bool> {
        let bytes = self.text.as_bytes();
        let mut has_escape = false;
        loop {
            self.offset += count_unescaped_bytes(bytes.get(self.offset..)?) + 1;
            if *bytes.get(self.offset - 1)? == b'"' {
                return Some(has_escape);
            }
            has_escape = true;
            self.offset += 1;
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = (Token, &'a str);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let first_byte = self.skip_while(is_whitespace)?;
        let start = self.offset;
        self.offset += 1;
        let token = match first_byte {
            b'{' | b'[' => Token::Open,
            b'}' | b']' => Token::Close,
            b',' => Token::Comma,
            b'"' => {
                let has_escape = self.skip_string()?;
                let string = &self.text[start..self.offset];
                if self.skip_while(is_whitespace) == Some(b':') {
                    self.offset += 1;
                    return Some((Token::Key { has_escape }, string));
                }
                return Some((Token::String { has_escape }, string));
            }
            b't' | b'f' | b'n' => {
                self.skip_while(|byte| byte.is_ascii_lowercase());
                Token::Literal
            }
            _ => {
                self.skip_while(|byte| {
                    matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-')
                });
                Token::Number
            }
        };
        Some((token, &self.text[start..self.offset]))
    }
}

pub fn is_whitespace(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

/// Returns the number of bytes before the first quote, backslash or control character.
#[inline(always)]
pub fn count_unescaped_bytes(bytes: &[u8]) -> usize {
    let needs_no_escape = |byte: &&u8| !matches!(byte, 0..0x20 | b'"' | b'\\');
    bytes.iter().take_while(needs_no_escape).count()
}
