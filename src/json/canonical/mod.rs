//! The canonical form: RFC 8785, with extra checks so that two different payloads never share a
//! form.
//!
//! A payload's hash must be the same in every version, so this module's output must never change.

mod number;
mod order;

use self::order::{Members, Reordering};
use super::tokens::Token;
use super::value::JsonRef;
use crate::error::{ParseError, ParseErrorAt};
use crate::text::limits;

/// The canonical form of a value: the bytes that are hashed.
pub struct Canonical {
    /// The canonical bytes, except that the members of each object in `reorderings` are still
    /// unsorted.
    bytes: Vec<u8>,
    /// The large objects to reorder on output, sorted by offset in `bytes`.
    reorderings: Vec<Reordering>,
}

impl Canonical {
    pub(crate) fn from_json(json: JsonRef) -> Result<Self, ParseErrorAt> {
        let mut bytes = Vec::with_capacity(json.as_str().len());
        let mut members = Members::default();
        // For each open array or object, the value of `members.len()` when that container was
        // opened.
        let mut container_starts = Vec::new();

        for (token, text) in json.tokens() {
            let offset = text.as_ptr().addr() - json.as_str().as_ptr().addr();
            let token_bytes = text.as_bytes();
            match token {
                Token::Open if container_starts.len() == limits::MAX_DEPTH => {
                    return Err(ParseError::TooDeep.at(offset));
                }
                Token::Open => {
                    container_starts.push(members.len());
                    bytes.push(token_bytes[0]);
                }
                Token::Close => {
                    members.sort_from(container_starts.pop().unwrap_or_default(), &mut bytes)?;
                    bytes.push(token_bytes[0]);
                }
                Token::Comma => bytes.push(b','),
                Token::Key { has_escape: false } => {
                    members.push(&token_bytes[1..token_bytes.len() - 1], offset, bytes.len());
                    bytes.extend_from_slice(token_bytes);
                    bytes.push(b':');
                }
                Token::Key { has_escape: true } => {
                    let start = bytes.len();
                    let key =
                        rewrite_escapes(text, &mut bytes).map_err(|error| error.at(offset))?;
                    members.push(key.as_bytes(), offset, start);
                    bytes.push(b':');
                }
                Token::String { has_escape: true } => {
                    rewrite_escapes(text, &mut bytes).map_err(|error| error.at(offset))?;
                }
                Token::String { has_escape: false } | Token::Literal => {
                    bytes.extend_from_slice(token_bytes)
                }
                Token::Number => {
                    number::write_number(text, &mut bytes).map_err(|error| error.at(offset))?;
                }
            }
        }
        let reorderings = members.into_reorderings();
        Ok(Self { bytes, reorderings })
    }

    /// Like [`Self::from_json`], but an error's offset is relative to `text`, of which `json` is a
    /// subslice.
    pub(crate) fn from_json_in(text: &str, json: JsonRef) -> Result<Self, ParseErrorAt> {
        Self::from_json(json).map_err(|error| error.shift_by(json.offset_in(text)))
    }

    /// Passes the canonical bytes to `sink` in chunks.
    pub(crate) fn emit(&self, mut sink: impl FnMut(&[u8])) {
        let full_range = 0..self.bytes.len();
        order::emit_range(&self.bytes, full_range, &self.reorderings, &mut sink);
    }

    /// Returns the canonical bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut output = Vec::with_capacity(self.bytes.len());
        self.emit(|chunk| output.extend_from_slice(chunk));
        output
    }
}

/// Appends `string` to `output` with the escapes of RFC 8785, which serde_json also uses. Returns
/// the decoded string.
fn rewrite_escapes(string: &str, output: &mut Vec<u8>) -> Result<String, ParseError> {
    let decode_result = serde_json::from_str(string)
        .and_then(|value: String| serde_json::to_writer(output, &value).map(|()| value));
    // `string` is well-formed and `output` is in memory, so a lone surrogate is the only possible
    // error.
    decode_result.map_err(|_| ParseError::LoneSurrogate)
}
