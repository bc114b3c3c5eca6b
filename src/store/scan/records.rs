//! Parses a sequence of records, on several threads if the file is large.

use std::convert::Infallible;
use std::ops::Range;

use memchr::memmem;

use super::truncation;
use super::window::Window;
use super::{format, parallel};
use crate::error::{ParseError, ParseErrorAt, Result};
use crate::json::{Parser, is_whitespace};
use crate::model::RecordRef;
use crate::text::limits;

/// Extracts a value from a record, or returns `None` to skip the record. It must have no side
/// effects, because it may run on any thread, and speculatively on nested text that only resembles
/// a record.
pub trait Extractor<T>: Fn(&RecordRef) -> Result<Option<T>, ParseError> + Sync {}
impl<T, F: Fn(&RecordRef) -> Result<Option<T>, ParseError> + Sync> Extractor<T> for F {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// Records separated by whitespace, up to the end of the file.
    Lines,
    /// One or more records separated by commas, up to and including the closing bracket.
    Array,
}

/// Returns the end offset of the last record of an array, or the file's length for JSON Lines.
pub fn read_records<T: Send>(
    window: &mut Window,
    framing: Framing,
    extract: &impl Extractor<T>,
    sink: &mut impl FnMut(Range<u64>, T) -> Result<()>,
) -> Result<u64> {
    loop {
        // `split_into_chunks` only guesses record boundaries. A boundary is confirmed if parsing
        // the preceding chunk ends exactly there. All text after an unconfirmed boundary is left to
        // the sequential parse below, which alone decides how the scan ends.
        if window.should_parallelize() {
            let chunks = split_into_chunks(window.unconsumed(), parallel::get_thread_count());
            let Ok(parsed_chunks) = parallel::try_map(&chunks, chunks.len(), |chunk| {
                Ok::<_, Infallible>((ParsedRecords::parse(chunk, framing, extract), chunk.len()))
            });
            for (parsed, length) in parsed_chunks {
                // The chunk contains the end of the array, which the sequential parse handles.
                if parsed.terminator.is_ok() {
                    break;
                }
                let is_boundary_confirmed = parsed.consumed_bytes == length;
                parsed.emit(window, sink)?.ok();
                if !is_boundary_confirmed {
                    break;
                }
            }
        }

        let error =
            match ParsedRecords::parse(window.unconsumed(), framing, extract).emit(window, sink)? {
                Ok(length) => {
                    let end = window.offset();
                    window.consume(length);
                    return Ok(end);
                }
                Err(error) => error,
            };

        let pending_length = window.unconsumed().len();
        let error = if !error.is_truncated() {
            error
        } else if window.is_at_invalid_utf8() {
            ParseError::NotUtf8.at(pending_length)
        } else if pending_length > limits::MAX_ESCAPED_RECORD_BYTES {
            ParseError::TooLarge(limits::RECORD).at(0)
        } else if window.fill()? {
            continue;
        } else if framing == Framing::Lines && pending_length == 0 {
            return Ok(window.offset());
        } else {
            error
        };
        let error = window.locate_error(error);
        return Err(match framing {
            Framing::Lines => truncation::diagnose_line(window, error),
            Framing::Array => error,
        });
    }
}

/// The result of parsing consecutive records from the start of a text.
struct ParsedRecords<T> {
    extracted_items: Vec<(Range<usize>, T)>,
    /// The offset of the first record whose checksum does not match.
    first_corrupt_offset: Option<usize>,
    /// The offset of the record at which parsing stopped, or the end offset of an array's last
    /// record.
    consumed_bytes: usize,
    /// The length from `consumed` through the array's closing bracket, or the error that stopped
    /// parsing.
    terminator: Result<usize, ParseErrorAt>,
}

impl<T> ParsedRecords<T> {
    fn parse(text: &str, framing: Framing, extract: &impl Extractor<T>) -> Self {
        let (mut extracted_items, mut first_corrupt_offset) = (Vec::new(), None);
        let mut consumed_bytes = 0;
        let mut parse_until_terminator = || loop {
            let whitespace = text[consumed_bytes..]
                .bytes()
                .take_while(|&byte| is_whitespace(byte));
            consumed_bytes += whitespace.count();
            let rest = &text[consumed_bytes..];
            let mut parser = Parser::new(rest);
            let item = match RecordRef::parse(&mut parser) {
                Ok(record) => {
                    if !record.has_valid_checksum() {
                        first_corrupt_offset.get_or_insert(consumed_bytes);
                    }
                    extract(&record).map_err(|error| error.at(0))?
                }
                Err(error) => skip_version_marker(rest, error).map(|()| None)?,
            };
            let record_length = parser.offset();
            let is_last = framing == Framing::Array && !parser.has_next_item(b']')?;
            extracted_items
                .extend(item.map(|item| (consumed_bytes..consumed_bytes + record_length, item)));
            if is_last {
                consumed_bytes += record_length;
                return Ok(parser.offset() - record_length);
            }
            consumed_bytes += parser.offset();
        };
        let terminator = parse_until_terminator();
        Self {
            extracted_items,
            first_corrupt_offset,
            consumed_bytes,
            terminator,
        }
    }

    /// Passes the extracted values to `sink`, advances `window` past the parsed records, and
    /// returns `self.terminator`.
    fn emit(
        self,
        window: &mut Window,
        sink: &mut impl FnMut(Range<u64>, T) -> Result<()>,
    ) -> Result<Result<usize, ParseErrorAt>> {
        if let (Some(offset), None) = (self.first_corrupt_offset, &window.corruption) {
            window.corruption = Some(window.locate_error(ParseError::ChecksumMismatch.at(offset)));
        }
        let start = window.offset();
        for (range, item) in self.extracted_items {
            sink(start + range.start as u64..start + range.end as u64, item)?;
        }
        window.consume(self.consumed_bytes);
        Ok(self.terminator)
    }
}

/// Ignores `error` if `text` starts with the version marker, which is the only valid object without
/// an `operation_id`. The marker can occur inside an array, where `jq -s` moves it.
#[cold]
fn skip_version_marker(text: &str, error: ParseErrorAt) -> Result<(), ParseErrorAt> {
    if *error.error != ParseError::MissingRecordField("operation_id") {
        return Err(error);
    }
    let fields = Parser::new(text).parse_value()?.fields();
    let mut versions = fields.iter().filter(|(key, _)| key == format::VERSION_KEY);
    let check_result = versions.try_for_each(|&(_, version)| format::check_version(version));
    check_result.map_err(|error| error.at(0))?;
    match &fields[..] {
        [(key, _)] if key == format::VERSION_KEY => Ok(()),
        _ => Err(error),
    }
}

/// Splits `text` into at most `count` chunks of similar size. Each later chunk starts with the same
/// brace and key as the first record, so it probably starts at a record.
fn split_into_chunks(mut text: &str, count: usize) -> Vec<&str> {
    let first_record = text.trim_ascii_start().as_bytes();
    let key = first_record
        .iter()
        .take(64)
        .take_while(|&&byte| byte != b':');
    let record_prefix = &first_record[..key.count()];
    let mut chunks = Vec::new();
    for remaining_count in (2..=count)
        .rev()
        .filter(|_| record_prefix.starts_with(b"{"))
    {
        let min_length = text.len() / remaining_count;
        let Some(distance) = memmem::find(&text.as_bytes()[min_length..], record_prefix) else {
            break;
        };
        let (chunk, rest) = text.split_at(min_length + distance);
        chunks.push(chunk);
        text = rest;
    }
    chunks.push(text);
    chunks
}
