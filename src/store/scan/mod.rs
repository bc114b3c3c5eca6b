//! The parser for journal files. It validates every record, and its memory use is independent of
//! the record count.

mod document;
pub mod format;
pub mod parallel;
mod records;
mod truncation;
mod window;

use std::ops::Range;

pub use document::Insertion;
pub use records::Extractor;
pub use window::{Position, Source, TruncatedTail, WindowSizes};

use self::records::Framing;
use self::window::Window;
use crate::error::{Error, ParseError, Result};

/// The syntax of a file, which determines how a writer adds a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    Lines,
    Document(Insertion),
}

/// The result of scanning a file to its end.
#[derive(Clone, Debug)]
pub struct ScanResult {
    pub shape: Shape,
    pub end: Position,
    /// The error for the first record whose checksum does not match.
    pub corruption: Option<Error>,
}

/// Scans a whole file, or only the lines appended since the `previous` scan. `sink` receives the
/// byte range of each record and the value that `extract` returned for it, oldest first. The caller
/// must not act on those values unless the scan succeeds.
pub fn scan<T: Send>(
    source: Source,
    previous: Option<ScanResult>,
    extract: impl Extractor<T>,
    mut sink: impl FnMut(Range<u64>, T) -> Result<()>,
) -> Result<ScanResult> {
    let mut window = Window::new(
        source,
        previous.as_ref().map_or(Position::START, |scan| scan.end),
    );
    let mut read_records =
        |window: &mut Window, framing| records::read_records(window, framing, &extract, &mut sink);

    let is_document = previous.is_none()
        && match window.peek_first_byte()? {
            None => return Err(Error::in_file(window.source.name)(ParseError::BlankJournal)),
            Some(b'{') => document::is_wrapper(&mut window)?,
            Some(first_byte) => first_byte == b'[',
        };
    let shape = if is_document {
        let read_array = |window: &mut Window| read_records(window, Framing::Array);
        Shape::Document(document::read_document(&mut window, read_array)?)
    } else {
        window.source.limit = None;
        window.corruption = previous.and_then(|scan| scan.corruption);
        read_records(&mut window, Framing::Lines).map(|_| Shape::Lines)?
    };
    let end = window.position();
    Ok(ScanResult {
        shape,
        end,
        corruption: window.corruption,
    })
}
