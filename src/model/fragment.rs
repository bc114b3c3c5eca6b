//! Recovers fields from a truncated record.

use super::attempt::Attempt;
use super::hash::PayloadHash;
use super::id::OperationId;
use crate::json::Parser;

/// The fields of a truncated record that were written completely.
#[derive(Debug, Default)]
pub struct Fragment {
    pub id: Option<OperationId>,
    pub hash: Option<PayloadHash>,
    pub attempt: Option<Attempt>,
    /// True if the truncation may have destroyed more than one record.
    pub may_contain_other_records: bool,
}

impl Fragment {
    /// Parses `tail`, the last bytes of a file. Returns `None` unless `tail` is a truncated record
    /// on a single line.
    pub fn parse(tail: &[u8]) -> Option<Self> {
        // A torn write can leave NUL bytes, and an editor may have appended a line ending.
        let padding = tail
            .iter()
            .rev()
            .take_while(|byte| b"\0\n\r".contains(byte));
        let (content, padding) = tail.split_at(tail.len() - padding.count());
        let text = match str::from_utf8(content) {
            Err(error) if error.error_len().is_none() && error.valid_up_to() > 0 => {
                content.utf8_chunks().next()?.valid()
            }
            decoded => decoded.ok()?,
        };
        // A `tail` with several lines may contain complete records, which a repair must not remove.
        if text.contains(['\n', '\r']) {
            return None;
        }

        let mut fragment = Self {
            may_contain_other_records: padding.contains(&0)
                || text.matches("\"operation_id\"").count() > 1,
            ..Self::default()
        };
        let parse_result = Parser::new(text).parse_object(|key, value| {
            let may_be_truncated = value.offset_in(text) + value.as_str().len() == text.len();
            match &*key {
                "operation_id" => fragment.id = value.string().and_then(|id| id.parse().ok()),
                "payload_hash" => fragment.hash = value.string().map(PayloadHash::from_declared),
                "attempt" if !may_be_truncated => fragment.attempt = Attempt::from_json(value)?,
                _ => {}
            }
            Ok(())
        });
        parse_result
            .is_err_and(|error| error.is_truncated())
            .then_some(fragment)
    }
}
