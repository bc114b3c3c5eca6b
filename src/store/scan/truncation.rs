//! Detects a truncated last line, which a torn write leaves.

use super::window::{TruncatedTail, Window};
use crate::error::{Error, ParseError};
use crate::model::Fragment;
use crate::text::limits;

/// Returns the error for the line at the cursor of `window`, which failed to parse with `error`. If
/// that line is a truncated last record, this also stores it in the source.
pub fn diagnose_line(window: &mut Window, error: Error) -> Error {
    let offset = window.offset();
    let tail = window.read_to_end(limits::MAX_ESCAPED_RECORD_BYTES);
    match tail.and_then(|bytes| Some((Fragment::parse(&bytes)?, bytes))) {
        // A fragment at offset 0 without an id could be the remainder of a journal of any size, so
        // it does not count as one truncated record.
        Some((fragment, bytes)) if offset > 0 || fragment.id.is_some() => {
            if let Some(corruption) = window.corruption.take() {
                return corruption;
            }
            *window.source.truncated_tail = Some(TruncatedTail {
                offset,
                bytes,
                fragment,
            });
            window.locate_error(ParseError::RecordTruncated.at(0))
        }
        _ => error,
    }
}
