//! A sliding window over a journal file: the buffer that the parser reads from.

use std::io::Read;
use std::mem;

use crate::error::{Error, ParseError, ParseErrorAt, Result};
use crate::json::Parser;
use crate::model::Fragment;
use crate::store::ProgressMeter;
use crate::text::BYTE_ORDER_MARK;
use crate::text::LineColumn;
use crate::text::limits::Limit;

/// The input and the settings of a scan.
pub struct Source<'a> {
    pub reader: &'a mut dyn Read,
    /// The file's name in error messages.
    pub name: &'a str,
    /// The file's size in bytes, or zero if the size is unknown.
    pub size: u64,
    /// The size limit of the whole file. It stops applying once the file is identified as JSON
    /// Lines.
    pub limit: Option<Limit>,
    pub meter: ProgressMeter,
    pub window_sizes: WindowSizes,
    /// A hasher to update with every byte that is read.
    pub checksum: Option<&'a mut crc32fast::Hasher>,
    /// An output that is set if a truncated last line is the file's only error. The scan still
    /// fails.
    pub truncated_tail: &'a mut Option<TruncatedTail>,
}

/// The end of a file, from the first byte of a truncated record.
#[derive(Debug)]
pub struct TruncatedTail {
    pub offset: u64,
    pub bytes: Vec<u8>,
    pub fragment: Fragment,
}

/// A position in a file.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub offset: u64,
    line_column: LineColumn,
}

impl Position {
    pub const START: Self = Self {
        offset: 0,
        line_column: LineColumn::START,
    };
}

/// How many bytes a scan reads at a time.
#[derive(Clone, Copy)]
pub struct WindowSizes {
    /// The initial read size. Reusing a small buffer is cheaper than faulting in new pages.
    pub small: usize,
    /// The read size in a large file. Each such read is split between threads.
    pub large: usize,
    /// The number of bytes after which `large` applies. Below it, spawning threads costs more than
    /// it saves.
    pub large_after: u64,
}

impl WindowSizes {
    pub const DEFAULT: Self = Self {
        small: 32 << 10,
        large: 1 << 20,
        large_after: 4 << 20,
    };
}

pub struct Window<'a> {
    pub source: Source<'a>,
    pub corruption: Option<Error>,
    text: String,
    /// The number of bytes of `text` that have been consumed.
    cursor: usize,
    /// The position of the start of `text` in the file.
    origin: Position,
    /// The bytes read after `text`: an incomplete UTF-8 sequence, or invalid UTF-8.
    undecoded_bytes: Vec<u8>,
    bytes_read: u64,
    is_at_eof: bool,
}

impl<'a> Window<'a> {
    pub fn new(source: Source<'a>, origin: Position) -> Self {
        Self {
            source,
            corruption: None,
            text: String::new(),
            cursor: 0,
            origin,
            undecoded_bytes: Vec::new(),
            bytes_read: 0,
            is_at_eof: false,
        }
    }

    /// Like [`Self::peek`], but first skips the byte order mark at the start of a file.
    pub fn peek_first_byte(&mut self) -> Result<Option<u8>> {
        while self.text.is_empty() && self.fill()? {}
        if self.text.starts_with(BYTE_ORDER_MARK) {
            self.text.drain(..BYTE_ORDER_MARK.len());
            self.origin.offset = BYTE_ORDER_MARK.len() as u64;
        }
        self.peek()
    }

    /// Returns the text that has been read but not consumed.
    pub fn unconsumed(&self) -> &str {
        &self.text[self.cursor..]
    }

    pub fn consume(&mut self, length: usize) {
        self.cursor += length;
    }

    /// Returns the file offset of [`Self::unconsumed`].
    pub fn offset(&self) -> u64 {
        self.origin.offset + self.cursor as u64
    }

    pub fn position(&self) -> Position {
        let consumed_text = &self.text.as_bytes()[..self.cursor];
        let line_column = self.origin.line_column.advance(consumed_text);
        Position {
            offset: self.offset(),
            line_column,
        }
    }

