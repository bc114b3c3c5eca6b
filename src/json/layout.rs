//! Compact and indented formatting. Only the whitespace between tokens changes.

use std::borrow::Cow;

use super::tokens::Token;
use super::value::{Json, JsonRef};

/// Indentation stops growing at this depth, so that the output size stays proportional to the input
/// size.
const MAX_INDENT_DEPTH: usize = 12;

impl<'a> JsonRef<'a> {
    /// Returns the value without whitespace between tokens.
    pub fn compact(self) -> Json {
        let accumulate_whitespace = |has_whitespace, byte| has_whitespace | (byte <= b' ');
        if !self.0.bytes().fold(false, accumulate_whitespace) {
            return self.to_json();
        }
        let mut output = String::with_capacity(self.0.len());
        for (token, text) in self.tokens() {
            output.push_str(text);
            if let Token::Key { .. } = token {
                output.push(':');
            }
        }
        Json(output)
    }

    pub fn plain(self) -> Cow<'a, str> {
        self.string().unwrap_or_else(|| self.compact().0.into())
    }
}

impl Json {
    /// Returns the value without whitespace between tokens.
    pub fn compact(&self) -> Json {
        self.as_json_ref().compact()
    }

    /// Returns the decoded text of a string, or the compact JSON of any other value.
    pub fn plain(&self) -> Cow<'_, str> {
        self.as_json_ref().plain()
    }

    /// Returns the value pretty-printed, with one item per line.
    pub fn indented(&self) -> Json {
        let mut output = String::new();
        let mut depth = 0;
        let mut previous_token = None;
        for (token, text) in self.as_json_ref().tokens() {
            depth -= usize::from(token == Token::Close);
            let needs_newline = match (previous_token, token) {
                (Some(Token::Open), Token::Close) => false,
                (Some(Token::Open | Token::Comma), _) | (_, Token::Close) => true,
                _ => false,
            };
            if needs_newline {
                output.push('\n');
                output.extend(std::iter::repeat_n("  ", depth.min(MAX_INDENT_DEPTH)));
            }
            output.push_str(text);
            match token {
                Token::Key { .. } => output.push_str(": "),
                Token::Open => depth += 1,
                _ => {}
            }
            previous_token = Some(token);
        }
        Json(output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatting_preserves_every_token() {
        let json =
            JsonRef::parse("{ \"a b\" :\r\n[ 1.10 , { } ],\t\"c\\\\\":\"\\\" :\" }").unwrap();
        assert_eq!(json.compact().0, r#"{"a b":[1.10,{}],"c\\":"\" :"}"#);
        assert_eq!(
            json.to_json().indented().0,
            "{\n  \"a b\": [\n    1.10,\n    {}\n  ],\n  \"c\\\\\": \"\\\" :\"\n}"
        );
    }
}
