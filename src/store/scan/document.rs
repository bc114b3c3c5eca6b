//! Reads the array or wrapper object around the records of a journal that is one JSON document.

use super::format;
use super::window::Window;
use crate::error::{ParseError, ParseErrorAt, Result};
use crate::json::{JsonRef, Parser};
use crate::model::failure_fields;

/// The offset at which to insert a new record, and the text to put before and after the record to
/// preserve the file's formatting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Insertion {
    pub offset: u64,
    pub prefix: String,
    pub suffix: &'static str,
}

/// Returns whether the file's first object is a wrapper with a `receipts` field, rather than the
/// first record of a JSON Lines file.
pub fn is_wrapper(window: &mut Window) -> Result<bool> {
    loop {
        let mut has_receipts = false;
        match has_operation_id(&mut Parser::new(window.unconsumed()), &mut has_receipts) {
            Ok(true) => return Ok(false),
            Err(error)
                if error.is_truncated()
                    && !has_receipts
                    && !window.is_at_invalid_utf8()
                    && window.fill()? => {}
            // The caller reports any syntax error when it parses the file. It also reports an
            // `operation_id` that follows `receipts` beyond the window, because searching further
            // here would buffer the whole document.
            _ => return Ok(has_receipts),
        }
    }
}

/// Returns whether the object has an `operation_id` key. Sets `has_receipts` if a `receipts` key
/// comes first, even if parsing then fails.
fn has_operation_id(parser: &mut Parser, has_receipts: &mut bool) -> Result<bool, ParseErrorAt> {
    let mut has_next = parser.enter_container(b'{', b'}')?;
    while has_next {
        match &*parser.parse_key()? {
            "operation_id" => return Ok(true),
            "receipts" => *has_receipts = true,
            _ => {}
        }
        parser.parse_value()?;
        has_next = parser.has_next_item(b'}')?;
    }
    Ok(false)
}

/// Reads `[…]` or `{"receipts": […]}`. `read_records` returns the end offset of the last record.
pub fn read_document(
    window: &mut Window,
    read_records: impl FnMut(&mut Window) -> Result<u64>,
) -> Result<Insertion> {
    window.check_size_limit(window.source.size)?;
    let insertion = match window.peek()? {
        Some(b'{') => read_wrapper(window, read_records)?,
        _ => read_array(window, read_records)?,
    };
    match window.peek()? {
        None => Ok(insertion),
        Some(_) => Err(window.locate_error(ParseError::TrailingText.at(0))),
    }
}

fn read_wrapper(
    window: &mut Window,
    mut read_records: impl FnMut(&mut Window) -> Result<u64>,
) -> Result<Insertion> {
    let mut insertion = None;
    let mut has_next = window.parse(|parser| parser.enter_container(b'{', b'}'))?;
    while has_next {
        let key = window.parse(|parser| parser.parse_key().map(String::from))?;
        window.peek()?;
        has_next = match key.as_str() {
            "receipts" if insertion.is_some() => {
                return Err(window.locate_error(ParseError::DuplicateKey(key).at(0)));
            }
            "receipts" => {
                insertion = Some(read_array(window, &mut read_records)?);
                window.parse(|parser| parser.has_next_item(b'}'))?
            }
            // The value is checked only after the next delimiter is parsed, because the window can
            // end in the middle of a number.
            _ => window.parse(|parser| {
                let (value, has_next) = (parser.parse_value()?, parser.has_next_item(b'}')?);
                check_wrapper_field(&key, value).map_err(|error| error.at(0))?;
                Ok(has_next)
            })?,
        };
    }
    insertion.ok_or_else(|| window.locate_error(ParseError::ReceiptsNotAnArray.at(0)))
}

/// Rejects a field other than `receipts` if it shows that the document may lack records.
fn check_wrapper_field(key: &str, value: JsonRef) -> Result<(), ParseError> {
    if key == format::VERSION_KEY {
        format::check_version(value)
    } else if key == "operation_id" || value.contains_key("operation_id") {
        Err(ParseError::RecordOutsideReceipts)
    } else if failure_fields::is_failure(key, value) {
        Err(ParseError::FailedExport(key.to_owned()))
    } else if failure_fields::is_next_page(key, value) {
        Err(ParseError::PaginatedExport(key.to_owned()))
    } else {
        Ok(())
    }
}

fn read_array(
    window: &mut Window,
    mut read_records: impl FnMut(&mut Window) -> Result<u64>,
) -> Result<Insertion> {
    if window.peek()?.is_some_and(|byte| byte != b'[') {
        return Err(window.locate_error(ParseError::ReceiptsNotAnArray.at(0)));
    }
    let content_offset = window.offset() + 1;
    let separator = window.parse(|parser| {
        let has_records = parser.enter_container(b'[', b']')?;
        Ok(has_records.then(|| parser.consumed_text().replacen('[', ",", 1)))
    })?;
    Ok(match separator {
        Some(before) => Insertion {
            offset: read_records(window)?,
            prefix: before,
            suffix: "",
        },
        None => Insertion {
            offset: content_offset,
            prefix: "\n".to_owned(),
            suffix: "\n",
        },
    })
}