    /// Returns the bytes from the cursor to the end of the file, or `None` if reading fails or
    /// there are more than `limit`.
    pub fn read_to_end(&mut self, limit: usize) -> Option<Vec<u8>> {
        let max_read_length = limit.checked_sub(self.unconsumed().len())? as u64;
        let mut bytes = [self.unconsumed().as_bytes(), &self.undecoded_bytes].concat();
        self.source
            .reader
            .take(max_read_length + 1)
            .read_to_end(&mut bytes)
            .ok()?;
        (bytes.len() <= limit).then_some(bytes)
    }

    /// Whether the bytes after [`Self::unconsumed`] are invalid UTF-8, which further input cannot
    /// complete.
    pub fn is_at_invalid_utf8(&self) -> bool {
        str::from_utf8(&self.undecoded_bytes)
            .is_err_and(|error| self.is_at_eof || error.error_len().is_some())
    }

    pub fn should_parallelize(&self) -> bool {
        self.is_large_file() && self.unconsumed().len() >= self.source.window_sizes.large / 4
    }

    fn is_large_file(&self) -> bool {
        self.bytes_read >= self.source.window_sizes.large_after
    }

    pub fn check_size_limit(&self, size: u64) -> Result<()> {
        self.source
            .limit
            .map_or(Ok(()), |limit| limit.ensure_within(size))
            .map_err(Error::in_file(self.source.name))
    }

    /// Converts an error at an offset in [`Self::unconsumed`] into an error with a file name, line
    /// and column.
    pub fn locate_error(&self, error: ParseErrorAt) -> Error {
        let text = self.unconsumed().as_bytes();
        Error::from_parse_error_at(self.source.name, self.position().line_column, text, error)
    }

    /// Consumes whitespace, and returns the next byte without consuming it.
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let mut parser = Parser::new(self.unconsumed());
            let next = parser.peek();
            self.consume(parser.offset());
            if next.is_some() || !self.fill()? {
                return Ok(next);
            }
        }
    }

    /// Runs `parse_value` at the cursor and consumes the text that it parsed. Refills the window
    /// and retries while the text is incomplete.
    pub fn parse<T>(
        &mut self,
        parse_value: impl Fn(&mut Parser) -> Result<T, ParseErrorAt>,
    ) -> Result<T> {
        loop {
            let mut parser = Parser::new(self.unconsumed());
            match parse_value(&mut parser) {
                Ok(value) => {
                    self.consume(parser.offset());
                    return Ok(value);
                }
                Err(error) if error.is_truncated() && self.fill()? => {}
                Err(error) => return Err(self.locate_error(error)),
            }
        }
    }

    /// Discards the consumed text and reads more. Returns `false` if the end of the file had
    /// already been reached.
    pub fn fill(&mut self) -> Result<bool> {
        if self.is_at_invalid_utf8() {
            return Err(self.locate_error(ParseError::NotUtf8.at(self.unconsumed().len())));
        } else if self.is_at_eof {
            return Ok(false);
        }
        self.origin = self.position();
        let mut bytes = mem::take(&mut self.text).into_bytes();
        bytes.drain(..mem::take(&mut self.cursor));
        bytes.append(&mut self.undecoded_bytes);

        let WindowSizes { small, large, .. } = self.source.window_sizes;
        let read_size = if self.is_large_file() { large } else { small };
        // An incomplete value is parsed again from its start. Doubling the buffer keeps the total
        // time linear.
        let requested_length = read_size.max(bytes.len());
        let mut reader = self.source.reader.take(requested_length as u64);
        let reserve_result = bytes
            .try_reserve_exact(requested_length)
            .map_err(Into::into);
        let read_length = reserve_result
            .and_then(|()| reader.read_to_end(&mut bytes))
            .map_err(Error::io("read", self.source.name))?;
        if let Some(checksum) = &mut self.source.checksum {
            checksum.update(&bytes[bytes.len() - read_length..]);
        }
        self.is_at_eof = read_length < requested_length;
        self.bytes_read += read_length as u64;
        self.source.meter.advance(read_length as u64);
        self.check_size_limit(self.bytes_read)?;

        self.text = String::from_utf8(bytes).unwrap_or_else(|error| {
            let valid_length = error.utf8_error().valid_up_to();
            let mut bytes = error.into_bytes();
            self.undecoded_bytes = bytes.split_off(valid_length);
            String::from_utf8(bytes).unwrap_or_default()
        });
        Ok(true)
    }
}
