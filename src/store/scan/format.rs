//! The journal format's version marker, and the text of an empty journal.

use crate::error::ParseError;
use crate::json::JsonRef;

pub const VERSION_KEY: &str = "journal_format";
pub const LINES_HEAD: &str = "{\"journal_format\":1}\n";
pub const DOCUMENT_HEAD: &str = "{\"journal_format\":1,\"receipts\":[";
pub const DOCUMENT_TAIL: &str = "]}\n";

pub fn check_version(version: JsonRef) -> Result<(), ParseError> {
    match version.parse_unsigned_integer() {
        Some(Some(1)) if !version.is_string() => Ok(()),
        _ => Err(ParseError::UnknownFormat),
    }
}
